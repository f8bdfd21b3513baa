//! The session worker: take a batch of jobs, decide, commit, act. It may die between any two of those.

use std::{collections::BTreeMap, mem};

use troupe_core::{Agent, Effect, Input};
use troupe_protocol::{
    AgentId, NodeId, Timestamp,
    mail::Parcel,
    workspace::{Capture, Location, ObjectId},
};

use super::{
    CrashTarget, SimEvent, World,
    kernel::Kernel,
    workload::{Call, Command},
};
use crate::fixtures::{Record, context, replay, through_json};

const FLUSH_MILLIS: u64 = 200;

/// An agent or a user outbox, with all that its node keeps for it.
pub(super) struct SimAgent {
    pub(super) node: NodeId,
    pub(super) agent: Agent,
    pub(super) journal: Vec<Record>,
    /// Only a tombstone is left.
    pub(super) purged: bool,
    pub(super) kernel: Kernel,
    pub(super) worker: Worker,
    jobs: Vec<Job>,
    poked: bool,
}

/// What a worker's crash loses.
#[derive(Default)]
pub(super) struct Worker {
    /// None until the worker has been given [`Input::Recovered`].
    serial: Option<u64>,
    unsaved: Vec<Record>,
    flush_at: Option<Timestamp>,
    alarm: Option<Timestamp>,
    pub(super) request: Option<u64>,
    capture: Option<u64>,
    pub(super) oneshot_tasks: BTreeMap<AgentId, u64>,
}

pub(super) enum Job {
    Input(Input),
    Deliver(Parcel),
    Call(Call),
    Command(Command),
}

impl SimAgent {
    pub(super) fn new(id: AgentId, node: NodeId) -> Self {
        Self {
            node,
            agent: Agent::new(id),
            journal: Vec::new(),
            purged: false,
            kernel: Kernel::default(),
            worker: Worker::default(),
            jobs: Vec::new(),
            poked: false,
        }
    }
}

impl World {
    pub(super) fn submit(&mut self, id: AgentId, job: Job) {
        self.sim_agent(id).jobs.push(job);
        self.poke(id);
    }

    /// The delay lets jobs gather into one step.
    pub(super) fn poke(&mut self, id: AgentId) {
        if !mem::replace(&mut self.sim_agent(id).poked, true) {
            let delay = if self.chance(150) { 60 } else { 4 };
            self.within(delay, SimEvent::Work(id));
        }
    }

    pub(super) fn ring(&mut self, id: AgentId, serial: u64) {
        let worker = &mut self.sim_agent(id).worker;
        if worker.serial == Some(serial) {
            worker.alarm = None;
            self.poke(id);
        }
    }

    pub(super) fn work(&mut self, id: AgentId) {
        let node = self.sim_agent(id).node;
        if self.is_down(node) {
            return self.at(self.down_until[&node], SimEvent::Work(id));
        }
        self.sim_agent(id).poked = false;
        if self.sim_agent(id).purged {
            return;
        }
        if let Err(target) = self.step(id) {
            self.crash(id, target);
        }
    }

    fn step(&mut self, id: AgentId) -> Result<(), CrashTarget> {
        let (effects, delivered, can_wait) = self.decide(id);
        let now = self.now;
        let worker = &mut self.sim_agent(id).worker;
        if can_wait && worker.flush_at.is_none_or(|at| now < at) {
            if !worker.unsaved.is_empty() {
                worker.flush_at.get_or_insert(now.plus_millis(FLUSH_MILLIS));
            }
        } else {
            self.boundary()?;
            self.commit(id);
        }
        for effect in effects {
            self.boundary()?;
            self.carry_out(id, effect);
        }
        self.boundary()?;
        self.checker.check_receipts(&self.sim_agents[&id].agent);
        self.send_mail(id);
        for parcel in delivered {
            self.boundary()?;
            let ack = self.sim_agent(id).agent.ack(&parcel);
            self.send_ack(&parcel, ack);
        }
        self.capture(id);
        self.rest(id);
        Ok(())
    }

    fn decide(&mut self, id: AgentId) -> (Vec<Effect>, Vec<Parcel>, bool) {
        let (now, limits, serial) = (self.now, self.plan.limits, self.next_serial());
        let sim_agent = self.sim_agent(id);
        let mut jobs = mem::take(&mut sim_agent.jobs);
        if sim_agent.worker.serial.is_none() {
            sim_agent.worker.serial = Some(serial);
            jobs.insert(0, Job::Input(sim_agent.kernel.report()));
        }
        if sim_agent.agent.deadline().is_some_and(|deadline| deadline <= now) {
            jobs.push(Job::Input(Input::Tick));
        }

        let mut step = sim_agent.agent.step(context(now, sim_agent.kernel.is_live(), limits));
        let mut delivered = Vec::new();
        for job in jobs {
            match job {
                Job::Input(input) => {
                    if let Input::Acked { to, .. } = &input {
                        sim_agent.worker.oneshot_tasks.remove(to);
                    }
                    step.input(input);
                }
                Job::Deliver(parcel) => delivered.extend(step.deliver(&parcel).ok().map(|()| parcel)),
                Job::Call(call) => call.make(&mut step),
                Job::Command(command) => command.give(&mut step),
            }
        }
        let decision = step.finish();
        let can_wait = decision.can_wait();
        sim_agent.worker.unsaved.extend(decision.events.into_iter().map(|event| (now, event)));
        (decision.effects, delivered, can_wait)
    }

    fn commit(&mut self, id: AgentId) {
        let worker = &mut self.sim_agent(id).worker;
        worker.flush_at = None;
        for (at, event) in mem::take(&mut worker.unsaved) {
            self.trace(id, &event);
            let stored = through_json(&event);
            assert_eq!(stored, event, "a record changed on its way to the disk");
            self.checker.record(id, &stored);
            if let Some(spec) = super::checker::spawned(&stored) {
                self.sim_agents.entry(spec.id).or_insert_with(|| SimAgent::new(spec.id, spec.node));
            }
            self.sim_agent(id).journal.push((at, stored));
        }
    }

    fn carry_out(&mut self, id: AgentId, effect: Effect) {
        self.trace(id, &effect);
        match effect {
            Effect::Ask(attempt) => {
                self.checker.check_request(&self.sim_agents[&id].agent);
                let request = self.next_serial();
                self.sim_agent(id).worker.request = Some(request);
                self.within(80, SimEvent::Reply { agent: id, request, attempt });
            }
            // The simulated cells start no jobs.
            Effect::KillJobs | Effect::StopJob(_) => {}
            Effect::Summarize(attempt) => {
                let request = self.next_serial();
                self.sim_agent(id).worker.request = Some(request);
                self.within(80, SimEvent::Summary { agent: id, request, attempt });
            }
            Effect::CancelRequest => {
                // Its reply may be on the way already.
                if self.rng.bool() {
                    self.sim_agent(id).worker.request = None;
                }
            }
            Effect::RunCell { cell, code, .. } => {
                self.checker.start_cell(id, cell, code);
                self.queue_cell(id, cell);
            }
            Effect::InterruptCells => self.interrupt_cells(id),
            Effect::RestoreKernel => self.restore_kernel(id),
            Effect::CloseKernel => self.close_kernel(id),
            Effect::WriteResult(_) => {}
        }
    }

    /// The simulated folder never changes.
    fn capture(&mut self, id: AgentId) {
        let SimAgent { agent, worker, .. } = self.sim_agent(id);
        if let Some(due) =
            agent.capture_due().filter(|due| worker.capture.replace(due.ticket) != Some(due.ticket))
        {
            let location = Location { store: String::new(), folder: String::new() };
            let capture = Capture { location, commit: ObjectId::parse(&"0".repeat(40)).unwrap(), head: None };
            let result = Ok(troupe_core::Captured {
                capture: Box::new(capture),
                stat: due.since.map(|_| Default::default()),
                by_others: None,
            });
            self.submit(id, Job::Input(Input::Captured { ticket: due.ticket, result }));
        }
    }

    fn rest(&mut self, id: AgentId) {
        let SimAgent { agent, worker, kernel, purged, .. } = self.sim_agent(id);
        *purged = agent.is_gone() && !kernel.is_live() && !agent.needs_kernel();
        let due = [worker.flush_at, agent.deadline()].into_iter().flatten().min();
        if let (Some(due), Some(serial)) = (due, worker.serial)
            && worker.alarm.is_none_or(|alarm| due < alarm)
        {
            worker.alarm = Some(due);
            self.at(due, SimEvent::Alarm { agent: id, worker: serial });
        }
        if self.chance(100) {
            self.let_kernel_sleep(id);
        }
    }

    fn boundary(&mut self) -> Result<(), CrashTarget> {
        let faults = self.plan.faults;
        self.boundaries += 1;
        match faults.crash {
            Some(crash) if crash.boundary + 1 == self.boundaries => Err(crash.target),
            _ if self.fault(faults.worker_crashes) => Err(CrashTarget::Worker),
            _ if self.fault(faults.node_crashes) => Err(CrashTarget::Node),
            _ => Ok(()),
        }
    }

    fn crash(&mut self, id: AgentId, target: CrashTarget) {
        self.trace(id, &format_args!("{target:?} crashes"));
        if target == CrashTarget::Worker {
            self.restart_worker(id);
            if self.fault(30) {
                let reason = "it crashed too often".to_owned();
                self.sim_agent(id).jobs.insert(0, Job::Input(Input::RestartsExhausted { reason }));
            }
            return self.poke(id);
        }
        let node = self.sim_agent(id).node;
        self.down_until.insert(node, self.now.plus_millis(self.rng.u64(1..400)));
        let here =
            self.sim_agents.iter().filter(|(_, sim_agent)| sim_agent.node == node && !sim_agent.purged);
        for id in here.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.restart_worker(id);
            let sim_agent = self.sim_agent(id);
            sim_agent.jobs.clear();
            sim_agent.kernel.lose_with_its_node();
            // The rest sleep until a job wakes them.
            if sim_agent.agent.is_busy() {
                self.poke(id);
            }
        }
    }

    fn restart_worker(&mut self, id: AgentId) {
        let sim_agent = self.sim_agent(id);
        let replayed = replay(id, &sim_agent.journal);
        if mem::take(&mut sim_agent.worker).unsaved.is_empty() {
            assert_eq!(replayed, sim_agent.agent, "replay differs from the live state");
        }
        sim_agent.agent = replayed;
    }

    fn trace(&self, id: AgentId, what: &dyn std::fmt::Debug) {
        if self.plan.trace {
            let millis = self.now.millis_since(crate::fixtures::START);
            println!("{millis:>5} {id} {:.400}", format!("{what:?}"));
        }
    }
}
