//! The slash commands, for help and completion, and what one may ask of the client that ran it.

use serde::{Deserialize, Serialize};

use crate::{AgentId, client::AgentInfo};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CommandInfo {
    /// Without its slash. One that ends in a colon is followed by its first argument with no space.
    pub name: &'static str,
    pub arguments: &'static str,
    pub summary: &'static str,
}

const fn info(name: &'static str, arguments: &'static str, summary: &'static str) -> CommandInfo {
    CommandInfo { name, arguments, summary }
}

pub const COMMANDS: &[CommandInfo] = &[
    info(
        "goal",
        "[--budget N] TEXT|status|pause|resume|clear",
        "Keep the agent working towards an objective",
    ),
    info(
        "heartbeat",
        "every INTERVAL [--follow-up] TEXT|status|pause|resume|clear",
        "Send the agent a message again and again",
    ),
    info("heartbeats", "", "List your heartbeat and the agent's own"),
    info("autonomous", "on|off|status", "Go on after each turn until the gates pass"),
    info("budget", "[TOKENS|$USD|off]", "Show, set or lift the limit on the agent and its descendants"),
    info("usage", "", "Show the tokens and cost of the agent and its descendants"),
    info("compact", "[TEXT]", "Fold the conversation into a summary, minding TEXT"),
    info("refine", "[--global] [TEXT]|rollback", "Improve the harness from this transcript, or undo that"),
    info("skill:", "NAME [TEXT]", "Have the agent use a skill"),
    info("model", "[NAME]", "Show or change the model"),
    info("effort", "[LEVEL]", "Show or change how hard the model reasons"),
    info("name", "[NAME]", "Show or change the agent's name"),
    info("new", "[NAME]", "Start an empty root with the same folder, model and options"),
    info("fork", "[NAME]", "Start a root with a copy of the conversation and variables"),
    info("resume", "[AGENT]", "List this folder's roots, or switch to an agent"),
    info("export", "[FILE]", "Write the transcript as JSONL, or as a page if FILE ends in .html"),
    info("login", "[PROVIDER]", "Store a provider's key"),
    info("help", "[COMMAND]", "List the commands, or explain one"),
    info("quit", "", "Leave. The agent goes on"),
];

impl CommandInfo {
    pub fn usage(&self) -> String {
        let gap = if self.arguments.is_empty() || self.name.ends_with(':') { "" } else { " " };
        format!("/{}{gap}{}", self.name, self.arguments)
    }
}

/// The part of a command that only a client can do.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ClientAction {
    /// Show this agent from now on.
    Switch {
        agent: Box<AgentInfo>,
    },
    /// Let the user choose an agent to show. The latest comes first.
    Pick {
        agents: Vec<AgentInfo>,
    },
    /// Write the agent's transcript. `file` is as the user typed it.
    Export {
        agent: AgentId,
        file: Option<String>,
    },
    Login {
        provider: Option<String>,
    },
    Quit,
    /// An action from a newer release.
    #[serde(other)]
    Unknown,
}
