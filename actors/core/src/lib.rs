//! The decisions of an agent, with no I/O: no tokio, no actors, no files, no clock, no randomness.
//!
//! An [`Agent`] is the result of applying its [`Event`]s in order. To change one, open a [`Step`], tell it what
//! happened and [`finish`](Step::finish) it. The [`Decision`] holds effects, and events that are already
//! applied. The caller commits the events before it runs an effect or shows the state to anyone. If the commit
//! fails, it throws the agent away and replays it.

pub mod aside;
pub mod breaker;
mod briefing;
mod calendar;
pub mod command;
mod compaction;
mod context;
mod effect;
mod event;
pub mod failover;
pub mod harness;
pub mod initial_history;
pub mod marks;
pub mod names;
pub mod prompt;
pub mod restart;
pub mod session_file;
mod site;
mod skills;
mod state;
mod step;
pub mod templates;
mod text;
pub mod transcript;

pub use briefing::Briefing;
pub use calendar::When;
pub use compaction::{Fold, Scope, Section, cut::BYTES_PER_TOKEN};
pub use context::{Context, Limits, ResultMode};
pub use effect::{Attempt, Decision, Effect, Input};
pub use event::Event;
pub use site::{agent_of_session, workspace_top};
pub use state::{
    Agent, Ask, CaptureDue, Captured, CellHooks, Child, Claim, ContinueReason, Departure, FamilyEvent,
    GateRun, Needed, Profile, Rewind, TurnEdits, TurnStart, Undo, Variables, ack_for_deleted, placeholder,
};
pub use step::{
    ChildPlan, HookVerdict, Recipient, Restoration, Rollback, Step, Takeover, Unreadable, check_budget,
    check_message, check_task, moved_folder,
};
