//! Where Claude Code keeps things, and how it names a provider.

use std::path::Path;

use serde_json::Value;
use troupe_protocol::{environment::Environment, models::Api};

use super::{
    files, instructions,
    plan::{Kind, Plan, Scope, skip},
    prompts::{self, Dialect},
    providers::{self, Found, TOKEN_VARIABLE},
    servers, skills,
};

const KEY_VARIABLE: &str = "ANTHROPIC_API_KEY";
/// Not `anthropic`, so that a key for Anthropic itself is never sent there.
const GATEWAY: &str = "claude-gateway";
const CLOUDS: [(&str, &str); 3] = [
    ("CLAUDE_CODE_USE_BEDROCK", "bedrock"),
    ("CLAUDE_CODE_USE_VERTEX", "vertex"),
    ("CLAUDE_CODE_USE_FOUNDRY", "foundry"),
];
const MODEL_ALIASES: [&str; 7] = ["default", "best", "fable", "opus", "opusplan", "sonnet", "haiku"];

pub(super) fn find(plan: &mut Plan) {
    let folder = plan.claude.clone();
    find_provider(plan, &folder.join("settings.json"));

    let is_moved = plan.local.environment.get("CLAUDE_CONFIG_DIR").is_some();
    let file = if is_moved { &folder } else { &plan.user_home }.join(".claude.json");
    let state = plan.json(&file);
    if state["oauthAccount"].is_object() {
        plan.add(
            Kind::Provider,
            "claude.ai",
            &file,
            skip("a sign-in is not copied; use a key with `troupe login anthropic`"),
        );
    }
    for (name, entry) in plan.entries(&file, "mcpServers", &state["mcpServers"]) {
        servers::add(plan, &file, &name, &entry, Vec::new());
    }
    for (project, settings) in plan.entries(&file, "projects", &state["projects"]) {
        find_local_servers(plan, &file, &project, &settings);
    }

    instructions::add(plan, &folder.join("CLAUDE.md"), Dialect::Claude);
    match files::markdown_under(&folder.join("rules")) {
        Ok(rules) => rules.iter().for_each(|rule| instructions::add(plan, rule, Dialect::Claude)),
        Err(cause) => plan.unreadable(&folder.join("rules"), cause),
    }
    let project = plan.project.as_ref().map(|top| (top.join(".claude"), Scope::Project));
    for (folder, scope) in [(folder, Scope::User)].into_iter().chain(project) {
        find_guards(plan, &folder.join("settings.json"));
        skills::add_all(plan, &folder.join("skills"), scope, Dialect::Claude);
        prompts::add_all(plan, &folder.join("commands"), scope, Dialect::Claude);
    }
    let unread = ["CLAUDE.local.md", ".claude/CLAUDE.md", ".claude/rules"];
    for path in plan
        .project
        .clone()
        .iter()
        .flat_map(|top| unread.map(|name| top.join(name)))
        .filter(|path| path.exists())
    {
        let reason = "Troupe reads AGENTS.md or CLAUDE.md at the top of the project; move the text there";
        plan.add(Kind::Instructions, &files::name(&path), &path, skip(reason));
    }
}

/// They are not copied, and the user must not go on counting on them.
fn find_guards(plan: &mut Plan, file: &Path) {
    // A file that cannot be read is reported where its provider is looked for.
    let settings = files::read_json(file).unwrap_or_default();
    let has_rules = ["deny", "ask"].iter().any(|kind| !settings["permissions"][kind][0].is_null());
    if has_rules {
        let reason = "Troupe does not apply these rules; use --sandbox, --approve or a before_cell hook";
        plan.add(Kind::Guard, "permissions", file, skip(reason));
    }
    if settings["hooks"].as_object().is_some_and(|hooks| !hooks.is_empty()) {
        plan.add(
            Kind::Guard,
            "hooks",
            file,
            skip("Troupe does not run these; docs/hooks.md describes its own"),
        );
    }
}

/// The servers that the user added for one project, which is Claude Code's default.
fn find_local_servers(plan: &mut Plan, file: &Path, project: &str, settings: &Value) {
    let is_current = plan.project.as_deref().unwrap_or(&plan.user_home) == files::real(Path::new(project));
    for (name, mut entry) in plan.entries(file, "mcpServers", &settings["mcpServers"]) {
        if !is_current {
            plan.add(Kind::Mcp, &name, file, skip(format!("it is for {project}; run `troupe import` there")));
            continue;
        }
        let is_disabled = settings["disabledMcpServers"]
            .as_array()
            .is_some_and(|names| names.contains(&name.as_str().into()));
        if let Some(entry) = entry.as_object_mut() {
            if entry.contains_key("command") {
                entry.entry("cwd").or_insert(project.into());
            }
            entry.extend(is_disabled.then(|| ("disabled".to_owned(), true.into())));
        }
        servers::add(
            plan,
            file,
            &name,
            &entry,
            vec!["it was for this project, and is for all projects here".to_owned()],
        );
    }
}

fn find_provider(plan: &mut Plan, file: &Path) {
    let settings = plan.json(file);
    let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned());
    let variables =
        plan.entries(file, "env", &settings["env"]).into_iter().filter(|(_, value)| !value.is_null());
    let variables: Environment = variables.map(|(name, value)| (name, text(value))).collect();
    let is_on = |name| variables.get(name).is_some_and(|value| !matches!(value, "0" | "false"));
    if let Some((_, cloud)) = CLOUDS.into_iter().find(|(name, _)| is_on(name)) {
        return plan.add(
            Kind::Provider,
            cloud,
            file,
            skip("a cloud's sign-in is not copied; docs/accounts.md shows how to set it up"),
        );
    }

    let mut found = Found::default();
    let Found { table, key, notes } = &mut found;
    // The address may be in the shell while the key is in the file, and the key must not go to Anthropic then.
    let shell = &plan.local.environment;
    let address = variables.get("ANTHROPIC_BASE_URL").or(shell.get("ANTHROPIC_BASE_URL"));
    let gateway = address
        .filter(|url| !url.starts_with("https://api.anthropic.com/") && *url != "https://api.anthropic.com");
    *key = variables.get(TOKEN_VARIABLE).or(variables.get(KEY_VARIABLE)).map(str::to_owned);
    table.api_key_command = settings["apiKeyHelper"].as_str().filter(|_| key.is_none()).map(str::to_owned);
    if key.is_none()
        && table.api_key_command.is_none()
        && (gateway.is_none() || variables.get("ANTHROPIC_BASE_URL").is_none())
    {
        return;
    }
    if let Some(url) = gateway {
        (table.base_url, table.api) = (Some(url.to_owned()), Some(Api::Anthropic));
        let exported = [TOKEN_VARIABLE, KEY_VARIABLE].into_iter().find(|name| shell.get(name).is_some());
        let in_file = variables.get(TOKEN_VARIABLE).map(|_| TOKEN_VARIABLE);
        let is_keyless = key.is_none() && table.api_key_command.is_none();
        table.api_key_env = if is_keyless { exported } else { in_file }.map(str::to_owned);
    }
    let headers = variables
        .get("ANTHROPIC_CUSTOM_HEADERS")
        .into_iter()
        .flat_map(str::lines)
        .filter_map(|line| line.split_once(':'));
    table.headers = headers.map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned())).collect();

    let chosen = variables
        .get("ANTHROPIC_MODEL")
        .or(settings["model"].as_str())
        .map(|name| name.trim_end_matches("[1m]"));
    let model = match chosen.unwrap_or("sonnet") {
        alias if MODEL_ALIASES.contains(&alias) => {
            variables.get(&format!("ANTHROPIC_DEFAULT_{}_MODEL", alias.to_uppercase()))
        }
        id => Some(id),
    };
    table.model = model.map(|id| id.trim_end_matches("[1m]").to_owned());
    if let Some(alias) = chosen.filter(|_| model.is_none()) {
        notes.push(format!("Troupe has no model alias `{alias}`; `troupe model list` gives the ids"));
    }
    providers::add(plan, file, if gateway.is_some() { GATEWAY } else { "anthropic" }, Ok(found));
}
