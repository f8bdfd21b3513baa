//! Bringing an agent's work to the folder that it came from, as changed files or as a branch.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use futures_util::future::OptionFuture;
use troupe_core::Profile;
use troupe_protocol::{
    AgentId, Refusal, RefusalKind,
    agent::Summary,
    changes::{MergeOptions, Merged},
    peer::{Json, PeerReply},
    workspace::{Changes, Origin, Question, Wanted},
};
use troupe_workspace::Error;

use super::{Stores, Worktrees, questions::ChildWorktree};
use crate::{cluster, services::sandbox::Confinement, support::files};

/// A folder of this node that takes an agent's changes.
pub(crate) struct Destination {
    /// See [`MergeIntent::agent`].
    pub(super) agent: AgentId,
    pub(crate) cwd: PathBuf,
    /// The top of its repository, as far as that is known.
    top: PathBuf,
    pub(super) confinement: Option<Confinement>,
}

impl Destination {
    pub(super) fn of(parent: &Profile, spawned_in: Option<&str>, confinement: Option<Confinement>) -> Self {
        let cwd = parent.resolve(spawned_in);
        let top = troupe_config::project_top(&cwd).to_owned();
        Self { agent: parent.spec.id, cwd, top, confinement }
    }

    /// Makes paths relative to its working folder. They were typed in `typed_in`, if that is in its repository.
    pub(super) fn paths_from(&self, typed_in: Option<&str>, paths: Vec<String>) -> Vec<String> {
        let typed_in =
            typed_in.map(Path::new).filter(|folder| folder.starts_with(&self.top)).unwrap_or(&self.cwd);
        let way_up: PathBuf =
            self.cwd.components().skip(self.top.components().count()).map(|_| "..").collect();
        let relative = |path: String| match typed_in.join(&path).strip_prefix(&self.top) {
            Ok(_) if typed_in == self.cwd && Path::new(&path).is_relative() => path,
            Ok(below) => way_up.join(below).to_string_lossy().into_owned(),
            Err(_) => path,
        };
        paths.into_iter().map(relative).collect()
    }
}

impl Worktrees {
    /// A folder of the user's. The work of a sandboxed family is confined to it.
    pub(crate) async fn in_folder(
        &self,
        agent: &Summary,
        top: PathBuf,
        folder: &str,
        is_sandboxed: bool,
    ) -> Result<Destination, Refusal> {
        let cwd: PathBuf = top.join(folder).components().collect();
        if !tokio::fs::try_exists(&cwd).await.unwrap_or(false) {
            return Err(RefusalKind::NotFound.because(format!(
                "{} came from {}, which no longer exists. Put it back, or apply `troupe diff` elsewhere with `git apply`.",
                agent.name,
                cwd.display()
            )));
        }
        let confinement =
            OptionFuture::from(is_sandboxed.then(|| self.confine_to(agent.root, &top))).await.transpose()?;
        Ok(Destination { agent: agent.id, cwd, top, confinement })
    }

    pub(crate) async fn in_folder_of(
        &self,
        parent: &Profile,
        origin: &Origin,
    ) -> Result<Destination, Refusal> {
        Ok(Destination::of(parent, origin.spawned_in.as_deref(), self.sandboxes.of(parent).await?))
    }

    pub(super) async fn confine_to(&self, family: AgentId, folder: &Path) -> Result<Confinement, Refusal> {
        let environment = self.settings.current().vault.own().clone();
        self.sandboxes.of_new_root(family, files::resolved(folder), &environment, None).await
    }

    pub(crate) async fn merge_for_user(
        &self,
        agent: &ChildWorktree,
        destination: Destination,
        typed_in: Option<&str>,
        options: MergeOptions,
    ) -> Result<Merged, Refusal> {
        let Some(changes) = self.changes(agent, destination.paths_from(typed_in, options.paths)).await?
        else {
            return Ok(Merged::default());
        };
        self.merge_into(agent, destination, changes, options.conflicts)
            .await?
            .map_err(Error::for_merge_command)
    }

    /// Returns how many commits the branch has that the user's `HEAD` lacks. None if the agent has no work to put there.
    pub(crate) async fn branch(
        &self,
        agent: &ChildWorktree,
        destination: Destination,
        name: String,
    ) -> Result<Option<usize>, Refusal> {
        let Destination { cwd, mut confinement, .. } = destination;
        let (project, checked) = (Arc::new(self.project(cwd, confinement.clone()).await?), name.clone());
        let checking = project.clone();
        self.run_within(confinement.clone(), Stores::Read, move |_, _| checking.check_branch(&checked))
            .await?;
        let Changes { base, now, .. } = match self.ask(agent, Question::Branch).await? {
            PeerReply::Changes(Json(changes)) if changes.now != changes.base => changes,
            PeerReply::Changes(_) | PeerReply::Done => return Ok(None),
            _ => return Err(cluster::unexpected_reply()),
        };
        let checking = project.clone();
        let have = self
            .run_within(confinement.clone(), Stores::Read, move |_, _| checking.own_commits(&[base]))
            .await?;
        let pack =
            self.pack_of(agent, Wanted { commits: vec![now.clone()], have, shallow: Vec::new() }).await?;
        confinement.iter_mut().for_each(|confinement| confinement.sandbox.readable.push(pack.to_path_buf()));
        let commits = self
            .run_within(confinement, Stores::Read, move |_, _| project.add_branch(&name, &now, &pack))
            .await?;
        self.ask(agent, Question::Branched).await.map(|_| Some(commits))
    }
}
