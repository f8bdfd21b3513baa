//! The arguments of `troupe schedule`.

use clap::Subcommand;

use super::{Format, parsing::text};

#[derive(Debug, Subcommand)]
pub(crate) enum Schedules {
    /// Send an agent a prompt later, once or again and again
    Add {
        agent: String,
        /// "in 30m", "every 10m", a date and time such as "2031-05-17 09:30", or five fields of cron in
        /// your time zone
        #[arg(required = true, value_parser = text)]
        when: Vec<String>,
        /// What the agent is told; - reads it from stdin
        #[arg(last = true, required = true, value_parser = text)]
        prompt: Vec<String>,
        /// Reach a busy agent after its running cell, not after its turn
        #[arg(long)]
        steer: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Show the schedules of the cluster, oldest first
    List {
        /// Only those of this agent
        #[arg(long)]
        agent: Option<String>,
        /// Include heartbeats, and timers that have ended
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        format: Format,
    },
    /// End a schedule or a heartbeat, and withdraw its waiting tick
    Cancel {
        id: String,
        #[command(flatten)]
        format: Format,
    },
}
