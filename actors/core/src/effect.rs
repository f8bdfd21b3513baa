//! What a decision asks of the runtime, and what the runtime reports back.

use serde::{Deserialize, Serialize};
use troupe_protocol::{
    AgentId, Refusal,
    conversation::{CellResult, ModelReply, Restored, Usage},
    goals::Verdict,
    harness::{Refinement, Snapshot},
    mail::{Ack, Body, Control},
    models::Terms,
};

use crate::Event;

/// Ties a reply to its request, so that a late one is dropped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt(pub(crate) u64);

#[derive(Debug, Default)]
pub struct Decision {
    pub events: Vec<Event>,
    pub effects: Vec<Effect>,
    /// An ack has cleared the way for a lane's next parcel. The ack of that one covers all that came
    /// before it, so this one, which says which letters still wait, must be on disk by then.
    pub(crate) frees_a_parcel: bool,
}

impl Decision {
    /// Its events can wait for the next commit: lose them, and sending the mail again brings them back.
    pub fn can_wait(&self) -> bool {
        let only_acks = self.events.iter().all(|event| matches!(event, Event::Acked { .. }));
        only_acks && self.effects.is_empty() && !self.frees_a_parcel
    }

    /// The agents whose cells it ends at the user's word, be it here or by mail.
    pub fn orders_to_end(&self, own: AgentId) -> impl Iterator<Item = AgentId> {
        let posted = self.events.iter().filter_map(|event| match event {
            Event::Posted { to, envelope } => matches!(
                envelope.body,
                Body::Stop { .. }
                    | Body::Control { control: Control::Interrupt | Control::Stop | Control::Delete }
            )
            .then_some(*to),
            _ => None,
        });
        let ends_own =
            self.effects.iter().any(|effect| matches!(effect, Effect::InterruptCells | Effect::CloseKernel));
        posted.chain(ends_own.then_some(own))
    }

    /// It does nothing but take acks and post letters to those who are `near`.
    pub fn only_writes_to(&self, near: impl Fn(AgentId) -> bool) -> bool {
        let is_mail = |event: &Event| match event {
            Event::Posted { to, envelope } => matches!(envelope.body, Body::Letter { .. }) && near(*to),
            _ => matches!(event, Event::Acked { .. }),
        };
        self.effects.is_empty() && self.events.iter().all(is_mail)
    }
}

/// Sending mail and waking at the deadline are not effects. They follow from the state alone: see
/// [`Agent::parcel`](crate::Agent::parcel) and [`Agent::deadline`](crate::Agent::deadline).
#[derive(Debug, Clone, PartialEq)]
pub enum Effect {
    /// Send the conversation to the model.
    Ask(Attempt),
    /// Send [`Agent::summary_request`](crate::Agent::summary_request), if there is one, and report either way.
    Summarize(Attempt),
    /// Of either kind.
    CancelRequest,
    RunCell {
        cell: u64,
        code: String,
        by_user: bool,
    },
    /// Interrupt the running cell, and drop those that wait behind it.
    InterruptCells,
    /// Start the kernel from its snapshot.
    RestoreKernel,
    CloseKernel,
    /// Write this child's answer to its result file.
    WriteResult(AgentId),
}

/// Something that happened and needs no answer. Giving one twice is harmless.
#[derive(Debug, Clone, PartialEq)]
pub enum Input {
    /// The first input of each worker. The kernel may have outlived the last worker, with these cells.
    Recovered {
        running: Vec<u64>,
        finished: Vec<(u64, CellResult)>,
    },
    Replied {
        attempt: Attempt,
        reply: ModelReply,
    },
    Parked {
        attempt: Attempt,
        reason: String,
    },
    /// An attempt failed, and consumed this all the same.
    Wasted(Usage),
    /// The gateway's policy has given up.
    RequestFailed {
        attempt: Attempt,
        refusal: Refusal,
    },
    /// The answer to [`Effect::Summarize`], with what else the compacted prompt is to state.
    Summarized {
        attempt: Attempt,
        reply: Option<Box<Result<ModelReply, Refusal>>>,
        sections: Vec<crate::Section>,
    },
    CellFinished {
        cell: u64,
        result: CellResult,
    },
    KernelStarted(Restored),
    /// The answer to [`Effect::RestoreKernel`], after `KernelStarted` if there was no kernel.
    KernelReady,
    /// No kernel could be started, so these cells did not run.
    KernelFailed {
        cells: Vec<u64>,
        reason: String,
    },
    Acked {
        to: AgentId,
        ack: Ack,
    },
    /// This agent will never answer: its node has been removed.
    Vanished {
        agent: AgentId,
        reason: String,
    },
    /// The answer to [`Agent::gate_run`](crate::Agent::gate_run).
    Judged {
        ticket: u64,
        verdict: Verdict,
    },
    /// The request has not been sent, since the model has yet to learn of these.
    HarnessChanged {
        attempt: Attempt,
        harnesses: Vec<Snapshot>,
    },
    /// The request has not been sent, since the model has yet to learn of this.
    Outdated {
        attempt: Attempt,
        news: crate::Briefing,
    },
    /// The request was not sent, since the model's terms are not those that it was fitted to.
    Terms {
        attempt: Attempt,
        terms: Terms,
    },
    /// The answer to [`Agent::refinement_due`](crate::Agent::refinement_due).
    Refined {
        ticket: u64,
        refinement: Refinement,
    },
    /// The deadline may have passed.
    Tick,
    /// Its supervisor has given up on it.
    GaveUp {
        reason: String,
    },
}
