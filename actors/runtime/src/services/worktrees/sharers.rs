//! Children that stay in a shared folder when their parent moves. What changes there afterwards can be merged.

use std::path::{Path, PathBuf};

use troupe_core::Profile;
use troupe_protocol::{
    Refusal, RefusalKind,
    agent::{Workspace, WorktreeSpec},
    peer::{Json, PeerReply},
    workspace::{ObjectId, Question},
};

use super::{Stores, Worktrees};
use crate::{storage::session::SessionDir, support::files};

impl Worktrees {
    /// Call this before the parent's files are read for its move. `captured` is its folder, if that is the user's.
    pub(crate) async fn note_leaving(
        &self,
        parent: &Profile,
        captured: Option<&WorktreeSpec>,
    ) -> Result<(), Refusal> {
        let mut sharers = self.cluster.directory.children(Some(parent.spec.id));
        sharers.retain(|row| {
            let cwd = Path::new(&row.cwd);
            row.node == self.cluster.id
                && row.is_born()
                && cwd.starts_with(&parent.cwd)
                && !cwd.starts_with(&row.session_dir)
        });
        if sharers.is_empty() {
            return Ok(());
        }
        let spec = match captured {
            Some(spec) => spec.clone(),
            None => self.capture(Path::new(&parent.cwd), self.sandboxes.of(parent).await?).await?,
        };
        for row in sharers {
            self.claim_store(spec.store.clone(), row.id).await;
            set_left_at(SessionDir::new(&row.session_dir), spec.commit.clone()).await?;
        }
        Ok(())
    }

    /// The commit that such a child's changes count from.
    pub(crate) async fn parent_left_at(&self, child: &Profile) -> Option<ObjectId> {
        let parent = self.cluster.directory.get(child.spec.parent.as_ref()?.id)?;
        let is_together = parent.node == self.cluster.id && Path::new(&parent.cwd).starts_with(&child.cwd);
        if is_together || !matches!(child.spec.workspace, Workspace::Folder(_)) {
            return None;
        }
        let session = SessionDir::of(child);
        files::blocking(move || session.parent_left_at()).await
    }

    pub(super) async fn answer_for_sharer(
        &self,
        child: &Profile,
        base: ObjectId,
        question: Question,
    ) -> Result<PeerReply, Refusal> {
        let confinement = self.sandboxes.of(child).await?;
        let project = self.project(PathBuf::from(&child.cwd), confinement.clone()).await?;
        match question {
            Question::Diff => {
                let diff = self.run_within(confinement, Stores::Written, move |_, _| project.diff_since(&base));
                diff.await.map(|diff| PeerReply::Diff(Json(diff)))
            }
            Question::Changes(paths) => {
                let changes = self.run_within(confinement, Stores::Written, move |_, _| project.changes_since(&base, &paths));
                changes.await.map(|changes| PeerReply::Changes(Json(changes)))
            }
            Question::Merged(changes) if changes.base != base => Ok(PeerReply::Done),
            Question::Merged(changes) => set_left_at(SessionDir::of(child), changes.now.to_string()).await.map(|()| PeerReply::Done),
            Question::Origin | Question::Branch | Question::Branched | Question::Sync(..) => Err(RefusalKind::Usage.because(format!(
                "{} works in the folder that its parent has left, so its edits can only be read or merged.",
                child.spec.name
            ))),
        }
    }
}

async fn set_left_at(session: SessionDir, commit: String) -> Result<(), Refusal> {
    files::blocking(move || session.set_parent_left_at(&commit)).await.map_err(|error| {
        RefusalKind::Failed.because(format!(
            "cannot write to a child's session folder: {error}. Check that the disk has room."
        ))
    })
}
