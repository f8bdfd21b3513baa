//! What the model is shown: the system prompt, the tool and the heading of each letter.

use std::fmt::Write;

use serde_json::{Value, json};
use troupe_protocol::{
    agent::{AgentSpec, Workspace},
    conversation::ToolCall,
    mail::{Letter, LetterKind, Sender},
};

use crate::{Context, Profile};

pub const TOOL_NAME: &str = "ipython";
pub const TOOL_DESCRIPTION: &str = include_str!("../prompts/tool.md").trim_ascii();
const BASE: &str = include_str!("../prompts/system.md").trim_ascii();
const CHILDREN: &str = include_str!("../prompts/children.md").trim_ascii();
const OWN_PYTHON: &str = include_str!("../prompts/own-python.md").trim_ascii();
const PROJECT_PYTHON: &str = include_str!("../prompts/project-python.md").trim_ascii();
const COPY: &str = include_str!("../prompts/copy.md").trim_ascii();
const SANDBOX: &str = include_str!("../prompts/sandbox.md").trim_ascii();
const READ_ONLY: &str = include_str!("../prompts/read-only.md").trim_ascii();
const WEBSEARCH: &str = include_str!("../prompts/websearch.md").trim_ascii();
const MCP: &str = include_str!("../prompts/mcp.md").trim_ascii();
/// The most MCP servers that the prompt names.
const MCP_SERVERS: usize = 50;

pub fn tool_parameters() -> Value {
    json!({"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]})
}

/// Built once, when the agent is created, so that prompt caching works. The parts that differ between agents
/// come last, so that a family shares a cached prefix.
pub(crate) fn system(profile: &Profile, context: &Context<'_>) -> String {
    let (spec, parts) = (&profile.spec, &profile.spec.prompt);
    let skills = crate::skills::section(&parts.skills);
    let can_spawn = spec.depth < context.limits.max_depth;
    let situation = parts.base.is_none().then(|| situation(profile, can_spawn, context));
    let instructions = profile.redirect(&parts.instructions);
    let appended = parts.appended.as_deref().map(|text| profile.redirect(text));
    let servers = mcp_servers(spec, context);
    let sections = [
        Some(parts.base.as_deref().unwrap_or(BASE)),
        (can_spawn && parts.base.is_none()).then_some(CHILDREN),
        Some(skills.as_str()),
        parts.websearch.then_some(WEBSEARCH),
        Some(instructions.as_str()),
        appended.as_deref(),
        servers.as_deref(),
        situation.as_deref(),
    ];
    sections.into_iter().flatten().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n\n")
}

fn mcp_servers(spec: &AgentSpec, context: &Context<'_>) -> Option<String> {
    let open = context.mcp_servers.iter().filter(|(_, sandboxed)| *sandboxed || !spec.sandbox);
    mcp_section(open.map(|(name, _)| *name))
}

/// None if there are no servers.
pub(crate) fn mcp_section<'a>(mut open: impl Iterator<Item = &'a str>) -> Option<String> {
    let names: Vec<_> = open.by_ref().take(MCP_SERVERS).map(|name| json!(name).to_string()).collect();
    let more = if open.next().is_some() { ", and more in `await mcp.list_servers()`" } else { "" };
    (!names.is_empty()).then(|| format!("{MCP} {}{more}.", names.join(", ")))
}

fn situation(profile: &Profile, can_spawn: bool, context: &Context<'_>) -> String {
    let (spec, Context { node_name, system, today, .. }) = (&profile.spec, context);
    let mut text = format!(
        "## You\nYou are `{}`, on node `{node_name}` ({system}), working in `{}`. Today is {today}.",
        spec.name,
        profile.start_folder()
    );
    if let Some(parent) = &spec.parent {
        let _ = write!(
            text,
            " Your parent is `{}`; your answer goes to it, with no need to mail it.",
            parent.name
        );
    }
    if !can_spawn {
        text.push_str(" You are at the depth limit and cannot spawn children.");
    }
    let copy = spec.works_in_a_copy().then(|| COPY.to_owned() + &left_behind(&spec.workspace));
    let python = if spec.site.python.is_some() { PROJECT_PYTHON } else { OWN_PYTHON };
    let lines = [
        Some(text.as_str()),
        copy.as_deref(),
        Some(&spec.prompt.folder_facts),
        Some(python),
        spec.sandbox.then_some(SANDBOX),
        spec.permissions.read_only.then_some(READ_ONLY),
    ];
    lines.into_iter().flatten().filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")
}

/// A sentence to append, on the ignored files that a new copy lacks.
pub(crate) fn left_behind(workspace: &Workspace) -> String {
    match workspace {
        Workspace::Worktree(worktree) if !worktree.left_behind.is_empty() => format!(
            " These ignored files stayed behind, so make your own if you need one and it is missing: {}.",
            worktree.left_behind
        ),
        _ => String::new(),
    }
}

/// A letter as the model reads it.
pub fn letter(letter: &Letter) -> String {
    let kind = match letter.kind {
        LetterKind::Task => "task",
        LetterKind::Mail => "mail",
        LetterKind::Tick => "tick",
        LetterKind::Notice | LetterKind::Note => "notice",
    };
    let sender = match &letter.from {
        Sender::User => "user".to_owned(),
        Sender::Troupe => "Troupe".to_owned(),
        Sender::Timer(tick) => tick.sender(),
        Sender::Agent { name, relation, .. } => format!("{relation} {name}"),
    };
    format!("[{kind} from {sender}]\n{}", letter.text)
}

/// What a reader is shown of a call: its code, or the arguments of one that is malformed.
pub(crate) fn shown_code(call: &ToolCall) -> String {
    code_of(call).unwrap_or_else(|_| call.arguments.clone())
}

/// The code of a call, or what to tell the model about it.
pub(crate) fn code_of(call: &ToolCall) -> Result<String, String> {
    if call.name != TOOL_NAME {
        return Err(format!("There is no tool {:?}. The only tool is `{TOOL_NAME}`.", call.name));
    }
    let arguments: Value = serde_json::from_str(&call.arguments)
        .map_err(|error| format!("The arguments are not JSON ({error}). Send {{\"code\": \"...\"}}."))?;
    match arguments.get("code") {
        Some(Value::String(code)) => Ok(code.clone()),
        _ => Err("The arguments need one string, `code`. Send {\"code\": \"...\"}.".to_owned()),
    }
}
