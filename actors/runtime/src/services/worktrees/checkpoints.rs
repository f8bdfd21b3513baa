//! A root's checkpoints: capturing its folder, and the diffs and undos of its turns.

use std::{
    collections::VecDeque,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tempfile::NamedTempFile;
use troupe_core::{Agent, CaptureDue, Captured, Needed, Profile, TurnEdits, TurnStart};
use troupe_protocol::{
    AgentId, Refusal,
    agent::{PathList, Workspace},
    changes::Diff,
    workspace::{Edit, Location, Source},
};
use troupe_workspace::{Checkpoints, Error};

use super::{Stores, Worktrees};
use crate::{
    cluster::{PeerError, Route},
    storage::session::SessionDir,
    support::files,
};

/// For this many folders, the last scan is kept.
const RECENT_FOLDERS: usize = 8;

/// A working folder, the repository around it, and its family if that is sandboxed.
type Key = (PathBuf, Option<PathBuf>, Option<AgentId>);
type Shared = Arc<tokio::sync::Mutex<Option<Checkpoints>>>;

/// Roots in one folder share its scans. The latest used comes last.
#[derive(Default)]
pub(super) struct Recent(Mutex<VecDeque<(Key, Shared)>>);

impl Recent {
    fn get(&self, key: Key) -> Shared {
        let mut recent = self.0.lock();
        let known = recent.iter().position(|(other, _)| *other == key).and_then(|place| recent.remove(place));
        let shared = known.map(|(_, shared)| shared).unwrap_or_default();
        recent.push_back((key, shared.clone()));
        if recent.len() > RECENT_FOLDERS {
            recent.pop_front();
        }
        shared
    }
}

impl Worktrees {
    async fn with_checkpoints<T: Send + 'static>(
        &self,
        profile: &Profile,
        location: Option<Location>,
        work: impl FnOnce(&mut Checkpoints) -> Result<T, Error> + Send + 'static,
    ) -> Result<Result<T, Error>, Refusal> {
        if let Workspace::Worktree(spec) = &profile.spec.workspace {
            self.ensure_checkout(spec, &SessionDir::of(profile)).await?;
        }
        let (cwd, confinement) = (PathBuf::from(&profile.cwd), self.sandboxes.of(profile).await?);
        let key = (
            cwd.clone(),
            troupe_config::repository_around(&cwd).map(Path::to_owned),
            confinement.as_ref().map(|bounds| bounds.family),
        );
        let (mut known, sessions) = (self.recent.get(key).lock_owned().await, self.settings.session_root());
        let is_empty = profile.spec.workspace == Workspace::Empty;
        self.run_within(confinement, Stores::Written, move |object_stores, git| {
            if is_empty {
                let _ = files::create_private_dir(&cwd);
            }
            let open = |location| Checkpoints::open(object_stores, git, &cwd, location, &sessions);
            let fits =
                |known: &Checkpoints| location.as_ref().is_none_or(|location| known.location() == *location);
            let opened = known.take().filter(fits).map_or_else(|| open(location.as_ref()), Ok);
            // The agent was resumed in another part of its project, so its checkpoints start over.
            let opened = opened.or_else(|error| {
                if matches!(error, Error::Misaligned { .. }) { open(None) } else { Err(error) }
            });
            Ok(opened.and_then(|opened| work(known.insert(opened))))
        })
        .await
    }

    pub(crate) async fn checkpoint(&self, profile: &Profile, due: CaptureDue) -> Result<Captured, Refusal> {
        let (agent, CaptureDue { since, mut needed, idle, .. }) = (profile.spec.id, due);
        let session = PathBuf::from(&profile.session_dir);
        // A move or a restore writes all of a worktree again, so its files' times say nothing.
        let is_users_folder = matches!(profile.spec.workspace, Workspace::Folder(_));
        let captured = self.with_checkpoints(profile, needed.location.clone(), move |checkpoints| {
            troupe_kernel::prune_checkpoints(&session, &needed.variables);
            let capture = checkpoints.capture(since.as_ref())?;
            let edit = since.map(|from| Edit { from, to: capture.commit.clone() });
            let stat = edit.as_ref().and_then(|edit| checkpoints.stat(std::slice::from_ref(edit)).ok());
            let edit = edit.filter(|_| is_users_folder && stat.is_some_and(|stat| stat.files > 0));
            let by_others = edit.and_then(|edit| {
                let written = checkpoints.written_during(&edit, &idle);
                written
                    .inspect_err(|error| tracing::warn!("cannot tell who wrote which files: {error}"))
                    .ok()?
            });
            needed.commits.extend(by_others.iter().chain([&capture.commit]).cloned());
            checkpoints.retain(agent, &needed.commits)?;
            Ok(Captured { capture: Box::new(capture), stat, by_others })
        });
        captured.await?.map_err(Error::for_checkpoint)
    }

    pub(crate) async fn diff_turns(&self, profile: &Profile, turns: TurnEdits) -> Result<Diff, Refusal> {
        if turns.edits.is_empty() && turns.open.is_none() {
            return Ok(Diff::default());
        }
        let diff = self.with_checkpoints(profile, turns.location.clone(), move |checkpoints| {
            let edits = up_to_now(checkpoints, turns)?;
            checkpoints.diff(&edits)
        });
        diff.await?.map_err(Error::for_checkpoint)
    }

    /// None if these turns changed nothing. It changes no file.
    pub(crate) async fn plan_reversal(
        &self,
        profile: &Profile,
        turns: TurnEdits,
        has_writers: bool,
    ) -> Result<Option<troupe_workspace::Reversal>, Refusal> {
        let TurnEdits { location, edits, open, starts, .. } = turns;
        let spans =
            edits.into_iter().map(|edit| (edit.from, Some(edit.to))).chain(open.map(|from| (from, None)));
        // What a redo reverses has no time, and moved no file in.
        let starts = starts.into_iter().chain(std::iter::repeat(TurnStart::default()));
        let turn = |((from, to), TurnStart { at, by_others })| troupe_workspace::Turn {
            from,
            to,
            began: std::time::UNIX_EPOCH + Duration::from_millis(at.0),
            by_others,
        };
        let turns: Vec<_> = spans.zip(starts).map(turn).collect();
        if turns.is_empty() {
            return Ok(None);
        }
        let plan = self
            .with_checkpoints(profile, location, move |checkpoints| checkpoints.plan(&turns, has_writers));
        plan.await?.map(Some).map_err(Error::for_undo)
    }

    /// Returns the paths that it is about. What it takes back is first saved as `patch`, since some may be the user's.
    pub(crate) async fn apply_reversal(
        &self,
        profile: &Profile,
        needed: Needed,
        edit: Edit,
        patch: Option<PathBuf>,
    ) -> Result<PathList, Refusal> {
        let agent = profile.spec.id;
        let applied = self.with_checkpoints(profile, needed.location, move |checkpoints| {
            checkpoints.retain(agent, &needed.commits)?;
            patch.map(|patch| save_patch(checkpoints, &edit, &patch)).transpose()?;
            checkpoints.apply(&edit, agent)
        });
        applied.await?.map(PathList::from_iter).map_err(Error::for_undo)
    }

    /// Brings the checkpoints of an agent that moves here.
    pub(crate) async fn fetch_checkpoints(&self, route: &Route, agent: &Agent) -> Result<(), PeerError> {
        let Needed { location, mut commits, .. } = agent.needed_for_undo();
        commits.sort();
        commits.dedup();
        let Some((Location { store: name, .. }, sample)) = location.zip(commits.first().cloned()) else {
            return Ok(());
        };
        let (id, opened, kept) = (agent.id(), name.clone(), commits.clone());
        let store = self.run(move |object_stores, git| {
            let store = object_stores.store(git, &opened, &sample)?;
            object_stores.retain(&opened, id, &kept).map(|()| store)
        });
        let store = store.await?;
        let pull = async |part| match self.pull(route, Source::Store(name.clone()), &store, part).await {
            Err(PeerError::Failed(refusal)) => {
                tracing::warn!("cannot fetch checkpoints of agent {id}: {refusal}");
                Ok(false)
            }
            pulled => pulled.map(|()| true),
        };
        // Some may be gone since a takeover, or all may not fit in one pack.
        if !pull(commits.clone()).await? {
            for commit in commits {
                pull(vec![commit]).await?;
            }
        }
        Ok(())
    }
}

fn save_patch(checkpoints: &Checkpoints, edit: &Edit, patch: &Path) -> Result<(), Error> {
    let failed = |source| Error::Io { path: patch.to_owned(), source };
    let mut draft = NamedTempFile::new_in(patch.parent().unwrap_or(patch)).map_err(failed)?;
    if checkpoints.write_reverse_patch(edit, draft.as_file_mut())? {
        files::move_durably(draft.path(), patch).map_err(failed)?;
    }
    Ok(())
}

/// An open turn counts as far as it has come.
fn up_to_now(checkpoints: &mut Checkpoints, mut turns: TurnEdits) -> Result<Vec<Edit>, Error> {
    if let Some(from) = turns.open {
        turns.edits.push(Edit { to: checkpoints.capture(Some(&from))?.commit, from });
    }
    Ok(turns.edits)
}
