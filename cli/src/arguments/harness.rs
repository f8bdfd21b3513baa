//! The arguments of `troupe harness`.

use clap::{Args, Subcommand};

use super::Format;

#[derive(Debug, Subcommand)]
pub(crate) enum Harness {
    /// Show the entries
    List(WhichHarness),
    /// Show the revisions and what each changed, oldest first
    History(WhichHarness),
    /// Undo one revision, with a new one
    Rollback {
        /// Its number in the history; by default the latest
        revision: Option<u64>,
        #[command(flatten)]
        which: WhichHarness,
    },
}

#[derive(Debug, Args)]
pub(crate) struct WhichHarness {
    /// The harness of this agent's family, and not the global one
    #[arg(long)]
    pub agent: Option<String>,
    #[command(flatten)]
    pub format: Format,
}
