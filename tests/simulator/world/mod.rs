//! A cluster on a virtual clock. It drives `core` as the runtime does, and one seed decides everything.

mod checker;
mod final_checks;
mod kernel;
mod network;
mod plan;
mod worker;
mod workload;

use std::collections::BTreeMap;

use fastrand::Rng;
use troupe_core::Attempt;
use troupe_protocol::{
    AgentId, NodeId, Timestamp,
    mail::{Ack, Parcel},
};

pub(crate) use self::plan::{Crash, CrashTarget, Faults, Plan};
use self::{
    checker::Checker,
    worker::{Job, SimAgent},
    workload::Command,
};
use crate::fixtures::START;

const NODES: [NodeId; 3] = [NodeId(1), NodeId(2), NodeId(3)];
/// Users give their commands in this time, and faults go on for four times as long.
const BUSY_MILLIS: u64 = 1_500;
/// A run that gets this far is stuck in a loop.
const MOST_HAPPENINGS: u64 = 200_000;

pub(crate) struct World {
    plan: Plan,
    rng: Rng,
    now: Timestamp,
    agenda: BTreeMap<(Timestamp, u64), SimEvent>,
    sim_agents: BTreeMap<AgentId, SimAgent>,
    down_until: BTreeMap<NodeId, Timestamp>,
    stalled_until: BTreeMap<(AgentId, AgentId), Timestamp>,
    checker: Checker,
    serial: u64,
    boundaries: u64,
}

enum SimEvent {
    Work(AgentId),
    /// Wakes a worker for its deadline or a flush, unless it has crashed since.
    Alarm {
        agent: AgentId,
        worker: u64,
    },
    Summary {
        agent: AgentId,
        request: u64,
        attempt: Attempt,
    },
    Reply {
        agent: AgentId,
        request: u64,
        attempt: Attempt,
    },
    Kernel {
        agent: AgentId,
        timer: u64,
    },
    Carry {
        parcel: Parcel,
        oneshot_task: u64,
    },
    Parcel(Parcel),
    Ack {
        from: AgentId,
        to: AgentId,
        ack: Ack,
    },
    User,
    /// The user wants the letter with this text back.
    Regret(String),
    Command(NodeId, Command),
}

impl World {
    /// Runs until nothing more happens, and panics if a check fails. Returns the number of commit boundaries.
    pub(crate) fn run(plan: Plan) -> u64 {
        let mut world = Self {
            plan,
            rng: Rng::with_seed(plan.seed),
            now: START,
            agenda: BTreeMap::new(),
            sim_agents: NODES
                .map(|node| (node.user_outbox(), SimAgent::new(node.user_outbox(), node)))
                .into(),
            down_until: NODES.map(|node| (node, START)).into(),
            stalled_until: BTreeMap::new(),
            checker: Checker::new(plan.limits),
            serial: 0x10,
            boundaries: 0,
        };
        world.start_root();
        for _ in 0..plan.commands {
            world.within(BUSY_MILLIS, SimEvent::User);
        }
        while let Some(((at, _), sim_event)) = world.agenda.pop_first() {
            assert!(world.serial < MOST_HAPPENINGS, "the cluster never comes to rest");
            world.now = at;
            world.happen(sim_event);
        }
        world.check_final_state();
        world.boundaries
    }

    fn happen(&mut self, sim_event: SimEvent) {
        match sim_event {
            SimEvent::Work(agent) => self.work(agent),
            SimEvent::Alarm { agent, worker } => self.ring(agent, worker),
            SimEvent::Reply { agent, request, attempt } => self.reply(agent, request, attempt),
            SimEvent::Summary { agent, request, attempt } => self.summarize(agent, request, attempt),
            SimEvent::Kernel { agent, timer } => self.run_kernel(agent, timer),
            SimEvent::Carry { parcel, oneshot_task } => self.carry(parcel, oneshot_task),
            SimEvent::Parcel(parcel) => self.arrive(parcel),
            SimEvent::Ack { from, to, ack } => self.return_ack(from, to, ack),
            SimEvent::User => self.act_as_user(),
            SimEvent::Regret(text) => self.withdraw(&text),
            SimEvent::Command(node, command) => self.submit(node.user_outbox(), Job::Command(command)),
        }
    }

    fn at(&mut self, at: Timestamp, sim_event: SimEvent) {
        let serial = self.next_serial();
        self.agenda.insert((at.max(self.now), serial), sim_event);
    }

    fn within(&mut self, millis: u64, sim_event: SimEvent) {
        let at = self.now.plus_millis(self.rng.u64(1..=millis));
        self.at(at, sim_event);
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn sim_agent(&mut self, id: AgentId) -> &mut SimAgent {
        self.sim_agents.get_mut(&id).unwrap()
    }

    fn is_down(&self, node: NodeId) -> bool {
        self.now < self.down_until[&node]
    }

    fn chance(&mut self, per_mille: u32) -> bool {
        self.rng.u32(..1000) < per_mille
    }

    fn fault(&mut self, per_mille: u32) -> bool {
        self.now.millis_since(START) < 4 * BUSY_MILLIS && self.chance(per_mille)
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let (plan, millis) = (self.plan, self.now.millis_since(START));
            eprintln!("TROUPE_SEED={} failed at {millis} ms, with {plan:?}", plan.seed);
        }
    }
}
