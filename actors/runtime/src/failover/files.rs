//! Sending an agent's variables and workspace to its standby after its cells. Only what changed is sent.

use std::{
    collections::{HashMap, HashSet},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::{sync::OwnedMutexGuard, time::Instant};
use troupe_core::Profile;
use troupe_protocol::{
    AgentId, Refusal, RefusalKind, Timestamp,
    agent::{KernelState, Status, Workspace, WorktreeSpec},
    peer::{ByteBuf, PeerRequest},
    replica::{ReplicaReply, ReplicaRequest},
};

use super::{
    ask,
    manifest::{self, Scan},
    ward::Ward,
};
use crate::{
    clock,
    cluster::{self, Route},
    contexts,
    directory::Row,
    files::blocking,
    moves::luggage,
    node::Shared,
    sandbox, worktrees,
};

const AGENTS_AT_ONCE: usize = 4;
/// Small enough that a commit of records never waits long behind one.
const BATCH_BYTES: usize = 1024 * 1024;
/// A save may follow its cell by this much, and a kernel may save and end before anyone looks.
const SAVES_FOLLOW_FOR: Duration = Duration::from_secs(5);
/// Looking at a workspace takes several runs of git, so a burst of cells shares one look.
const BETWEEN_COPIES: Duration = Duration::from_millis(750);
/// How often the workspace is copied in the middle of a turn with no cell's end.
const DURING_LONG_CELLS: Duration = Duration::from_secs(10);
/// Files that cannot be copied are left alone for so many times as long as the attempt took.
const REST_PER_FAILURE: u32 = 9;
const SCANS_KEPT_FOR: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Mirrors(Mutex<HashMap<AgentId, Mirror>>);

struct Mirror {
    profile: Arc<Profile>,
    behind_since: Option<Timestamp>,
    is_workspace_due: bool,
    last_active: Instant,
    workspace_copied: Instant,
    rests_until: Instant,
    copy: Arc<tokio::sync::Mutex<Copy>>,
}

#[derive(Default)]
struct Copy {
    scan: Scan,
    worktree: Option<WorktreeSpec>,
    /// When the workspace was last read.
    read_at: Option<Timestamp>,
    /// The manifest that the standby holds.
    sent: Vec<String>,
}

impl Mirrors {
    pub(super) fn enlist(&self, profile: &Arc<Profile>) {
        let now = Instant::now();
        let fresh = || Mirror {
            profile: profile.clone(),
            behind_since: None,
            is_workspace_due: false,
            last_active: now,
            workspace_copied: now,
            rests_until: now,
            copy: Arc::default(),
        };
        self.0.lock().entry(profile.spec.id).or_insert_with(fresh).profile = profile.clone();
    }

    pub(super) fn forget(&self, agent: AgentId) {
        self.0.lock().remove(&agent);
    }

    pub(super) fn knows(&self, agent: AgentId) -> bool {
        self.0.lock().contains_key(&agent)
    }

    pub(super) fn any_model(&self) -> Option<String> {
        self.0.lock().values().next().map(|mirror| mirror.profile.spec.model.clone())
    }

    pub(super) fn behind_since(&self, agent: AgentId) -> Option<Timestamp> {
        self.0.lock().get(&agent)?.behind_since
    }

    pub(super) fn note_cell(&self, node: &Shared, agent: AgentId) {
        for id in [agent, keeper(node, agent)] {
            self.update(id, |mirror| {
                (mirror.is_workspace_due, mirror.last_active) = (true, Instant::now());
                mirror.behind_since.get_or_insert_with(clock::now);
            });
        }
    }

    /// The standby may hold files from an earlier time as standby.
    pub(super) fn note_stale(&self, agent: AgentId) {
        self.update(agent, |mirror| (mirror.is_workspace_due, mirror.copy) = (true, Arc::default()));
    }

    fn update<T>(&self, agent: AgentId, change: impl FnOnce(&mut Mirror) -> T) -> Option<T> {
        self.0.lock().get_mut(&agent).map(change)
    }
}

/// The agent whose copy holds this one's working folder: the topmost here that shares it.
fn keeper(node: &Shared, agent: AgentId) -> AgentId {
    let shared_with = |row: &Row| {
        node.directory.get(row.parent?).filter(|parent| (parent.node, &parent.cwd) == (row.node, &row.cwd))
    };
    std::iter::successors(node.directory.get(agent), shared_with).last().map_or(agent, |row| row.id)
}

/// Files that cannot be copied must not keep the records from counting, so the standby then gets none.
pub(super) async fn send_first(
    node: &Arc<Shared>,
    ward: &Ward,
    route: &Route,
    profile: &Arc<Profile>,
) -> Result<(), Refusal> {
    let lock = ward.mirrors.update(profile.spec.id, |mirror| mirror.copy.clone()).unwrap_or_default();
    let mut copy = lock.clone().lock_owned().await;
    copy.sent.clear();
    match send(node, route, profile, copy, true).await {
        Err(refusal) if !worktrees::is_lasting(&refusal) => Err(refusal),
        Err(refusal) => {
            tracing::warn!("the files of {} cannot be copied to its standby: {refusal}", profile.spec.name);
            ward.mirrors.note_cell(node, profile.spec.id);
            match lock.lock().await.sent.is_empty() {
                true => upload(route, profile, &mut Copy::default()).await,
                false => Ok(()),
            }
        }
        sent => sent,
    }
}

pub(super) async fn send_changes(
    node: &Arc<Shared>,
    ward: &Ward,
    route: &Route,
    rows: &[Row],
) -> Result<(), Refusal> {
    let now = Instant::now();
    let at_work: HashSet<AgentId> =
        rows.iter().filter(|row| row.status == Status::Running).map(|row| keeper(node, row.id)).collect();
    let due = |row: &Row| {
        let look = |mirror: &mut Mirror| {
            if now < mirror.rests_until {
                return None;
            }
            if row.kernel == KernelState::Live {
                mirror.last_active = now;
            } else if mirror.last_active + SCANS_KEPT_FOR < now && !mirror.is_workspace_due {
                mirror.copy = Arc::default();
            }
            let is_long = at_work.contains(&row.id) && mirror.workspace_copied + DURING_LONG_CELLS < now;
            let has_rested = mirror.workspace_copied + BETWEEN_COPIES < now;
            let with_workspace = has_rested && (std::mem::take(&mut mirror.is_workspace_due) || is_long);
            (with_workspace || now < mirror.last_active + SAVES_FOLLOW_FOR)
                .then(|| (mirror.profile.clone(), mirror.copy.clone(), with_workspace))
        };
        ward.mirrors.update(row.id, look).flatten()
    };
    let sends = rows.iter().filter_map(due).map(|(profile, copy, with_workspace)| async move {
        let (id, began, watch) = (profile.spec.id, clock::now(), Instant::now());
        let sent = send(node, route, &profile, copy.lock_owned().await, with_workspace).await;
        let has_caught_up = ward.mirrors.update(id, |mirror| {
            if let Err(refusal) = &sent {
                if worktrees::is_lasting(refusal) {
                    let rest = (watch.elapsed() * REST_PER_FAILURE).clamp(BETWEEN_COPIES, DURING_LONG_CELLS);
                    mirror.rests_until = Instant::now() + rest;
                }
                mirror.is_workspace_due |= with_workspace;
                mirror.behind_since.get_or_insert(began);
                return false;
            }
            if with_workspace {
                mirror.workspace_copied = Instant::now();
            }
            let still = if with_workspace { Some(began) } else { mirror.behind_since };
            let before =
                std::mem::replace(&mut mirror.behind_since, still.filter(|_| mirror.is_workspace_due));
            before != mirror.behind_since
        });
        if has_caught_up == Some(true) {
            // Its worker publishes the lag.
            drop(node.agent(id).act(|_| Ok(())));
        }
        match sent {
            // The lag shows it. Another standby would fare no better.
            Err(refusal) if worktrees::is_lasting(&refusal) => {
                tracing::debug!("the files of {} are not copied yet: {refusal}", profile.spec.name);
                Ok(())
            }
            sent => sent,
        }
    });
    let sends: Vec<_> = sends.collect();
    stream::iter(sends).buffer_unordered(AGENTS_AT_ONCE).collect::<Vec<_>>().await.into_iter().collect()
}

async fn send(
    node: &Arc<Shared>,
    route: &Route,
    profile: &Arc<Profile>,
    mut copy: OwnedMutexGuard<Copy>,
    with_workspace: bool,
) -> Result<(), Refusal> {
    let (id, session) = (profile.spec.id, PathBuf::from(&profile.session_dir));
    let with_workspace = with_workspace || copy.sent.is_empty();
    let (mut ignored, fence) = (HashSet::new(), sandbox::of(node, profile).await?);
    let mut left_out = None;
    if with_workspace {
        let began = clock::now();
        ignored = worktrees::prepare_for_copying(node, &session, fence.clone()).await?;
        let is_lodger = profile.spec.parent.as_ref().and_then(|parent| node.directory.get(parent.id));
        let is_lodger = is_lodger.is_some_and(|parent| parent.node == node.id && parent.cwd == profile.cwd);
        copy.worktree = match &profile.spec.workspace {
            Workspace::Folder(_) if is_lodger => None,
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
        let workspace = Path::new(luggage::SESSION).join("workspace");
        let skips = |name: &Path| match name.strip_prefix(&workspace) {
            Ok(inside) => {
                ignored.contains(inside)
                    || (inside.starts_with(".git") && inside.extension() == Some("lock".as_ref()))
            }
            Err(_) => is_transient(name),
        };
        let kept = (!with_workspace).then_some(workspace.as_path());
        copy.scan.refresh(luggage::CONTEXT.as_ref(), &context, None, &skips)?;
        copy.scan.refresh(luggage::SESSION.as_ref(), &session, kept, &skips).map(|()| copy)
    });
    upload(route, profile, &mut *scanned.await?.map_err(unreadable)?).await?;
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

async fn upload(route: &Route, profile: &Profile, copy: &mut Copy) -> Result<(), Refusal> {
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
