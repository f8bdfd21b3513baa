//! A replication group alone, on paused time. The test plays the cluster and does the group's tasks.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep, timeout},
};
use troupe_core::failover::StandbyAssignment;
use troupe_protocol::{AgentId, NodeId, Timestamp};

use super::{file_syncs::Sending, group_handle::*, *};
use crate::{
    cluster::{PeerError, directory::Directory, lease::Lease},
    support::{fixtures, supervision::SupervisorRef},
};

const ROOT: AgentId = AgentId(1);
const FIRST: NodeId = NodeId(8);
const SECOND: NodeId = NodeId(9);

#[derive(Debug, PartialEq)]
enum Asked {
    Task(Task),
    Files { with_workspace: bool },
}

type Outcome = Result<Done, PeerError>;

struct World {
    view: Mutex<View>,
    asked: mpsc::UnboundedSender<(Asked, oneshot::Sender<Outcome>)>,
}

impl World {
    fn ask(&self, asked: Asked) -> BoxFuture<'static, Outcome> {
        let (reply, outcome) = oneshot::channel();
        self.asked.send((asked, reply)).unwrap();
        Box::pin(async { outcome.await.unwrap() })
    }
}

impl GroupWork for World {
    fn view(&self, _: AgentId) -> View {
        self.view.lock().clone()
    }

    fn run(self: Arc<Self>, _: Arc<GroupHandle>, task: Task) -> BoxFuture<'static, Outcome> {
        self.ask(Asked::Task(task))
    }

    fn send_files(self: Arc<Self>, _: NodeId, sending: Sending) -> BoxFuture<'static, Result<(), PeerError>> {
        Box::pin(
            async move { self.ask(Asked::Files { with_workspace: sending.with_workspace }).await.map(drop) },
        )
    }

    fn publish_lag(&self, _: AgentId) {}

    fn forget(&self, _: AgentId) -> bool {
        false
    }
}

struct Rig {
    world: Arc<World>,
    group: Arc<GroupHandle>,
    top: SupervisorRef,
    asked: mpsc::UnboundedReceiver<(Asked, oneshot::Sender<Outcome>)>,
}

fn assignment(standby: NodeId) -> StandbyAssignment {
    StandbyAssignment { standby, generation: 1, taken: false, moved_in: false }
}

impl Rig {
    /// With a worker, and no lease yet.
    async fn new() -> Self {
        let (tell, asked) = mpsc::unbounded_channel();
        let view = View { residents: HashSet::from([ROOT]), ..View::default() };
        let (world, group) = (
            Arc::new(World { view: Mutex::new(view), asked: tell }),
            Arc::new(GroupHandle::new(ROOT, &Lease::new())),
        );
        group.join(&fixtures::profile(ROOT.0, None));
        Self { top: group::spec(group.clone(), world.clone()).start_alone().await, world, group, asked }
    }

    async fn with_standby() -> Self {
        let mut rig = Self::new().await;
        rig.change(|view| view.holds_lease = true);
        rig.serve(Task::Select { except: None }, Ok(Done::Selected(FIRST))).await;
        rig.appoint(FIRST).await;
        rig
    }

    fn change(&self, change: impl FnOnce(&mut View)) {
        change(&mut self.world.view.lock());
        self.group.port.cast(Message::Look);
    }

    fn standby(&self) -> Option<NodeId> {
        self.group.standby.borrow().clone().ok()
    }

    async fn expect(&mut self, expected: Asked) -> oneshot::Sender<Outcome> {
        let (asked, reply) = timeout(Duration::from_secs(3600), self.asked.recv()).await.unwrap().unwrap();
        assert_eq!(asked, expected);
        reply
    }

    async fn serve(&mut self, task: Task, outcome: Outcome) {
        assert!(self.expect(Asked::Task(task)).await.send(outcome).is_ok());
    }

    async fn is_quiet(&mut self) -> bool {
        timeout(Duration::from_secs(3600), self.asked.recv()).await.is_err()
    }

    async fn appoint(&mut self, standby: NodeId) {
        let reply = self.expect(Asked::Task(Task::Appoint(standby))).await;
        assert_eq!(self.standby(), None, "no worker may act while the cluster decides");
        self.change(|view| {
            (view.assignment, view.standby_started) = (Some(assignment(standby)), Some(Timestamp(1)))
        });
        assert!(reply.send(Ok(Done::Appointed(standby))).is_ok());
        self.serve(Task::CopyAll(standby), Ok(Done::Holds([ROOT].into()))).await;
        self.serve(Task::Reconsider(standby), Ok(Done::ReachesModel)).await;
        assert_eq!(self.standby(), Some(standby));
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_does_nothing_without_the_lease_or_once_its_standby_is_whole() {
    assert!(Rig::new().await.is_quiet().await);
    assert!(Rig::with_standby().await.is_quiet().await);
}

#[tokio::test(start_paused = true)]
async fn a_standby_that_is_back_within_the_grace_stays_and_one_that_restarted_gets_everything_again() {
    let mut rig = Rig::with_standby().await;
    rig.change(|view| view.standby_started = None);
    sleep(Duration::from_secs(1)).await;
    rig.change(|view| view.standby_started = Some(Timestamp(1)));
    assert!(rig.is_quiet().await);
    rig.change(|view| view.standby_started = Some(Timestamp(2)));
    rig.expect(Asked::Task(Task::CopyAll(FIRST))).await;
}

#[tokio::test(start_paused = true)]
async fn a_lost_standby_is_replaced_and_a_candidate_that_fails_sits_out_a_round() {
    let mut rig = Rig::with_standby().await;
    assert!(rig.is_quiet().await);
    let lost = Instant::now();
    rig.change(|view| view.standby_started = None);
    rig.serve(Task::Select { except: Some(FIRST) }, Ok(Done::Selected(SECOND))).await;
    assert_eq!(lost.elapsed(), Duration::from_secs(2));

    // The proposal may still be applied, so the old standby is not valid again when it returns.
    rig.change(|view| view.standby_started = Some(Timestamp(1)));
    rig.serve(Task::Appoint(SECOND), Err(PeerError::unreachable("no quorum"))).await;
    rig.serve(Task::Select { except: Some(SECOND) }, Ok(Done::Selected(FIRST))).await;
    assert_eq!(*rig.group.standby.borrow(), Err(NoStandby(Some("no quorum".into()))));
    rig.appoint(FIRST).await;
}

#[tokio::test(start_paused = true)]
async fn a_cell_shows_as_lag_until_its_files_arrive_and_a_save_sends_no_workspace() {
    let mut rig = Rig::with_standby().await;
    let is_behind = |rig: &Rig| rig.group.behind_since.borrow().contains_key(&ROOT);
    for _ in 0..3 {
        rig.group.note_cell(&Directory::default(), ROOT).await;
        assert!(is_behind(&rig));
    }
    for outcome in [Err(PeerError::unreachable("reset")), Ok(Done::Nothing)] {
        let reply = rig.expect(Asked::Files { with_workspace: true }).await;
        if outcome.is_ok() {
            sleep(Duration::from_secs(8)).await;
            assert!(rig.asked.is_empty(), "a slow upload is no reason to replace the standby");
        }
        assert!(is_behind(&rig) && reply.send(outcome).is_ok());
    }
    assert!(rig.is_quiet().await && !is_behind(&rig));
    rig.group.port.cast(Message::Saved(ROOT));
    rig.expect(Asked::Files { with_workspace: false }).await;
}

#[tokio::test(start_paused = true)]
async fn a_group_that_crashed_or_was_taken_over_holds_its_workers_back() {
    let mut rig = Rig::with_standby().await;
    rig.top.get_children()[0].kill_and_wait(None).await.unwrap();
    rig.serve(Task::Select { except: None }, Ok(Done::Selected(FIRST))).await;
    rig.appoint(FIRST).await;

    let taken = StandbyAssignment { taken: true, ..assignment(FIRST) };
    rig.change(|view| view.assignment = Some(taken));
    rig.serve(Task::StepDown(taken), Ok(Done::Nothing)).await;
    assert_eq!(rig.standby(), None);
}
