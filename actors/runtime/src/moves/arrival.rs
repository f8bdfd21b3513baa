//! The new node's part of a move: it stores a copy, and wakes it only once the cluster says that it may.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, Notify};
use troupe_core::{Agent, Context, Event, Step, moved_folder};
use troupe_protocol::{
    AgentId, Refusal, RefusalKind, Timestamp,
    agent::{ContextFormat, Workspace},
    peer::{Handover, PeerReply, PeerRequest},
};

use super::move_archive;
use crate::{
    agents, clock,
    cluster::Route,
    contexts,
    files::{self, Scratch, blocking},
    journal::{Fact, Record},
    node::Shared,
    settings, transfer, worktrees,
};

const CLEAR_OUT_WAIT: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Arrivals {
    /// Held while a copy is promised, woken or dropped.
    turn: Mutex<()>,
    stored: Notify,
}

/// A copy that this node has promised to keep.
#[derive(Serialize, Deserialize)]
struct Stored {
    handover: Handover,
    /// Beside the session folders, so that moving in is a rename.
    folder: PathBuf,
}

pub(crate) async fn take(
    node: &Arc<Shared>,
    route: &Route,
    handover: Handover,
) -> Result<PeerReply, Refusal> {
    let Handover { agent, epoch, .. } = handover;
    let session_root = node.session_root();
    // It may have left a moment ago.
    let deadline = tokio::time::Instant::now() + CLEAR_OUT_WAIT;
    while node.journal.residents().await?.iter().any(|&(resident, _)| resident == agent) {
        if tokio::time::Instant::now() > deadline {
            return Err(RefusalKind::Failed
                .because(format!("node {} still holds an earlier copy of it. Try again.", node.name)));
        }
        tokio::time::sleep(RETRY_AFTER / 10).await;
    }

    let attempt = format!("{agent}-{epoch}-{:x}", clock::random_id());
    let archive = Scratch(node.home.moves_dir().join(format!("{attempt}.in")));
    transfer::download(
        route,
        &PeerRequest::MoveArchive { agent, epoch },
        &archive.0,
        2 * move_archive::BYTES,
    )
    .await?;
    let folder = Scratch(session_root.join(format!("{}-{attempt}", staging_prefix(node))));
    let unpack = folder
        .fill(move |into| move_archive::unpack(&archive.0, into).and_then(|()| move_archive::records(into)));
    let (mut folder, history) = unpack.await.map_err(unstorable)?;
    if let Some(profile) = blocking(move || replay(agent, &history).profile().cloned()).await {
        crate::skills::fetch_ahead(node, route, &profile.spec).await?;
    }
    if let Some(spec) = &handover.worktree {
        worktrees::fetch(node, route, spec).await?;
        worktrees::ensure_checkout(node, spec, &folder.0.join(move_archive::SESSION)).await?;
    }
    // The old node deletes its copy once this one is promised.
    let whole = folder.0.clone();
    blocking(move || files::make_durable(&whole)).await.map_err(unstorable)?;

    let _turn = node.arrivals.turn.lock().await;
    if node.cluster.members.owner(agent).is_some_and(|owner| owner.epoch >= epoch) {
        return Ok(PeerReply::Done);
    }
    let earlier: Option<Stored> = node.journal.get(Fact::Arrival, agent.to_string()).await?;
    if earlier.as_ref().is_some_and(|earlier| earlier.handover.epoch > epoch) {
        return Err(RefusalKind::Failed.because("a later move has overtaken this one"));
    }
    // From here on the copy may be promised, even if this request is abandoned.
    let stored = Stored { handover, folder: std::mem::take(&mut folder.0) };
    node.journal.set(Fact::Arrival, agent.to_string(), Some(&stored)).await?;
    node.arrivals.stored.notify_one();
    drop(earlier.map(|earlier| Scratch(earlier.folder)));
    Ok(PeerReply::Done)
}

/// Removes what a crash left of moves. It runs before any actor, so none of it is in use.
pub(crate) async fn sweep(node: &Shared) {
    let Ok(promised) = node.journal.all::<Stored>(Fact::Arrival).await else { return };
    let (archives, session_root) = (node.home.moves_dir(), node.session_root());
    let prefix = staging_prefix(node);
    blocking(move || {
        files::discard(&archives);
        let entries = fs::read_dir(session_root).into_iter().flatten().flatten();
        let copies = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(&prefix));
        let unpromised =
            copies.map(|entry| entry.path()).filter(|path| promised.iter().all(|kept| kept.folder != *path));
        unpromised.for_each(|path| files::discard(&path));
    })
    .await;
}

pub(crate) fn staging_prefix(node: &Shared) -> String {
    format!(".arriving-at-{}", node.id)
}

/// Wakes or drops each stored copy as soon as the cluster has decided its move.
pub(crate) async fn run(node: Arc<Shared>) {
    let mut changes = node.cluster.members.changes();
    loop {
        let settled =
            settle_all(&node).await.inspect_err(|refusal| tracing::warn!("cannot finish a move: {refusal}"));
        tokio::select! {
            _ = changes.changed() => {}
            () = node.arrivals.stored.notified() => {}
            () = tokio::time::sleep(RETRY_AFTER), if settled.is_err() => {}
        }
    }
}

async fn settle_all(node: &Arc<Shared>) -> Result<(), Refusal> {
    let _turn = node.arrivals.turn.lock().await;
    let mut result = Ok(());
    for stored in node.journal.all::<Stored>(Fact::Arrival).await? {
        let Handover { agent, epoch, .. } = stored.handover;
        let Some(owner) = node.cluster.members.owner(agent).filter(|owner| owner.epoch >= epoch) else {
            continue;
        };
        let settled = if (owner.node, owner.epoch) == (node.id, epoch) {
            move_in(node, &stored).await
        } else {
            node.journal.set::<Stored>(Fact::Arrival, agent.to_string(), None).await.map_err(Refusal::from)
        };
        match settled {
            Ok(()) => blocking(move || files::discard(&stored.folder)).await,
            Err(refusal) => result = Err(refusal),
        }
    }
    result
}

/// Safe to run again at any point: the last commit both takes the records and forgets the copy.
async fn move_in(node: &Arc<Shared>, Stored { handover, folder }: &Stored) -> Result<(), Refusal> {
    let source = folder.clone();
    let history = blocking(move || move_archive::records(&source)).await.map_err(unstorable)?;
    let workspace = handover.worktree.clone().map(Workspace::Worktree);
    install(node, handover.agent, handover.epoch, folder, history, |step| step.arrive(node.id, workspace))
        .await?;
    agents::wake(node, handover.agent);
    Ok(())
}

/// Makes an agent this node's, from its records and its unpacked move archive. `arrive` is its first step here.
pub(crate) async fn install(
    node: &Arc<Shared>,
    id: AgentId,
    epoch: u64,
    folder: &Path,
    history: Vec<(Timestamp, Event)>,
    arrive: impl FnOnce(Step<'_>) -> Vec<Event>,
) -> Result<(), Refusal> {
    let context_file = folder.join(move_archive::CONTEXT);
    if context_file.is_file() {
        // The bytes are copied as they are, and the records say what they hold.
        contexts::copy(&node.home, context_file, id, ContextFormat::Pickle).await?;
    }
    let session_root = folder.parent().unwrap_or(folder).to_owned();
    let (source, session) = (folder.to_owned(), session_root.join(moved_folder(id, epoch)));
    blocking(move || place_session(&source, &session)).await.map_err(unstorable)?;

    let (mut agent, now) = (replay(id, &history), clock::now());
    let limits = settings::limits(&node.settings.current().config, None);
    let session_root = session_root.to_string_lossy();
    let step = agent.step(Context {
        now,
        today: clock::date(now),
        node_name: &node.name,
        system: crate::system::description(),
        is_shutting_down: false,
        session_root: &session_root,
        kernel_live: false,
        mcp_servers: &[],
        limits,
    });
    let arrival = arrive(step).into_iter().map(|event| (now, event));
    let records =
        (1..).zip(history.into_iter().chain(arrival)).map(|(seq, (at, event))| Record::new(seq, at, &event));
    let records = records.collect();
    if let Some(profile) = agent.profile() {
        worktrees::claim(node, &profile.spec).await;
    }
    Ok(node.journal.import(&agent, records).await?)
}

pub(crate) fn replay(id: AgentId, history: &[(Timestamp, Event)]) -> Agent {
    let mut agent = Agent::new(id);
    history.iter().for_each(|(at, event)| agent.apply(event, *at));
    agent
}

fn place_session(folder: &Path, session: &Path) -> io::Result<()> {
    let arrived = folder.join(move_archive::SESSION);
    if fs::symlink_metadata(&arrived).is_ok() {
        files::move_durably(&arrived, session)?;
    }
    Ok(())
}

pub(crate) fn unstorable(error: io::Error) -> Refusal {
    RefusalKind::Failed
        .because(format!("the other node cannot store it: {error}. Check that its disk has room."))
}
