//! The courier, over links that drop, repeat, delay and so reorder whatever they carry.

use troupe_core::{Input, ack_for_deleted};
use troupe_protocol::{
    AgentId,
    mail::{Ack, Body, Envelope, Parcel},
};

use super::{SimEvent, World, worker::Job};

const RESEND_MILLIS: u64 = 150;

impl World {
    /// Gives each lane with something to send one parcel in flight.
    pub(super) fn send_mail(&mut self, id: AgentId) {
        let sim_agent = &self.sim_agents[&id];
        let idle =
            sim_agent.agent.pending_receivers().filter(|to| !sim_agent.worker.oneshot_tasks.contains_key(to));
        for parcel in idle.map(|to| sim_agent.agent.parcel(to)).collect::<Vec<_>>() {
            let oneshot_task = self.next_serial();
            self.sim_agent(id).worker.oneshot_tasks.insert(parcel.to, oneshot_task);
            self.carry(parcel, oneshot_task);
        }
    }

    pub(super) fn carry(&mut self, parcel: Parcel, oneshot_task: u64) {
        if self.sim_agent(parcel.from).worker.oneshot_tasks.get(&parcel.to) == Some(&oneshot_task) {
            let lane = (parcel.from, parcel.to);
            if self.stalled_until.get(&lane).is_none_or(|&until| until <= self.now) {
                self.transmit(|| SimEvent::Parcel(parcel.clone()));
                if self.fault(self.plan.faults.stalls) {
                    self.stalled_until.insert(lane, self.now.plus_millis(self.rng.u64(..3_000)));
                }
            }
            self.at(self.now.plus_millis(RESEND_MILLIS), SimEvent::Carry { parcel, oneshot_task });
        }
    }

    pub(super) fn arrive(&mut self, parcel: Parcel) {
        let receiver = &self.sim_agents[&parcel.to];
        if self.is_down(receiver.node) {
            return;
        }
        if receiver.purged {
            return self.send_ack(&parcel, ack_for_deleted(&parcel));
        }
        let is_letter = |envelope: &Envelope| matches!(envelope.body, Body::Letter { .. });
        if self.plan.faults.forgets_accepted && parcel.envelopes.iter().all(is_letter) {
            self.forget_accepted(&parcel);
        }
        self.submit(parcel.to, Job::Deliver(parcel));
    }

    pub(super) fn send_ack(&mut self, parcel: &Parcel, ack: Ack) {
        self.transmit(|| SimEvent::Ack { from: parcel.from, to: parcel.to, ack: ack.clone() });
    }

    pub(super) fn return_ack(&mut self, from: AgentId, to: AgentId, ack: Ack) {
        if !self.is_down(self.sim_agents[&from].node) {
            self.submit(from, Job::Input(Input::Acked { to, ack }));
        }
    }

    fn transmit(&mut self, copy: impl Fn() -> SimEvent) {
        let faults = self.plan.faults;
        for _ in 0..=u8::from(self.fault(faults.repeats)) {
            if !self.fault(faults.drops) {
                let millis = if self.fault(faults.delays) { 600 } else { 10 };
                self.within(millis, copy());
            }
        }
    }

    /// An injected bug. It edits the agent's checkpoint, so that `core` needs no hook for tests.
    fn forget_accepted(&mut self, parcel: &Parcel) {
        let agent = &mut self.sim_agent(parcel.to).agent;
        let mut checkpoint = serde_json::to_value(&*agent).unwrap();
        checkpoint["post"]["accepted"].as_object_mut().unwrap().remove(&parcel.from.to_string());
        *agent = serde_json::from_value(checkpoint).unwrap();
    }
}
