//! What a replication group's actor shows to others, and what it asks of them.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, atomic::AtomicBool},
};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use troupe_core::{Profile, failover::StandbyAssignment};
use troupe_protocol::{AgentId, NodeId, Timestamp};

use super::{
    file_syncs::{Sending, UploadState},
    upload,
};
use crate::{
    cluster::{
        PeerError,
        directory::Directory,
        lease::{Lease, LeaseNeed},
    },
    support::supervision::Port,
};

/// There is no valid standby for now. Holds the cause of the last failure to find one, if any.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct NoStandby(pub(super) Option<String>);

/// What workers see of their group. It outlives a crash of the actor, which alone writes the two watches.
pub(crate) struct GroupHandle {
    pub(super) root: AgentId,
    pub(super) port: Port<Message>,
    pub(super) standby: watch::Sender<Result<NodeId, NoStandby>>,
    pub(super) behind_since: watch::Sender<HashMap<AgentId, Timestamp>>,
    /// One for each worker.
    pub(super) workers: Mutex<Vec<Arc<Profile>>>,
    pub(super) has_had_actor: AtomicBool,
    _lease: LeaseNeed,
}

impl GroupHandle {
    pub(super) fn new(root: AgentId, lease: &Lease) -> Self {
        let (port, behind_since, workers, has_had_actor) = Default::default();
        Self {
            root,
            port,
            standby: watch::Sender::new(Err(NoStandby(None))),
            behind_since,
            workers,
            has_had_actor,
            _lease: lease.need(root),
        }
    }

    pub(super) fn join(&self, profile: &Arc<Profile>) {
        self.workers.lock().push(profile.clone());
        self.port.cast(Message::Look);
    }

    pub(super) fn leave(&self, agent: AgentId) {
        let mut workers = self.workers.lock();
        workers.iter().position(|profile| profile.spec.id == agent).map(|place| workers.remove(place));
        self.port.cast(Message::Look);
    }

    /// Returns once `behind_since` is set, so that no row claims that the standby has the cell's changes.
    pub(super) async fn note_cell(&self, directory: &Directory, agent: AgentId) {
        let agents = [agent, upload::folder_holder(directory, agent)];
        self.port.ask(|reply| Message::CellEnded(agents, reply)).await;
    }

    pub(super) async fn upload_of(&self, profile: &Arc<Profile>) -> UploadState {
        self.port.ask(|reply| Message::UploadOf(profile.clone(), reply)).await
    }
}

/// What a group's actor needs from the rest of the node.
pub(super) trait GroupWork: Send + Sync + 'static {
    fn view(&self, root: AgentId) -> View;
    fn run(
        self: Arc<Self>,
        group: Arc<GroupHandle>,
        task: Task,
    ) -> BoxFuture<'static, Result<Done, PeerError>>;
    fn send_files(
        self: Arc<Self>,
        standby: NodeId,
        sending: Sending,
    ) -> BoxFuture<'static, Result<(), PeerError>>;
    /// Has the agent's row show its new lag.
    fn publish_lag(&self, agent: AgentId);
    /// Forgets the group, unless a worker has joined it. Returns whether it has.
    fn forget(&self, root: AgentId) -> bool;
}

#[derive(Clone, Default)]
pub(super) struct View {
    pub(super) holds_lease: bool,
    pub(super) assignment: Option<StandbyAssignment>,
    /// The assigned standby's start time. None while it is down.
    pub(super) standby_started: Option<Timestamp>,
    pub(super) is_standby_draining: bool,
    /// The family's agents that the directory shows here.
    pub(super) residents: HashSet<AgentId>,
    /// The agents whose copy holds a folder in which a turn is running.
    pub(super) at_work: HashSet<AgentId>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Task {
    Select {
        except: Option<NodeId>,
    },
    /// Looks for a standby that can reach the model, if this one cannot.
    Reconsider(NodeId),
    /// Copies everything to this node, and then has the cluster record it as the standby.
    Appoint(NodeId),
    CopyAll(NodeId),
    /// Has the standby drop its copies of agents that are gone.
    Prune(NodeId),
    /// Gives up the agents that the standby has taken over.
    StepDown(StandbyAssignment),
    /// Ends the assignment, since no agent is left here.
    Release(StandbyAssignment),
}

pub(super) enum Done {
    Selected(NodeId),
    Appointed(NodeId),
    /// The agents that the standby holds.
    Holds(HashSet<AgentId>),
    ReachesModel,
    /// Nothing to do until the next change.
    Nothing,
}

pub(super) enum Message {
    /// The cluster, the lease or the group's workers have changed, or the alarm has fired.
    Look,
    Finished(Task, Result<Done, PeerError>),
    /// The outcome of sending a worker's last records to the standby.
    Appended {
        is_ok: bool,
    },
    CellEnded([AgentId; 2], oneshot::Sender<()>),
    Saved(AgentId),
    Copied(Arc<Profile>),
    UploadOf(Arc<Profile>, oneshot::Sender<UploadState>),
    Uploaded(Sending, Result<(), PeerError>),
}
