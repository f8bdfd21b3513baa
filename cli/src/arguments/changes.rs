//! The options of `diff`, `undo` and `merge`.

use clap::Args;

use super::Format;

#[derive(Debug, Args)]
pub(crate) struct Diff {
    pub agent: String,
    /// Only this turn; `troupe turns` numbers them
    #[arg(long, value_name = "N")]
    pub turn: Option<u64>,
    /// Count the changed lines of each file
    #[arg(long)]
    pub stat: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Debug, Args)]
pub(crate) struct Undo {
    pub agent: String,
    /// Go back to the start of this turn, undoing it and all after it
    #[arg(long, value_name = "N")]
    pub to: Option<u64>,
    /// Leave the conversation and the variables as they are
    #[arg(long)]
    pub files_only: bool,
    /// Leave the files as they are
    #[arg(long, conflicts_with = "files_only")]
    pub conversation_only: bool,
}

#[derive(Debug, Args)]
pub(crate) struct Merge {
    pub agent: String,
    /// Take only these files or folders
    #[arg(value_name = "PATH")]
    pub paths: Vec<String>,
    /// Take everything, and leave both sides of each conflict in the file
    #[arg(long)]
    pub markers: bool,
    /// Make a branch with the agent's commits and one more for the rest, and leave your files alone
    #[arg(long, value_name = "NAME", conflicts_with_all = ["markers", "paths"])]
    pub branch: Option<String>,
    #[command(flatten)]
    pub format: Format,
}
