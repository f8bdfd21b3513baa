//! The new node's part of a move: it stores a copy, and wakes the agent only once the cluster confirms the move.

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::{
    sync::oneshot,
    time::{Instant, timeout_at},
};
use troupe_core::{Agent, failover::Group};
use troupe_protocol::{AgentId, Refusal, RefusalKind, agent::Workspace, peer::Handover};

use crate::{
    agents::Agents,
    cluster::Route,
    relocation::{
        failover::Standby,
        install::{self, Installer, unstorable},
    },
    storage::{journal::Fact, session::SessionDir, staging},
    support::{
        files::{self, Scratch, blocking},
        shutdown::Stopping,
        supervision::{ChildSpec, Context, Handler, Port},
    },
};

const CLEAR_OUT_WAIT: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub(crate) struct Arrivals {
    installer: Arc<Installer>,
    agents: Arc<Agents>,
    standby: Arc<Standby>,
    port: Port<Message>,
}

/// A copy that this node has promised to keep.
#[derive(Serialize, Deserialize)]
struct Stored {
    handover: Handover,
    folder: PathBuf,
}

enum Message {
    Promise(Box<Handover>, Scratch, oneshot::Sender<Result<(), Refusal>>),
    /// The cluster may have decided a move.
    Settle,
}

impl Arrivals {
    pub(crate) fn new(installer: Arc<Installer>, agents: Arc<Agents>, standby: Arc<Standby>) -> Self {
        Self { installer, agents, standby, port: Port::default() }
    }

    /// The actor that promises copies, and wakes or drops each as soon as the cluster has decided its move.
    pub(crate) fn spec(&self) -> ChildSpec {
        let (installer, agents) = (self.installer.clone(), self.agents.clone());
        ChildSpec::handler("arrivals", &self.port, move |mut context| {
            context.follow(installer.cluster.members.changes(), || Message::Settle);
            context.set_alarm(Instant::now(), Message::Settle);
            Promises { context, installer: installer.clone(), agents: agents.clone() }
        })
    }

    /// Unpacks the copy that the old node has sent. That node may delete its own once this returns.
    pub(crate) async fn take(&self, route: &Route, handover: Handover) -> Result<(), Refusal> {
        let (Installer { journal, cluster, worktrees, .. }, agent) = (&*self.installer, handover.agent);
        // The agent may have left this node a moment ago, and still have records here.
        let (deadline, mut changes) = (Instant::now() + CLEAR_OUT_WAIT, cluster.directory.changes());
        while journal.is_resident(agent).await? {
            if Instant::now() > deadline {
                return Err(RefusalKind::Failed.because(format!(
                    "node {} still holds an earlier copy of it. Try again.",
                    cluster.name
                )));
            }
            let _ = timeout_at(deadline, changes.changed()).await;
        }
        let copy = Group { owner: route.peer(), root: handover.copy_id() };
        let unpacked = self.unpack(copy, agent).await;
        self.standby.store.drop_group(copy).await?;
        let (folder, state) = unpacked?;
        worktrees.fetch_checkpoints(route, &state).await?;
        if let Some(spec) = &handover.worktree {
            worktrees.ensure_checkout(spec, &SessionDir::new(folder.0.join(staging::SESSION))).await?;
        }
        let (folder, ()) = folder.fill(files::make_durable).await.map_err(unstorable)?;
        self.port
            .ask_once(|reply| Message::Promise(Box::new(handover), folder, reply))
            .await
            .ok_or(Stopping)?
    }

    async fn unpack(&self, copy: Group, agent: AgentId) -> Result<(Scratch, Agent), Refusal> {
        let folder = self.installer.staging(agent);
        let (manifest, _) = self.standby.store.read(move |copies| copies.of(copy, agent)?.files()).await?;
        let damaged_records = self.standby.stage_records(copy, agent, folder.0.clone()).await?;
        let (folder, damaged_files) = self.standby.stage_files(copy, agent, manifest, folder).await?;
        let state = install::replay(agent, &folder.0).await?;
        match state.is_sealed() && damaged_records == 0 && damaged_files.is_empty() {
            true => Ok((folder, state)),
            false => Err(unstorable(io::Error::other("its copy there is damaged"))),
        }
    }

    /// Removes what a crash left of moves. Others may be arriving, so it spares this run's folders and promised ones.
    pub(crate) async fn sweep(&self) {
        let Installer { journal, settings, .. } = &*self.installer;
        let Ok(promised) = journal.all::<Stored>(Fact::Arrival).await else { return };
        let (session_root, prefix) = (settings.session_root(), self.installer.staging_prefix());
        let in_use = self.installer.current_staging_prefix();
        blocking(move || {
            let is_staging = |path: &PathBuf| {
                path.file_name()
                    .map(|name| name.to_string_lossy())
                    .is_some_and(|name| name.starts_with(&prefix) && !name.starts_with(&in_use))
            };
            let unpromised = files::entries(&session_root)
                .filter(is_staging)
                .filter(|path| promised.iter().all(|kept| kept.folder != *path));
            unpromised.for_each(|path| files::discard(&path));
        })
        .await;
    }
}

struct Promises {
    context: Context<Message>,
    installer: Arc<Installer>,
    agents: Arc<Agents>,
}

impl Handler for Promises {
    type Message = Message;

    async fn handle(&mut self, message: Message) {
        if let Message::Promise(handover, folder, reply) = message {
            let _ = reply.send(self.promise(*handover, folder).await);
        }
        if let Err(refusal) = self.settle_all().await {
            tracing::warn!("cannot finish a move: {refusal}");
            self.context.set_alarm(Instant::now() + RETRY_AFTER, Message::Settle);
        }
    }
}

impl Promises {
    async fn promise(&mut self, handover: Handover, mut folder: Scratch) -> Result<(), Refusal> {
        let (Installer { journal, cluster, .. }, key) = (&*self.installer, handover.agent.to_string());
        if cluster.members.owner(handover.agent).is_some_and(|owner| owner.epoch >= handover.epoch) {
            return Ok(());
        }
        let earlier: Option<Stored> = journal.get(Fact::Arrival, key.clone()).await?;
        if earlier.as_ref().is_some_and(|earlier| earlier.handover.epoch > handover.epoch) {
            return Err(RefusalKind::Failed.because("a later move has overtaken this one"));
        }
        // A commit that reports failure may still have been written, so keep the folder from here on.
        let stored = Stored { handover, folder: std::mem::take(&mut folder.0) };
        journal.set(Fact::Arrival, key, Some(&stored)).await?;
        drop(earlier.map(|earlier| Scratch(earlier.folder)));
        Ok(())
    }

    async fn settle_all(&mut self) -> Result<(), Refusal> {
        let Installer { journal, cluster, .. } = &*self.installer;
        let mut result = Ok(());
        for stored in journal.all::<Stored>(Fact::Arrival).await? {
            let Handover { agent, epoch, .. } = stored.handover;
            let Some(owner) = cluster.members.owner(agent).filter(|owner| owner.epoch >= epoch) else {
                continue;
            };
            let settled = if (owner.node, owner.epoch) == (cluster.id, epoch) {
                self.move_in(&stored).await
            } else {
                journal.set::<Stored>(Fact::Arrival, agent.to_string(), None).await.map_err(Refusal::from)
            };
            match settled {
                Ok(()) => files::remove(stored.folder).await,
                Err(refusal) => result = Err(refusal),
            }
        }
        result
    }

    /// Safe to run again at any point: the last commit both takes the records and forgets the copy.
    async fn move_in(&self, Stored { handover, folder }: &Stored) -> Result<(), Refusal> {
        let (id, agent) = (handover.agent, install::replay(handover.agent, folder).await?);
        let (node, workspace) =
            (self.installer.cluster.id, handover.worktree.clone().map(Workspace::Worktree));
        self.installer.install(agent, handover.epoch, folder, |step| step.arrive(node, workspace)).await?;
        self.agents.wake(id);
        Ok(())
    }
}
