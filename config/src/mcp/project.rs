//! A project's `.mcp.json`. It names programs to run, so it counts only while it says what the user has approved.
//! The home keeps a copy of that.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use serde_json::{Map, Value, json};
use troupe_protocol::environment::Environment;

use super::{McpEntry, SECTION, read_all};
use crate::{Config, ConfigError, document::Document, error::refuse, file, project_folders, values::Paths};

const APPROVALS_FILE: &str = "mcp-approved.json";

/// Each project's folder, with the `mcpServers` that were approved there.
pub(crate) type Approvals = Map<String, Value>;

#[derive(Debug, Clone, PartialEq)]
pub struct McpProject {
    pub folder: PathBuf,
    /// Its `mcpServers`, as they are written.
    pub content: Value,
    pub servers: BTreeMap<String, McpEntry>,
    pub warnings: Vec<String>,
}

impl McpProject {
    pub const FILE: &str = ".mcp.json";

    /// The nearest file from `folder` up to the top of its repository. `None` too if that is empty.
    pub fn find(folder: &Path, environment: &Environment) -> Result<Option<Self>, ConfigError> {
        let Some(folder) = Self::folder_for(folder) else { return Ok(None) };
        let file = folder.join(Self::FILE);
        let text = file::read(&file)?;
        let keys = Document::json(file.clone(), &text)?.section(&[]).keys()?;
        let content = serde_json::from_str::<Value>(&text).unwrap_or_default()[SECTION].take();
        if content.is_null() && !keys.is_empty() {
            let expected = r#"there, with the servers in it: {"mcpServers": {"NAME": {...}}}"#.to_owned();
            return Err(ConfigError::Value { file, key: SECTION.to_owned(), expected });
        }
        Ok(Some(Self::parse(folder, content, environment)?).filter(|project| !project.servers.is_empty()))
    }

    /// The folder of the file that [`Self::find`] reads.
    pub fn folder_for(start: &Path) -> Option<&Path> {
        project_folders(start).find(|folder| folder.join(Self::FILE).exists())
    }

    fn parse(folder: &Path, content: Value, environment: &Environment) -> Result<Self, ConfigError> {
        let mut document = Document::json(folder.join(Self::FILE), &json!({SECTION: content}).to_string())?;
        let servers = read_all(&mut document, Paths { home: folder, environment })?;
        Ok(Self { folder: folder.to_owned(), content, servers, warnings: document.finish() })
    }

    pub fn file(&self) -> PathBuf {
        self.folder.join(Self::FILE)
    }

    /// The whole content, for the user to judge. Nothing in it can hide or reorder text on a screen.
    pub fn shown(&self) -> String {
        let visible = |c: char| match c {
            c if c.is_ascii() || c.is_alphanumeric() => c.to_string(),
            c => c.escape_unicode().to_string(),
        };
        format!("{:#}", self.content).chars().map(visible).collect()
    }

    pub fn approve(&self, home: &Path) -> Result<(), ConfigError> {
        edit_approvals(home, |approvals| drop(approvals.insert(key(&self.folder), self.content.clone())))
    }

    /// Returns the folder that had an approval: `start`, or the nearest above it.
    pub fn revoke<'a>(home: &Path, start: &'a Path) -> Result<Option<&'a Path>, ConfigError> {
        edit_approvals(home, |approvals| {
            start.ancestors().find(|folder| approvals.remove(&key(folder)).is_some())
        })
    }
}

impl Config {
    pub fn approves(&self, project: &McpProject) -> bool {
        self.mcp_projects.get(&project.folder).is_some_and(|approved| approved.content == project.content)
    }
}

pub(crate) fn approved(approvals: &Approvals, environment: &Environment) -> BTreeMap<PathBuf, McpProject> {
    let parse = |(folder, content): (&String, &Value)| {
        Some((folder.into(), McpProject::parse(Path::new(folder), content.clone(), environment).ok()?))
    };
    approvals.iter().filter_map(parse).collect()
}

pub(crate) fn read_approvals(home: &Path) -> Result<Approvals, ConfigError> {
    let file = home.join(APPROVALS_FILE);
    match file::read(&file)?.trim() {
        "" => Ok(Approvals::new()),
        text => serde_json::from_str(text).or_else(|_| {
            refuse(format!(
                "{} is damaged. Delete it, and run `troupe mcp approve` in each project",
                file.display()
            ))
        }),
    }
}

fn edit_approvals<T>(home: &Path, change: impl FnOnce(&mut Approvals) -> T) -> Result<T, ConfigError> {
    let file = home.join(APPROVALS_FILE);
    let unwritable = |cause| ConfigError::Unwritable { file: file.clone(), cause };
    let _lock = file::lock(home, "settings.lock").map_err(unwritable)?;
    let mut approvals = read_approvals(home)?;
    let result = change(&mut approvals);
    let text = format!("{:#}\n", Value::from(approvals));
    if text.len() as u64 > file::MAX_BYTES {
        let cause = "it would be larger than the limit of 1 MiB. Run `troupe mcp revoke` in another project";
        return Err(unwritable(io::Error::other(cause)));
    }
    file::replace(&file, &file.with_extension("new"), &text, None).map_err(unwritable)?;
    Ok(result)
}

fn key(folder: &Path) -> String {
    folder.to_string_lossy().into_owned()
}
