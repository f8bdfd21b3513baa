//! What a decision asks of the runtime, and what the runtime reports back.

use serde::{Deserialize, Serialize};
use troupe_protocol::{
    AgentId, Refusal,
    agent::PathList,
    conversation::{CellResult, ModelReply, Restored, Usage},
    goals::Verdict,
    harness::{Refinement, Snapshot},
    jobs::{JobId, JobReport},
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
    /// An ack lets the lane's next parcel go, so it must be committed first. The next ack would cover this
    /// one's envelopes too, but would not say which of their letters are still unread.
    pub(crate) frees_a_parcel: bool,
}

impl Decision {
    /// Whether the events can wait for the next commit. They are only acks, which a resend would bring again, or a turn's
    /// first capture, which would be made again.
    pub fn can_wait(&self) -> bool {
        let repeats = |event: &Event| {
            matches!(event, Event::Acked { .. } | Event::Captured { changed: None, warning: None, .. })
        };
        self.events.iter().all(repeats) && self.effects.is_empty() && !self.frees_a_parcel
    }

    /// The agents whose cells this decision interrupts, stops or deletes, directly or by mail.
    pub fn interrupted_agents(&self, own: AgentId) -> impl Iterator<Item = AgentId> {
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

    /// Whether it only records acks, and posts letters to agents for which `near` is true.
    pub fn only_writes_to(&self, near: impl Fn(AgentId) -> bool) -> bool {
        let is_mail = |event: &Event| match event {
            Event::Posted { to, envelope } => matches!(envelope.body, Body::Letter { .. }) && near(*to),
            _ => matches!(event, Event::Acked { .. } | Event::Called { .. }),
        };
        self.effects.is_empty() && self.events.iter().all(is_mail)
    }

    /// Whether it only gives a cell's result to the model. Losing it is the same as a crash just before the cell's end.
    pub fn only_asks_after_a_cell(&self) -> bool {
        matches!(
            (&self.events[..], &self.effects[..]),
            ([Event::CallClosed { .. }, Event::Asked], [Effect::Ask(_)])
        )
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
    /// Cancel the request of an `Ask` or a `Summarize`.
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
    /// Kill every job, and what ended ones have left behind.
    KillJobs,
    StopJob(JobId),
    /// Write this child's answer to its result file.
    WriteResult(AgentId),
}

/// Something that happened and needs no answer. Giving one twice is harmless.
#[derive(Debug, Clone, PartialEq)]
pub enum Input {
    /// The first input after a worker starts. The kernel may have outlived the last worker, with these cells.
    Recovered {
        running: Vec<u64>,
        finished: Vec<(u64, CellResult)>,
        /// Set if the kernel has outlived its node or its actor too. No later cell than this has begun.
        adopted: Option<u64>,
    },
    /// What the keeper holds of the agent's jobs, or what is known of those that it has lost.
    Jobs(Vec<JobReport>),
    Replied {
        attempt: Attempt,
        reply: ModelReply,
    },
    Parked {
        attempt: Attempt,
        reason: String,
    },
    /// The usage of an attempt that failed.
    Wasted(Usage),
    /// The gateway has run out of retries and fallbacks.
    RequestFailed {
        attempt: Attempt,
        refusal: Refusal,
    },
    /// The answer to [`Effect::Summarize`]. `sections` are facts from the runtime to list after the summary.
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
    AgentGone {
        agent: AgentId,
        reason: String,
    },
    RolledBack(Box<crate::Rollback>),
    /// Its session folder was in `from`, and is now in this node's session root.
    Relocated {
        from: String,
    },
    /// The answer to [`Agent::gate_run`](crate::Agent::gate_run).
    GatesFinished {
        ticket: u64,
        verdict: Verdict,
    },
    /// The request was not sent, because the model must first be told of these changed harnesses.
    HarnessChanged {
        attempt: Attempt,
        harnesses: Vec<Snapshot>,
    },
    /// The request was not sent, because the model must first be told of a new date or new instructions.
    BriefingNeeded {
        attempt: Attempt,
        news: crate::Briefing,
    },
    /// The request was not sent, because the model's window or price differs from what the agent assumed.
    Terms {
        attempt: Attempt,
        terms: Terms,
    },
    /// The answer to [`Agent::refinement_due`](crate::Agent::refinement_due).
    Refined {
        ticket: u64,
        refinement: Refinement,
    },
    /// The answer to [`Agent::capture_due`](crate::Agent::capture_due): the capture and what has changed since, or why
    /// there is none.
    Captured {
        ticket: u64,
        result: Result<crate::Captured, String>,
    },
    /// The answer to [`Agent::unmerged_ticket`](crate::Agent::unmerged_ticket).
    UnmergedListed {
        ticket: u64,
        paths: PathList,
    },
    /// The answer to [`Agent::cell_hooks`](crate::Agent::cell_hooks).
    CellHooksRan {
        ticket: u64,
        verdict: crate::HookVerdict,
    },
    /// The answer to [`Agent::family_event`](crate::Agent::family_event).
    HooksRan {
        ticket: u64,
    },
    /// Its request waits until the user brings a key.
    NeedsKey(String),
    /// The deadline may have passed.
    Tick,
    /// The agent crashed too often, and its supervisor has given up.
    RestartsExhausted {
        reason: String,
    },
}
