//! Sending an agent's variables and workspace to its standby. Only what changed is read and sent.

use std::{collections::HashSet, io, os::unix::fs::FileExt, path::Path, sync::Arc, time::Duration};

use tokio::{sync::OwnedMutexGuard, time::timeout};
use troupe_core::Profile;
use troupe_protocol::{
    AgentId, NodeId, Refusal, RefusalKind, Timestamp,
    agent::{Workspace, WorktreeSpec},
    peer::{ByteBuf, PeerRequest},
    replica::{ReplicaReply, ReplicaRequest},
};

use super::{ask, group_handle::GroupHandle, replication::Replication};
use crate::{
    cluster::{
        self, PeerError, Route,
        directory::{Directory, Row},
    },
    services::sandbox,
    storage::{
        contexts,
        replicas::manifest::{self, Scan},
        session::{OUTGOING, SessionDir, TEMPORARY, TRANSCRIPT, WORKSPACE},
        staging,
        unreplicated::Unreplicated,
    },
    support::{
        clock,
        files::{self, blocking},
        watching,
    },
};

/// Small enough that a commit of records never waits long behind one.
const BATCH_BYTES: usize = 1024 * 1024;

/// Long enough for a lost standby to be replaced.
const STANDBY_WAIT: Duration = Duration::from_secs(10);

/// What was last read of one agent's files, and what the standby has of them.
#[derive(Default)]
pub(super) struct Upload {
    scan: Scan,
    worktree: Option<WorktreeSpec>,
    /// When the workspace was last read.
    read_at: Option<Timestamp>,
    /// The manifest that the standby holds.
    sent: Vec<String>,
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
        copy.sent.clear();
        let refusal = match self.upload(route, profile, copy, true).await {
            Err(PeerError::Failed(refusal)) => refusal,
            sent => return sent,
        };
        tracing::warn!("the files of {} cannot be copied to its standby: {refusal}", profile.spec.name);
        group.note_cell(&self.cluster.directory, profile.spec.id).await;
        if state.lock().await.sent.is_empty() {
            transmit(route, profile, &mut Upload::default()).await
        } else {
            Ok(())
        }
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
        let with_workspace = with_workspace || copy.sent.is_empty();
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
        // Only chunks hashed inside the confinement are sent, so a link cannot expose files outside it.
        let scanned = sandbox::within(confinement, move || {
            let workspace = Path::new(staging::SESSION).join(WORKSPACE);
            let skips = |name: &Path| match name.strip_prefix(&workspace) {
                Ok(inside) => {
                    ignored.contains(inside)
                        || (inside.starts_with(".git") && inside.extension() == Some("lock".as_ref()))
                }
                Err(_) => is_transient(name),
            };
            let kept = (!with_workspace).then_some(workspace.as_path());
            copy.scan.refresh(staging::CONTEXT.as_ref(), &context, None, &skips)?;
            copy.scan.refresh(staging::SESSION.as_ref(), session.path(), kept, &skips).map(|()| copy)
        });
        transmit(route, profile, &mut *scanned.await?.map_err(unreadable)?).await?;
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

async fn transmit(route: &Route, profile: &Profile, copy: &mut Upload) -> Result<(), PeerError> {
    let (root, agent, at) = (profile.spec.root, profile.spec.id, copy.read_at.unwrap_or_else(clock::now));
    let text = serde_json::to_vec(&copy.scan.manifest(copy.worktree.clone()))
        .map_err(io::Error::from)
        .map_err(unreadable)?;
    let mut rest = text.as_slice();
    let parts: Vec<(String, &[u8])> = manifest::chunks(rest)
        .map_err(unreadable)?
        .into_iter()
        .filter_map(|chunk| Some((chunk.id, rest.split_off(..chunk.bytes)?)))
        .collect();
    let ids: Vec<String> = parts.iter().map(|(id, _)| id.clone()).collect();
    while copy.sent != ids {
        let request = ReplicaRequest::Files { root, agent, manifest: ids.clone(), at };
        let ReplicaReply::Lacks(lacking) = ask(route, request).await? else {
            return Err(cluster::unexpected_reply());
        };
        if lacking.is_empty() {
            copy.sent.clone_from(&ids);
        }
        let mut lacking: HashSet<String> = lacking.into_iter().collect();
        let send = async |chunks: Vec<ByteBuf>| {
            route.call(&PeerRequest::ReplicaChunks { root, agent, chunks }).await
        };
        for (_, bytes) in parts.iter().filter(|(id, _)| lacking.contains(id)) {
            send(vec![ByteBuf::from(*bytes)]).await?;
        }
        let places = copy.scan.places().filter(|(chunk, ..)| lacking.remove(&chunk.id));
        let mut places: Vec<_> =
            places.map(|(chunk, path, offset)| (chunk.clone(), path.to_owned(), offset)).collect();
        while !places.is_empty() {
            let mut bytes = 0;
            let fits = places.iter().take_while(|(chunk, ..)| {
                bytes += chunk.bytes;
                bytes <= BATCH_BYTES
            });
            let count = fits.count();
            let batch: Vec<_> = places.drain(..count).collect();
            let read = blocking(move || {
                batch
                    .iter()
                    .map(|(chunk, path, offset)| read(chunk, path, *offset))
                    .collect::<io::Result<_>>()
            });
            send(read.await.map_err(unreadable)?).await?;
        }
    }
    Ok(())
}

fn read(chunk: &manifest::Chunk, path: &Path, offset: u64) -> io::Result<ByteBuf> {
    let mut bytes = vec![0; chunk.bytes];
    files::open_untrusted(path)?.read_exact_at(&mut bytes, offset)?;
    if manifest::chunk_id(&bytes) != chunk.id {
        return Err(io::Error::other(format!("{} changed while it was read", path.display())));
    }
    Ok(ByteBuf::from(bytes))
}

fn unreadable(error: io::Error) -> Refusal {
    RefusalKind::Failed.because(format!("its files cannot be read: {error}"))
}
