//! Sending an agent's variables and workspace to its standby. Only what changed is read and sent.

use std::{
    collections::HashSet,
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use tokio::sync::OwnedMutexGuard;
use troupe_core::Profile;
use troupe_protocol::{
    Refusal, RefusalKind, Timestamp,
    agent::{Workspace, WorktreeSpec},
    peer::{ByteBuf, PeerRequest},
    replica::{ReplicaReply, ReplicaRequest},
};

use super::{
    ask, file_syncs,
    manifest::{self, Scan},
};
use crate::{
    clock,
    cluster::{self, Route},
    contexts,
    files::blocking,
    moves::move_archive,
    node::Shared,
    sandbox, worktrees,
};

/// Small enough that a commit of records never waits long behind one.
const BATCH_BYTES: usize = 1024 * 1024;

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

impl Upload {
    pub(super) fn has_arrived(&self) -> bool {
        !self.sent.is_empty()
    }

    pub(super) fn forget_standby(&mut self) {
        self.sent.clear();
    }
}

/// Tells the standby that there are no files.
pub(super) async fn send_empty(route: &Route, profile: &Profile) -> Result<(), Refusal> {
    transmit(route, profile, &mut Upload::default()).await
}

pub(super) async fn send(
    node: &Arc<Shared>,
    route: &Route,
    profile: &Arc<Profile>,
    mut copy: OwnedMutexGuard<Upload>,
    with_workspace: bool,
) -> Result<(), Refusal> {
    let (id, session) = (profile.spec.id, PathBuf::from(&profile.session_dir));
    let with_workspace = with_workspace || !copy.has_arrived();
    let (mut ignored, fence) = (HashSet::new(), sandbox::of(node, profile).await?);
    let mut left_out = None;
    if with_workspace {
        let began = clock::now();
        ignored = worktrees::prepare_for_copying(node, &session, fence.clone()).await?;
        let is_workspace_sharer =
            profile.spec.parent.as_ref().and_then(|parent| node.directory.get(parent.id));
        let is_workspace_sharer =
            is_workspace_sharer.is_some_and(|parent| file_syncs::is_host(&parent, node.id, &profile.cwd));
        copy.worktree = match &profile.spec.workspace {
            Workspace::Folder(_) if is_workspace_sharer => None,
            Workspace::Folder(folder) => {
                match worktrees::capture(node, Path::new(folder), fence.clone()).await {
                    // The standby keeps the folder as it last had it, and still gets the variables.
                    Err(refusal) if copy.worktree.is_some() => {
                        left_out = Some(refusal);
                        copy.worktree.clone()
                    }
                    captured => Some(captured?),
                }
            }
            Workspace::Worktree(spec) if !session.join("workspace").exists() => Some(spec.clone()),
            Workspace::Worktree(_) | Workspace::Empty => None,
        };
        if left_out.is_none() {
            copy.read_at = Some(began);
        }
    }
    let context = contexts::path(&node.home, id);
    // Only chunks whose hashes were taken inside the fence are sent, so a link can lead to nothing else.
    let scanned = sandbox::within(fence, move || {
        let workspace = Path::new(move_archive::SESSION).join("workspace");
        let skips = |name: &Path| match name.strip_prefix(&workspace) {
            Ok(inside) => {
                ignored.contains(inside)
                    || (inside.starts_with(".git") && inside.extension() == Some("lock".as_ref()))
            }
            Err(_) => is_transient(name),
        };
        let kept = (!with_workspace).then_some(workspace.as_path());
        copy.scan.refresh(move_archive::CONTEXT.as_ref(), &context, None, &skips)?;
        copy.scan.refresh(move_archive::SESSION.as_ref(), &session, kept, &skips).map(|()| copy)
    });
    transmit(route, profile, &mut *scanned.await?.map_err(unreadable)?).await?;
    left_out.map_or(Ok(()), Err)
}

/// It follows from the journal, or is in the middle of being written.
fn is_transient(name: &Path) -> bool {
    let is_partial = name.extension().is_some_and(|extension| extension == "partial" || extension == "lock");
    is_partial
        || ["session/transcript.jsonl", "session/outgoing", "session/tmp"]
            .iter()
            .any(|skipped| name == Path::new(skipped))
}

async fn transmit(route: &Route, profile: &Profile, copy: &mut Upload) -> Result<(), Refusal> {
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
    manifest::open(path)?.read_exact_at(&mut bytes, offset)?;
    if manifest::chunk_id(&bytes) != chunk.id {
        return Err(io::Error::other(format!("{} changed while it was read", path.display())));
    }
    Ok(ByteBuf::from(bytes))
}

fn unreadable(error: io::Error) -> Refusal {
    RefusalKind::Failed.because(format!("its files cannot be read: {error}"))
}
