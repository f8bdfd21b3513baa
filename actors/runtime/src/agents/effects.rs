//! Carrying out what a committed decision asks for. Whatever takes time runs in a task and reports back.

use std::sync::Arc;

use troupe_core::{Attempt, Effect, Input, Profile, placeholder};
use troupe_protocol::{AgentId, mail::Body};
use troupe_providers::Prompt;

use super::{
    Live, derived,
    kernel::{KernelMessage, QueuedCell},
    worker::Worker,
};
use crate::{
    clock, courier,
    files::blocking,
    gateway::{self, Update},
};

impl Worker {
    pub(super) async fn run_effects(&mut self, effects: Vec<Effect>) {
        let Some(profile) = self.agent.profile().cloned() else { return };
        // Before any request, since a notice may name one of these files.
        let results: Vec<_> = effects.iter().filter_map(|effect| self.result_file(effect)).collect();
        if !results.is_empty() {
            blocking(move || results.iter().for_each(|(path, answer)| derived::write_result(path, answer)))
                .await;
        }
        for effect in effects {
            let order = match effect {
                Effect::Ask(attempt) => {
                    self.ask(attempt, profile.clone());
                    continue;
                }
                Effect::CancelRequest => {
                    self.cancel_request();
                    continue;
                }
                Effect::WriteResult(_) => continue,
                Effect::RunCell { cell, code, by_user } => {
                    KernelMessage::Run(profile.clone(), QueuedCell { number: cell, code, by_user })
                }
                Effect::RestoreKernel => KernelMessage::Restore(profile.clone()),
                Effect::InterruptCells => KernelMessage::Interrupt(None),
                Effect::CloseKernel => KernelMessage::Close(None),
            };
            self.slot.kernel.cast(order);
        }
    }

    fn result_file(&self, effect: &Effect) -> Option<(String, String)> {
        let Effect::WriteResult(child) = effect else { return None };
        let answer = self.agent.child(&child.to_string()).ok()?.answer()?;
        Some((self.agent.result_path(*child), answer.to_owned()))
    }

    fn cancel_request(&mut self) {
        if let Some(request) = self.request.take().filter(|request| !request.is_finished()) {
            request.abort();
            self.slot.hinder(None);
        }
    }

    fn ask(&mut self, attempt: Attempt, profile: Arc<Profile>) {
        self.cancel_request();
        let system = profile.system.clone();
        let prompt =
            Prompt { system, messages: self.agent.messages().to_vec(), tool: Some(gateway::TOOL.clone()) };
        let (node, slot) = (self.node.clone(), self.slot.clone());
        self.request = Some(self.tasks.spawn(async move {
            let update = |update| match update {
                Update::Delta(delta) => node.agents.feeds.publish(slot.id, Live::Delta(delta)),
                Update::Hindrance(hindrance) => slot.hinder(hindrance),
            };
            let reply = node.complete(&profile.spec, &profile.spec.model, &prompt, update).await;
            slot.hinder(None);
            slot.input(match reply {
                Ok(reply) => Input::Replied { attempt, reply },
                Err(refusal) => Input::RequestFailed { attempt, reason: refusal.message },
            });
        }));
    }

    /// Gives each lane with something to send one parcel in flight.
    pub(super) fn send_mail(&mut self) {
        let idle_lanes: Vec<AgentId> =
            self.agent.pending_receivers().filter(|to| !self.sending.contains(to)).collect();
        for to in idle_lanes {
            let parcel = self.agent.parcel(to);
            if let Some(Body::Spawn { spec, .. }) = parcel.envelopes.first().map(|envelope| &envelope.body) {
                self.node.directory.announce(placeholder(spec, clock::now()));
            }
            self.sending.insert(to);
            let (node, slot) = (self.node.clone(), self.slot.clone());
            self.tasks.spawn(async move {
                let ack = courier::carry(&node, parcel).await;
                slot.input(Input::Acked { to, ack });
            });
        }
    }
}
