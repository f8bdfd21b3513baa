//! What a new agent is told of its folder: the branch, whether it is dirty, and the subfolders with instructions.

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use troupe_protocol::agent::{PathList, Workspace};
use troupe_workspace::Status;

use crate::{
    instructions,
    node::Shared,
    sandbox::{self, Fence},
    worktrees,
};

/// A slower repository holds up no start. The model can ask git itself.
const STATUS_LIMIT: Duration = Duration::from_secs(2);
/// Children that are spawned in a burst share one look.
const REUSED_FOR: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct FolderFacts {
    latest: Mutex<Option<(Instant, PathBuf, Facts)>>,
}

#[derive(Clone)]
struct Facts {
    status: Option<Status>,
    instruction_files: PathList,
}

/// Sentences for a root that gets this workspace from `folder`.
pub(crate) async fn for_root(
    node: &Shared,
    folder: &Path,
    workspace: &Workspace,
    fence: Option<Fence>,
) -> String {
    Facts::of(node, folder, fence).await.sentences(workspace)
}

/// The same for a child.
pub(crate) async fn for_child(
    node: &Shared,
    folder: &Path,
    workspace: &Workspace,
    fence: Option<Fence>,
) -> String {
    if *workspace == Workspace::Empty {
        return String::new();
    }
    let latest = &node.folder_facts.latest;
    let known = latest.lock().clone().filter(|(at, known, _)| known == folder && at.elapsed() < REUSED_FOR);
    let facts = match known {
        Some((_, _, facts)) => facts,
        None => {
            let facts = Facts::of(node, folder, fence).await;
            *latest.lock() = Some((Instant::now(), folder.to_owned(), facts.clone()));
            facts
        }
    };
    facts.sentences(workspace)
}

impl Facts {
    async fn of(node: &Shared, folder: &Path, fence: Option<Fence>) -> Self {
        let (searched, status) = (folder.to_owned(), worktrees::status(node, folder, fence.clone()));
        let (status, files) = tokio::join!(
            tokio::time::timeout(STATUS_LIMIT, status),
            sandbox::within(fence, move || instructions::below(&searched))
        );
        Self { status: status.ok().flatten(), instruction_files: files.unwrap_or_default() }
    }

    fn sentences(&self, workspace: &Workspace) -> String {
        let git = self.status.as_ref().map(|Status { branch, is_dirty }| {
            let branch = match (workspace, branch) {
                (Workspace::Worktree(_), _) => "branch `work`".to_owned(),
                (_, Some(name)) => format!("branch `{name}`"),
                (_, None) => "a detached HEAD".to_owned(),
            };
            format!(
                "At your start, git was on {branch}, with {}uncommitted changes.",
                if *is_dirty { "" } else { "no " }
            )
        });
        let files = &self.instruction_files;
        let files =
            (!files.is_empty()).then(|| format!("Read these before you work in their folders: {files}."));
        git.into_iter().chain(files).collect::<Vec<_>>().join(" ")
    }
}
