//! Keeping what a deleted agent has changed in its workspace, which may be the only copy of that work.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;
use troupe_core::Profile;
use troupe_protocol::{AgentId, Refusal, RefusalKind, agent::Workspace};
use troupe_workspace::{Project, Worktree};

use super::{Stores, Worktrees};
use crate::{
    storage::session::{SET_UP, SessionDir},
    support::files,
};

/// How much of an agent's name goes in a file name, which is limited to 255 bytes.
const NAME_CHARS: usize = 48;

#[derive(Clone, Copy)]
enum Part {
    Files,
    OtherCommits,
}

impl Worktrees {
    /// Returns a sentence for the user, if there was anything to keep. It can be called again after a crash.
    pub(crate) async fn keep_unmerged(&self, profile: &Profile) -> Option<String> {
        let (spec, top) = (&profile.spec, profile.workspace_top()?.to_owned());
        // A shared workspace is saved by its owner, unless the owner has moved away.
        if matches!(spec.workspace, Workspace::Folder(_)) && !SessionDir::new(top.parent()?).is_left_behind()
        {
            return None;
        }
        // A patch would lack a repository's history and the files that it ignores.
        if spec.workspace == Workspace::Empty && has_git_files(top.clone()).await {
            return self.keep_whole(&spec.name, spec.id, top).await;
        }
        let write = async |part, ending| {
            let file = self.unmerged_path(&spec.name, spec.id, ending);
            self.write_patch(profile, part, top.clone(), file.clone())
                .await
                .map(|is_kept| is_kept.then_some(file))
        };
        let (name, node) = (&spec.name, &self.cluster.name);
        let kept = async {
            let files = write(Part::Files, ".patch")
                .await?
                .map(|file| sentence(node, name, &file) + "; `git apply` takes them");
            let commits = write(Part::OtherCommits, ".mbox").await?.map(|file| {
                let file = file.display();
                format!("the stashes and other branches of {name} are kept in {file} on node {node}; `git am` takes them")
            });
            Ok::<_, Refusal>([files, commits, self.keep_ignored(profile).await?])
        };
        match kept.await {
            Ok(kept) => kept.into_iter().flatten().reduce(|first, second| format!("{first}; {second}")),
            Err(refusal) => {
                tracing::warn!("cannot write the unmerged changes of {} as a patch: {refusal}", spec.name);
                self.keep_whole(&spec.name, spec.id, top).await
            }
        }
    }

    /// Moves out the ignored files that the agent has made in its worktree. Returns a sentence, if there were any.
    pub(crate) async fn keep_ignored(&self, profile: &Profile) -> Result<Option<String>, Refusal> {
        let Some(session) = profile.workspace_top().and_then(Path::parent).map(SessionDir::new) else {
            return Ok(None);
        };
        let (spec, top) = (&profile.spec, session.workspace());
        let is_its_to_keep = matches!(spec.workspace, Workspace::Worktree(_)) || session.is_left_behind();
        // Before this, no cell has run.
        let set_up = fs::symlink_metadata(session.path().join(SET_UP));
        let Some(since) = set_up.ok().filter(|_| is_its_to_keep && Worktree::exists(&top)) else {
            return Ok(None);
        };
        // An agent may stay on one node several times.
        let stay = since.ctime();
        let (confinement, listed) = (self.sandboxes.of(profile).await?, top.clone());
        let results = self.run_within(confinement, Stores::Written, move |object_stores, git| {
            Worktree::open_in(object_stores, git, &listed)?.ignored_results(&since)
        });
        let results = results.await?;
        let kept = self.unmerged_path(&spec.name, spec.id, &format!(".ignored-{stay}"));
        // Sessions may be on another disk than the home.
        let places = [kept, session.path().with_file_name(format!("unmerged-{}.ignored-{stay}", spec.id))];
        let kept = files::blocking(move || {
            let move_to = |place: &PathBuf| {
                results.iter().try_for_each(|path| {
                    let target = place.join(path);
                    files::create_private_dir(target.parent().unwrap_or(place))?;
                    fs::rename(top.join(path), target)
                })
            };
            match move_to(&places[0]) {
                Ok(()) => Ok(places[0].exists().then(|| places[0].clone())),
                Err(_) => move_to(&places[1]).map(|()| Some(places[1].clone())),
            }
        });
        let kept = kept.await.map_err(|error| RefusalKind::Failed.because(error.to_string()))?;
        Ok(kept.map(|kept| {
            format!(
                "the ignored files that {} made are kept in {} on node {}",
                spec.name,
                kept.display(),
                self.cluster.name
            )
        }))
    }

    /// Moves the workspace itself, which needs no git and no room.
    pub(crate) async fn keep_whole(&self, name: &str, id: AgentId, top: PathBuf) -> Option<String> {
        let (folder, kept) = (self.home.unmerged_dir(), self.unmerged_path(name, id, ""));
        let kept = files::blocking(move || {
            fs::read_dir(&top).ok()?.next()?.ok()?;
            // Sessions may be on another disk than the home.
            let beside = top.parent()?.with_file_name(format!("unmerged-{id}"));
            let _ = files::create_private_dir(&folder);
            [kept, beside].into_iter().find(|place| fs::rename(&top, place).is_ok())
        });
        kept.await.map(|kept| sentence(&self.cluster.name, name, &kept))
    }

    async fn write_patch(
        &self,
        profile: &Profile,
        part: Part,
        top: PathBuf,
        patch: PathBuf,
    ) -> Result<bool, Refusal> {
        let unwritable = |error: std::io::Error| RefusalKind::Failed.because(error.to_string());
        // A crash may have left the workspace half removed, so an existing patch is never overwritten.
        if patch.exists() || !top.exists() {
            return Ok(patch.exists());
        }
        let home = self.home.path().to_owned();
        let mut draft = files::blocking(move || NamedTempFile::new_in(home)).await.map_err(unwritable)?;
        let confinement = self.sandboxes.of(profile).await?;
        let written = self.run_within(confinement, Stores::Written, move |object_stores, git| {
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
        let folder = self.home.unmerged_dir();
        let store = move || {
            files::create_private_dir(&folder).and_then(|()| files::move_durably(draft.path(), &patch))
        };
        if has_changes {
            files::blocking(store).await.map_err(unwritable)?;
        }
        Ok(has_changes)
    }

    fn unmerged_path(&self, name: &str, id: AgentId, ending: &str) -> PathBuf {
        let name: String = name.replace('/', "-").chars().take(NAME_CHARS).collect();
        self.home.unmerged_dir().join(format!("{name}-{id}{ending}"))
    }
}

async fn has_git_files(top: PathBuf) -> bool {
    let is_gits = |entry: walkdir::DirEntry| entry.file_name() == ".git" || entry.file_name() == ".gitignore";
    files::blocking(move || files::walk(&top).flatten().any(is_gits)).await
}

fn sentence(node_name: &str, name: &str, kept: &Path) -> String {
    format!("the unmerged changes of {name} are kept in {} on node {}", kept.display(), node_name)
}
