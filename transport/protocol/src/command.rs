//! The slash commands, for help and completion, and what one may ask of the client that ran it.

use serde::{Deserialize, Serialize};

use crate::{
    AgentId,
    changes::{Diff, TurnInfo},
    client::AgentInfo,
    conversation::Image,
    mail::Mode,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CommandInfo {
    /// Without its slash. One that ends in a colon is followed by its first argument with no space.
    pub name: &'static str,
    pub arguments: &'static str,
    pub summary: &'static str,
}

/// Makes the list for help and the enum that the parser must match from one table, so that neither can lack a command.
macro_rules! commands {
    ($($variant:ident $name:literal $arguments:literal $summary:literal;)*) => {
        pub const COMMANDS: &[CommandInfo] =
            &[$(CommandInfo { name: $name, arguments: $arguments, summary: $summary }),*];

        #[derive(Debug, Clone, Copy, PartialEq, Eq, strum::VariantArray)]
        pub enum CommandName {
            $($variant),*
        }
    };
}

commands! {
    Goal "goal" "[--budget N] TEXT|status|pause|resume|clear" "Keep the agent working towards an objective";
    Heartbeat "heartbeat" "every INTERVAL [--follow-up] TEXT|status|pause|resume|clear"
        "Send the agent a message again and again";
    Heartbeats "heartbeats" "" "List your heartbeat and the agent's own";
    Autonomous "autonomous" "on|off|status" "Go on after each turn until the gates pass";
    Budget "budget" "[TOKENS|$USD|off]" "Show, set or lift the limit on the agent and its descendants";
    Approve "approve" "[on|off]" "Have each of the family's cells wait for your approval";
    Status "status" "" "Show the agent's model, folder, node and permissions";
    Context "context" "" "Show what fills the model's context";
    SystemPrompt "system-prompt" "" "Show the agent's system prompt";
    Aside "btw" "TEXT" "Ask a side question, which stays out of the conversation";
    Init "init" "" "Have the agent write an AGENTS.md for the project";
    Usage "usage" "" "Show the tokens and cost of the agent and its descendants";
    Diff "diff" "[--turn N]" "Show what the agent changed in its turns";
    Undo "undo" "[--to N] [--files-only|--conversation-only]"
        "Take back the last turn: its files, conversation and variables";
    Redo "redo" "" "Bring back what the last undo took";
    Rewind "rewind" "" "Pick a turn to go back to";
    Compact "compact" "[TEXT]" "Fold the conversation into a summary, minding TEXT";
    Refine "refine" "[--global] [TEXT]|rollback" "Improve the harness from this transcript, or undo that";
    Skill "skill:" "NAME [TEXT]" "Have the agent use a skill";
    Mcp "mcp" "[approve CODE]" "List the agent's MCP servers, or approve its project's";
    Model "model" "[NAME]" "Show or change the model";
    Effort "effort" "[LEVEL]" "Show or change how hard the model reasons";
    Name "name" "[NAME]" "Show or change the agent's name";
    New "new" "[NAME]" "Start an empty root with the same folder, model and options";
    Fork "fork" "[--at N] [NAME]" "Start a root with a copy of the conversation and variables";
    Resume "resume" "[AGENT]" "List this folder's roots, or switch to an agent";
    Export "export" "[FILE]" "Write the transcript as JSONL, or as a page if FILE ends in .html";
    Login "login" "[PROVIDER]" "Store a provider's key";
    Logout "logout" "[PROVIDER]" "Remove a provider's stored key";
    Reload "reload" "" "Read the settings and the prompt templates again";
    Help "help" "[COMMAND]" "List the commands, or explain one";
    Quit "quit" "" "Leave. The agent goes on";
}

/// Other agents' names for our commands.
pub const ALIASES: &[(&str, CommandName)] = &[
    ("clear", CommandName::New),
    ("clone", CommandName::Fork),
    ("cost", CommandName::Usage),
    ("rename", CommandName::Name),
    ("session", CommandName::Status),
    ("thinking", CommandName::Effort),
    ("tree", CommandName::Rewind),
];

/// Our name for a command.
pub fn unaliased(name: &str) -> &str {
    ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, command)| command.info().name)
}

/// The name of the built-in command that the text begins with, in any case. `/etc/hosts is wrong` has none.
pub fn built_in(text: &str) -> Option<&'static str> {
    let word = text.split_whitespace().next()?.strip_prefix('/')?.to_lowercase();
    let is_it = |name: &&str| unaliased(&word) == *name || (name.ends_with(':') && word.starts_with(name));
    COMMANDS.iter().map(|command| command.name).find(is_it)
}

/// A Markdown file that is sent as a message by `/NAME`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Template {
    pub name: String,
    pub description: String,
    pub argument_hint: String,
    pub body: String,
    pub path: String,
}

/// A slash command that comes from the user's files.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct UserCommand {
    /// Without its slash. A skill's begins with `skill:`.
    pub name: String,
    pub arguments: String,
    pub summary: String,
    /// A template's file.
    pub path: Option<String>,
}

/// How the message of a template or a skill is sent. Other commands ignore it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Sending {
    pub mode: Mode,
    pub images: Vec<Image>,
}

impl CommandName {
    pub fn info(self) -> &'static CommandInfo {
        &COMMANDS[self as usize]
    }
}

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
    ShowDiff {
        diff: Diff,
    },
    /// Let the user choose a turn to undo to. The latest comes last.
    PickTurn {
        turns: Vec<TurnInfo>,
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
