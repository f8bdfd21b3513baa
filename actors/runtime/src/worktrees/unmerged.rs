//! Keeping what a deleted agent has changed in its workspace, which may be the only copy of that work.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use tempfile::NamedTempFile;
use troupe_core::Profile;
use troupe_protocol::{
    AgentId, Refusal, RefusalKind,
    agent::{Status, Workspace},
};
use troupe_workspace::{Project, Worktree};

use super::Stores;
use crate::{files, moves::LEFT_BEHIND, node::Shared, sandbox};

/// Of a name in a file's, which may have 255 bytes in all.
const NAME_CHARS: usize = 48;

#[derive(Clone, Copy)]
enum Part {
    Files,
    OtherCommits,
}

impl Part {
    fn ending(self) -> &'static str {
        match self {
            Self::Files => ".patch",
            Self::OtherCommits => ".mbox",
        }
    }

    fn sentence(self, node: &Shared, name: &str, kept: &Path) -> String {
        match self {
            Self::Files => sentence(node, name, kept) + "; `git apply` takes them",
            Self::OtherCommits => format!(
                "the stashes and other branches of {name} are kept in {} on node {}; `git am` takes them",
                kept.display(),
                node.name
            ),
        }
    }
}

/// Returns a sentence for the user, if there was anything to keep. It can be called again after a crash.
pub(crate) async fn keep(node: &Arc<Shared>, profile: &Profile) -> Option<String> {
    let (spec, top) = (&profile.spec, profile.workspace_top()?.to_owned());
    // A shared workspace is its owner's to keep, unless that has moved away.
    if matches!(spec.workspace, Workspace::Folder(_)) && !top.with_file_name(LEFT_BEHIND).exists() {
        return None;
    }
    let write = async |part: Part| {
        let file = place(node, &spec.name, spec.id, part.ending());
        let is_kept = write_patch(node, profile, part, top.clone(), file.clone()).await?;
        Ok::<_, Refusal>(is_kept.then(|| part.sentence(node, &spec.name, &file)))
    };
    match async { Ok::<_, Refusal>([write(Part::Files).await?, write(Part::OtherCommits).await?]) }.await {
        Ok(kept) => kept.into_iter().flatten().reduce(|first, second| format!("{first}; {second}")),
        Err(refusal) => {
            tracing::warn!("cannot write the unmerged changes of {} as a patch: {refusal}", spec.name);
            keep_whole(node, &spec.name, spec.id, top).await
        }
    }
}

/// Moves the workspace itself, which needs no git and no room.
pub(crate) async fn keep_whole(node: &Shared, name: &str, id: AgentId, top: PathBuf) -> Option<String> {
    let (folder, kept) = (node.home.unmerged_dir(), place(node, name, id, ""));
    let kept = files::blocking(move || {
        fs::read_dir(&top).ok()?.next()?.ok()?;
        // Sessions may be on another disk than the home.
        let beside = top.parent()?.with_file_name(format!("unmerged-{id}"));
        let _ = files::create_private_dir(&folder);
        [kept, beside].into_iter().find(|place| fs::rename(&top, place).is_ok())
    });
    kept.await.map(|kept| sentence(node, name, &kept))
}

/// What became of some agents that were told to delete themselves.
pub(crate) struct Deletion {
    /// The names of those that it has yet to reach.
    pub(crate) pending: Vec<String>,
    pub(crate) remarks: Vec<String>,
}

/// An agent shows as deleted once its changes are kept, and its last row says where.
pub(crate) async fn await_deletion(node: &Shared, agents: &[AgentId]) -> Deletion {
    let pending = node.until_reached(agents, |row| row.status == Status::Deleted).await;
    let rows = agents.iter().filter_map(|&id| node.directory.get(id));
    let kept = rows.filter(|row| row.status == Status::Deleted && !row.activity.is_empty());
    let mut remarks: Vec<String> = kept.map(|row| row.activity.clone()).collect();
    if !pending.is_empty() {
        remarks.push(format!(
            "any unmerged changes of {} will be kept under unmerged/ in their node's home",
            pending.join(", ")
        ));
    }
    Deletion { pending, remarks }
}

async fn write_patch(
    node: &Arc<Shared>,
    profile: &Profile,
    part: Part,
    top: PathBuf,
    patch: PathBuf,
) -> Result<bool, Refusal> {
    let unwritable = |error: std::io::Error| RefusalKind::Failed.because(error.to_string());
    // A crash may have come when the workspace was half removed, so the first patch stands.
    if patch.exists() || !top.exists() {
        return Ok(patch.exists());
    }
    let home = node.home.path().to_owned();
    let mut draft = files::blocking(move || NamedTempFile::new_in(home)).await.map_err(unwritable)?;
    let fence = sandbox::of(node, profile).await?;
    let written = node.worktrees.run_within(fence, Stores::Written, move |object_stores, git| {
        let file = draft.as_file_mut();
        let has_changes = match (part, Worktree::exists(&top)) {
            (Part::Files, true) => Worktree::open_in(object_stores, git, &top)?.write_patch(file)?,
            (Part::Files, false) => Project::around(object_stores, git, &top)?.write_patch(file)?,
            (Part::OtherCommits, true) => {
                Worktree::open_in(object_stores, git, &top)?.write_other_commits(file)?
            }
            (Part::OtherCommits, false) => false,
        };
        Ok((has_changes, draft))
    });
    let (has_changes, draft) = written.await?;
    let folder = node.home.unmerged_dir();
    let store =
        move || files::create_private_dir(&folder).and_then(|()| files::move_durably(draft.path(), &patch));
    if has_changes {
        files::blocking(store).await.map_err(unwritable)?;
    }
    Ok(has_changes)
}

fn place(node: &Shared, name: &str, id: AgentId, ending: &str) -> PathBuf {
    let name: String = name.replace('/', "-").chars().take(NAME_CHARS).collect();
    node.home.unmerged_dir().join(format!("{name}-{id}{ending}"))
}

fn sentence(node: &Shared, name: &str, kept: &Path) -> String {
    format!("the unmerged changes of {name} are kept in {} on node {}", kept.display(), node.name)
}
