//! `mcp add`, `list` and `remove`. They work on the home's settings.json, and start no node.

use std::path::{self, Path};

use serde_json::{Map, Value, json};
use troupe_config::{McpServer, McpTransport};
use url::Url;

use crate::{
    arguments::{Format, McpServers, NewMcpServer},
    connection::LocalHome,
    failure::{Context, Exit, Result},
    terminal::{self, table, text},
};

pub(super) async fn run(local: &LocalHome, command: McpServers) -> Result {
    match command {
        McpServers::Add(new) => {
            let server =
                McpServer::add(local.home.path(), &local.environment, &new.name, entry(&new)?, new.force)?;
            local.reload_node().await;
            advise(&server);
            let done = format!("added the MCP server {}; it starts on first use", new.name);
            new.format.print(&describe(&new.name, &server), &done)
        }
        McpServers::List(format) => list(local, format),
        McpServers::Remove { name, format } => {
            McpServer::remove(local.home.path(), &name)?;
            local.reload_node().await;
            format.print(&json!({"name": name}), &format!("removed the MCP server {}", text::one_line(&name)))
        }
    }
}

fn entry(new: &NewMcpServer) -> Result<Value> {
    let is_url = |word: &str| word.starts_with("http://") || word.starts_with("https://");
    let mut entry = match new.command.as_slice() {
        [] => json!({"type": "http", "url": new.url}),
        [url] if is_url(url) => json!({"type": "http", "url": url}),
        [program, args @ ..] => {
            let is_relative = program.contains('/') && !program.starts_with(['/', '~']);
            let program = if is_relative { whole(Path::new(program))? } else { program.clone() };
            json!({"type": "stdio", "command": program, "args": args})
        }
    };
    if !new.env.is_empty() {
        entry["env"] = new.env.iter().map(|given| variable(given)).collect::<Map<_, _>>().into();
    }
    if !new.header.is_empty() {
        entry["headers"] =
            new.header.iter().map(|given| header(given)).collect::<Result<Map<_, _>>>()?.into();
    }
    if let Some(folder) = &new.cwd {
        entry["cwd"] = whole(folder)?.into();
    }
    if new.allow_sandboxed {
        entry["allow_sandboxed"] = true.into();
    }
    Ok(entry)
}

/// Makes the path absolute without resolving symlinks, because a virtual environment's Python is one.
fn whole(path: &Path) -> Result<String> {
    let absolute = path::absolute(path).context(format!("cannot find {}", path.display()))?;
    Ok(absolute.to_string_lossy().into_owned())
}

fn variable(given: &str) -> (String, Value) {
    match given.split_once('=') {
        Some((name, value)) => (name.to_owned(), value.into()),
        None => (given.to_owned(), format!("${{{given}}}").into()),
    }
}

fn header(given: &str) -> Result<(String, Value)> {
    let (name, value) =
        given.split_once(':').ok_or_else(|| Exit::Usage.because("write --header as 'NAME: VALUE'"))?;
    Ok((name.trim().to_owned(), value.trim().into()))
}

fn advise(server: &McpServer) {
    if let McpTransport::Stdio { args, cwd: None, .. } = &server.transport
        && let Some(path) = args.iter().map(Path::new).find(|path| path.is_relative() && path.exists())
    {
        terminal::warn(&format!(
            "the server does not run in this folder. If {path:?} is a path, add it again with --force, and the whole path or --cwd"
        ));
    }
}

fn list(local: &LocalHome, format: Format) -> Result {
    let servers = local.config()?.mcp_servers;
    let described: Vec<_> = servers.iter().map(|(name, server)| describe(name, server)).collect();
    let rows = servers.iter().map(|(name, server)| {
        let target = match &server.transport {
            McpTransport::Stdio { command, args, .. } => format!("{command} {}", args.join(" ")),
            McpTransport::Http { url, .. } => without_secrets(url),
        };
        let sandboxed = if server.allow_sandboxed { "allowed" } else { "refused" };
        [name, server.transport.name(), sandboxed, target.trim_end()].map(text::one_line)
    });
    let lines = table::with_headings(["NAME", "TYPE", "SANDBOXED", "SERVER"], rows);
    format.print_list(&described, &lines, "no MCP servers; `troupe mcp add` adds one")
}

fn describe(name: &str, server: &McpServer) -> Value {
    let (kind, allowed) = (server.transport.name(), server.allow_sandboxed);
    let names: Vec<_> = server.transport.templates().keys().collect();
    match &server.transport {
        McpTransport::Stdio { command, args, cwd, .. } => json!({
            "name": name, "type": kind, "command": command, "args": args, "env": names,
            "cwd": cwd.as_deref().map(Path::to_string_lossy), "allow_sandboxed": allowed,
        }),
        McpTransport::Http { url, .. } => json!({
            "name": name, "type": kind, "url": without_secrets(url), "headers": names, "allow_sandboxed": allowed,
        }),
    }
}

/// Drops the URL's password and query, which often hold a key.
fn without_secrets(url: &str) -> String {
    Url::parse(url).map(|url| url.origin().ascii_serialization() + url.path()).unwrap_or_default()
}
