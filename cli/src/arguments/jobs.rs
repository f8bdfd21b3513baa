//! The options of `jobs`.

use clap::{Args, Subcommand};
use troupe_protocol::jobs::JobId;

use super::Format;

#[derive(Debug, Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct Jobs {
    /// Only those of this agent
    pub agent: Option<String>,
    /// Include the latest that have ended
    #[arg(long)]
    pub all: bool,
    #[command(flatten)]
    pub format: Format,
    #[command(subcommand)]
    pub action: Option<JobAction>,
}

#[derive(Debug, Subcommand)]
pub(crate) enum JobAction {
    /// Print a job's output
    Log {
        id: JobId,
        /// Go on printing until the job ends
        #[arg(short, long)]
        follow: bool,
    },
    /// End a job with SIGTERM, and SIGKILL after 5 s; its agent is told
    Kill {
        id: JobId,
        #[command(flatten)]
        format: Format,
    },
}
