//! What was found, and what would be done with each thing.

use std::{
    env,
    path::{Path, PathBuf},
};

use derive_more::Display;
use serde::Serialize;
use serde_json::Value;
use troupe_config::{Config, project_top};

use super::files;
use crate::{
    connection::LocalHome,
    failure::{Context, Exit, Result},
};

pub(super) struct Plan<'a> {
    pub local: &'a LocalHome,
    /// As it was before the import.
    pub config: Config,
    pub user_home: PathBuf,
    /// The top of the current repository, or else the current folder. Never the user's home.
    pub project: Option<PathBuf>,
    /// The folders of the two agents.
    pub prime: PathBuf,
    pub claude: PathBuf,
    pub their_default: Option<String>,
    /// The size of the instructions that are to be added.
    pub instruction_bytes: usize,
    pub items: Vec<Item>,
}

#[derive(Serialize)]
pub(super) struct Item {
    pub status: Status,
    pub kind: Kind,
    pub name: String,
    pub source: String,
    pub notes: Vec<String>,
    #[serde(skip)]
    target: PathBuf,
    #[serde(skip)]
    action: Option<Action>,
}

type Action = Box<dyn FnOnce(&LocalHome) -> Result<(), String>>;

#[derive(Clone, Copy, PartialEq, Eq, Display, Serialize)]
#[display(rename_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub(super) enum Status {
    New,
    Copied,
    Present,
    Skipped,
    Failed,
}

#[derive(Clone, Copy, PartialEq, Eq, Display, Serialize)]
#[display(rename_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    Provider,
    Mcp,
    Skill,
    Instructions,
    Prompt,
    /// Rules and hooks that limit what an agent may do.
    Guard,
    /// A file or folder that could not be read.
    File,
}

/// Whose it is, and so where it goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    User,
    Project,
}

/// What can be done with a thing.
pub(super) struct Offer {
    /// The file or folder that would be written.
    target: PathBuf,
    notes: Vec<String>,
    action: Action,
}

/// Why a thing is not copied.
pub(super) enum Left {
    Present,
    /// It has no counterpart here, or its name is taken.
    Skipped(String),
    /// It cannot be read.
    Failed(String),
}

pub(super) fn skip<T>(reason: impl Into<String>) -> Result<T, Left> {
    Err(Left::Skipped(reason.into()))
}

impl Offer {
    pub(super) fn new(
        target: PathBuf,
        notes: Vec<String>,
        action: impl FnOnce(&LocalHome) -> Result<(), String> + 'static,
    ) -> Self {
        Self { target, notes, action: Box::new(action) }
    }
}

impl Item {
    pub(super) fn copy(&mut self, local: &LocalHome) {
        match self.action.take().map(|action| action(local)) {
            None => {}
            Some(Ok(())) => self.status = Status::Copied,
            Some(Err(cause)) => (self.status, self.notes) = (Status::Failed, vec![cause]),
        }
    }
}

impl<'a> Plan<'a> {
    pub(super) fn new(local: &'a LocalHome) -> Result<Self> {
        let variable = |name| local.environment.get(name);
        let user_home = variable("HOME").map(PathBuf::from).or_else(env::home_dir);
        let user_home =
            user_home.ok_or_else(|| Exit::Usage.because("cannot find your home folder; set HOME"))?;
        let cwd = env::current_dir().context("cannot find the current folder")?;
        let top = project_top(&cwd);
        let folder = |name, usual| files::resolve(variable(name).unwrap_or(usual), &cwd, &user_home);
        Ok(Self {
            local,
            config: local.config()?,
            project: (files::real(&user_home) != top).then(|| top.to_owned()),
            prime: folder("PRIME_AGENT_CODING_AGENT_DIR", "~/.prime/agent"),
            claude: folder("CLAUDE_CONFIG_DIR", "~/.claude"),
            user_home,
            their_default: None,
            instruction_bytes: 0,
            items: Vec::new(),
        })
    }

    pub(super) fn add(&mut self, kind: Kind, name: &str, source: &Path, offer: Result<Offer, Left>) {
        let offer = offer.and_then(|offer| self.check(kind, name, &offer.target).map(|()| offer));
        let (status, notes, target, action) = match offer {
            Ok(Offer { target, notes, action }) => (Status::New, notes, target, Some(action)),
            Err(Left::Present) => (Status::Present, Vec::new(), PathBuf::new(), None),
            Err(Left::Skipped(reason)) => (Status::Skipped, vec![reason], PathBuf::new(), None),
            Err(Left::Failed(cause)) => (Status::Failed, vec![cause], PathBuf::new(), None),
        };
        let (name, source) = (name.to_owned(), source.to_string_lossy().into_owned());
        self.items.push(Item { status, kind, name, source, notes, target, action });
    }

    fn check(&self, kind: Kind, name: &str, target: &Path) -> Result<(), Left> {
        let is_twin = |item: &&Item| item.kind == kind && item.name == name && item.target == target;
        if let Some(twin) = self.items.iter().find(is_twin).filter(|_| kind != Kind::Instructions) {
            return skip(format!("the one from {} takes this name", self.shown(&twin.source)));
        }
        let in_project = self.project.iter().flat_map(|top| [top.join(".claude"), top.join(".prime")]);
        let mut theirs = [self.prime.clone(), self.claude.clone()].into_iter().chain(in_project);
        match theirs.find(|folder| files::real(target).starts_with(files::real(folder))) {
            Some(folder) => {
                skip(format!("{} leads into {}, which is never changed", target.display(), folder.display()))
            }
            None => Ok(()),
        }
    }

    /// Troupe's folder for skills or prompts.
    pub(super) fn folder(&self, scope: Scope, name: &str) -> PathBuf {
        match self.project.as_ref().filter(|_| scope == Scope::Project) {
            Some(top) => top.join(".troupe").join(name),
            None => self.local.home.path().join(name),
        }
    }

    /// A repository's links could otherwise have a private file copied into it, or a file written outside it.
    pub(super) fn confine(&self, scope: Scope, path: &Path) -> Result<(), Left> {
        match self.project.as_ref().filter(|_| scope == Scope::Project) {
            Some(top) if !files::real(path).starts_with(top) => {
                skip(format!("{} leads out of the project; copy it yourself if you trust it", path.display()))
            }
            _ => Ok(()),
        }
    }

    /// A file's JSON object. It is empty if the file is missing, or has been reported as unreadable.
    pub(super) fn json(&mut self, file: &Path) -> Value {
        files::read_json(file).unwrap_or_else(|cause| {
            self.unreadable(file, cause);
            Value::Null
        })
    }

    /// The entries of an object in a file. Anything else but null is reported.
    pub(super) fn entries(&mut self, file: &Path, key: &str, object: &Value) -> Vec<(String, Value)> {
        if !object.is_object() && !object.is_null() {
            self.unreadable(file, Left::Failed(format!("`{key}` must be an object, in {{ }}")));
        }
        object.as_object().cloned().into_iter().flatten().collect()
    }

    pub(super) fn unreadable(&mut self, path: &Path, cause: Left) {
        self.add(Kind::File, &files::name(path), path, Err(cause));
    }

    /// With `~` for the user's home.
    pub(super) fn shown(&self, path: impl AsRef<Path>) -> String {
        let path = path.as_ref();
        path.strip_prefix(&self.user_home)
            .map_or(path.to_owned(), |rest| Path::new("~").join(rest))
            .display()
            .to_string()
    }
}
