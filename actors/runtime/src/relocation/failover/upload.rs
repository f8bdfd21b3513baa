//! Sending an agent's variables and workspace to its standby. Only what changed is read and sent.

use std::{collections::HashSet, path::Path, sync::Arc, time::Duration};

use tokio::{
    sync::OwnedMutexGuard,
    time::{Instant, timeout},
};
use troupe_core::Profile;
use troupe_protocol::{
    AgentId, NodeId, Refusal, RefusalKind, Timestamp,
    agent::{Workspace, WorktreeSpec},
};

use super::{group_handle::GroupHandle, replication::Replication};
use crate::{
    cluster::{
        PeerError, Route,
        directory::{Directory, Row},
    },
    relocation::send::{self, Target},
    services::sandbox,
    storage::{
        contexts,
        replicas::manifest::Scan,
        session::{OUTGOING, SessionDir, TEMPORARY, TRANSCRIPT, WORKSPACE},
        staging,
        unreplicated::Unreplicated,
    },
    support::{clock, watching},
};

/// Long enough for a lost standby to be replaced.
const STANDBY_WAIT: Duration = Duration::from_secs(10);

/// Files that cannot be copied would otherwise cost every cell an attempt.
const RETRY_UNCOPIABLE_AFTER: Duration = Duration::from_secs(10);

/// What was last read of one agent's files, and what the standby has of them.
#[derive(Default)]
pub(super) struct Upload {
    scan: Scan,
    worktree: Option<WorktreeSpec>,
    /// When the workspace was last read.
    read_at: Option<Timestamp>,
    /// The standby that has confirmed a copy, and when the workspace was read for that.
    confirmed: Option<(NodeId, Timestamp)>,
    /// When a copy that an agent waited for last failed.
    failed_at: Option<Instant>,
}

/// Whether the parent's copy includes the folder `cwd` of a child on `home`. A moving parent takes its copy along.
fn holds_folder(parent: &Row, home: NodeId, cwd: &str) -> bool {
    !parent.moving && parent.node == home && parent.cwd == cwd
}

/// The agent whose copy includes this agent's working folder: the topmost local agent that shares the folder.
pub(super) fn folder_holder(directory: &Directory, agent: AgentId) -> AgentId {
    let shared_with =
        |row: &Row| directory.get(row.parent?).filter(|parent| holds_folder(parent, row.node, &row.cwd));
    std::iter::successors(directory.get(agent), shared_with).last().map_or(agent, |row| row.id)
}

impl Replication {
    /// The first upload to a standby that has no files of the agent. If the files cannot be copied, none are sent, so
    /// that they do not block replication of the records.
    pub(super) async fn upload_first(
        &self,
        group: &GroupHandle,
        route: &Route,
        profile: &Arc<Profile>,
    ) -> Result<(), PeerError> {
        Unreplicated::of(&self.settings).restore_shared_folder(&profile.spec).await;
        let state = group.upload_of(profile).await;
        let mut copy = state.clone().lock_owned().await;
        copy.confirmed = None;
        let refusal = match self.upload(route, profile, copy, true).await {
            Err(PeerError::Failed(refusal)) => refusal,
            sent => return sent,
        };
        tracing::warn!("the files of {} cannot be copied to its standby: {refusal}", profile.spec.name);
        group.note_cell(&self.cluster.directory, profile.spec.id).await;
        if state.lock().await.confirmed.is_none() {
            let target = Target { route, root: profile.spec.root, agent: profile.spec.id };
            target.send_files(&mut Scan::default(), None, clock::now(), None).await
        } else {
            Ok(())
        }
    }

    /// Returns once the standby has the workspace as it was at `since` or later, or that has proved impossible.
    pub(super) async fn upload_changes(
        &self,
        group: &GroupHandle,
        route: &Route,
        holder: &Arc<Profile>,
        since: Timestamp,
    ) -> Result<(), PeerError> {
        let state = group.upload_of(holder).await;
        let copy = state.clone().lock_owned().await;
        if copy.confirmed.is_some_and(|(standby, read_at)| standby == route.peer() && read_at >= since)
            || copy.failed_at.is_some_and(|at| at.elapsed() < RETRY_UNCOPIABLE_AFTER)
        {
            return Ok(());
        }
        match self.upload(route, holder, copy, true).await {
            // The agent goes on. Its lag shows the fault, and a takeover names the cells.
            Err(PeerError::Failed(_)) => state.lock().await.failed_at = Some(Instant::now()),
            sent => sent?,
        }
        Ok(())
    }

    /// The standby has a shared folder in the parent's copy alone. So before a parent leaves, the standby gets that
    /// folder for each child that stays in it.
    pub(crate) async fn cover_workspace_sharers(&self, leaving: &Profile) -> Result<(), Refusal> {
        let Some(group) = self.groups.get(&leaving.spec.root) else { return Ok(()) };
        let mut sharers = self.cluster.directory.children(Some(leaving.spec.id));
        sharers.retain(|row| row.node == self.cluster.id && row.cwd == leaving.cwd);
        for row in sharers {
            let found = watching::until(group.standby.subscribe(), || group.standby.borrow().clone().ok());
            let standby = timeout(STANDBY_WAIT, found).await.map_err(|_| {
                RefusalKind::Unreachable
                    .because(format!("{} works in its folder, and has no standby to keep that", row.name))
            })?;
            let (sharer, route) = (self.journal.load(row.id).await?, self.cluster.route_to_node(standby)?);
            let Some(profile) = sharer.profile() else { continue };
            let copy = group.upload_of(profile).await.lock_owned().await;
            // A folder that cannot be copied at all is no reason to wait.
            if let Err(PeerError::Unavailable(refusal)) = self.upload(&route, profile, copy, true).await {
                return Err(refusal);
            }
        }
        Ok(())
    }

    pub(super) async fn upload(
        &self,
        route: &Route,
        profile: &Arc<Profile>,
        mut copy: OwnedMutexGuard<Upload>,
        with_workspace: bool,
    ) -> Result<(), PeerError> {
        let (id, session) = (profile.spec.id, SessionDir::of(profile));
        let with_workspace = with_workspace || copy.confirmed.is_none();
        let (mut ignored, confinement) = (HashSet::new(), self.sandboxes.of(profile).await?);
        let mut left_out = None;
        if with_workspace {
            let began = clock::now();
            ignored = self.worktrees.prepare_for_copying(&session, confinement.clone()).await?;
            let is_workspace_sharer =
                profile.spec.parent.as_ref().and_then(|parent| self.cluster.directory.get(parent.id));
            let is_workspace_sharer = is_workspace_sharer
                .is_some_and(|parent| holds_folder(&parent, self.cluster.id, &profile.cwd));
            copy.worktree = match &profile.spec.workspace {
                Workspace::Folder(_) if is_workspace_sharer => None,
                Workspace::Folder(folder) => {
                    match self.worktrees.capture(Path::new(folder), confinement.clone()).await {
                        // The standby keeps the folder as it last had it, and still gets the variables.
                        Err(refusal) if copy.worktree.is_some() => {
                            left_out = Some(refusal);
                            copy.worktree.clone()
                        }
                        captured => Some(captured?),
                    }
                }
                Workspace::Worktree(spec) if !session.workspace().exists() => Some(spec.clone()),
                Workspace::Worktree(_) | Workspace::Empty => None,
            };
            if left_out.is_none() {
                copy.read_at = Some(began);
            }
        }
        let context = contexts::path(&self.home, id);
        let scanned = sandbox::within(confinement.clone(), move || {
            let workspace = Path::new(staging::SESSION).join(WORKSPACE);
            let skips = |name: &Path| match name.strip_prefix(&workspace) {
                Ok(inside) => {
                    ignored.contains(inside)
                        || (inside.starts_with(".git") && inside.extension() == Some("lock".as_ref()))
                }
                Err(_) => is_transient(name),
            };
            let kept = (!with_workspace).then_some(workspace.as_path());
            send::scan_agent(&mut copy.scan, &context, &session, kept, &skips).map(|_| copy)
        });
        let Upload { scan, worktree, read_at, confirmed, .. } =
            &mut *scanned.await?.map_err(send::unreadable)?;
        let (target, at) =
            (Target { route, root: profile.spec.root, agent: id }, read_at.unwrap_or_else(clock::now));
        target.send_files(scan, worktree.as_ref(), at, confinement).await?;
        *confirmed = Some((route.peer(), at));
        left_out.map_or(Ok(()), |refusal| Err(refusal.into()))
    }
}

/// Whether the file can be rebuilt from the journal, or is still being written.
fn is_transient(name: &Path) -> bool {
    let is_partial = name.extension().is_some_and(|extension| extension == "partial" || extension == "lock");
    is_partial
        || [TRANSCRIPT, OUTGOING, TEMPORARY]
            .iter()
            .any(|skipped| name == Path::new(staging::SESSION).join(skipped))
}
