//! All that decides what a server is, with its variables filled in. When this changes, the server is replaced.

use std::{collections::BTreeMap, path::PathBuf};

use troupe_config::{McpServer, McpTransport};
use troupe_protocol::{Refusal, environment::Environment};

use crate::{
    services::environments,
    storage::home::Home,
    support::{
        secrets::is_secret,
        settings::{Current, misconfigured},
    },
};

/// Shorter values turn up in other text by chance.
const SHORTEST_SECRET: usize = 8;

#[derive(PartialEq, Eq)]
pub(super) struct Launch {
    pub(super) target: Target,
    secrets: Vec<String>,
}

#[derive(PartialEq, Eq)]
pub(super) enum Target {
    Program(Program),
    Web { url: String, headers: BTreeMap<String, String> },
}

#[derive(PartialEq, Eq)]
pub(super) struct Program {
    pub(super) command: String,
    pub(super) args: Vec<String>,
    pub(super) environment: Environment,
    pub(super) cwd: PathBuf,
    /// The folder is Troupe's to create.
    pub(super) owns_cwd: bool,
}

impl Launch {
    pub(super) fn of(
        name: &str,
        server: &McpServer,
        current: &Current,
        home: &Home,
    ) -> Result<Self, Refusal> {
        let own = current.vault.own();
        let value_of = |variable: &str| {
            current
                .vault
                .values(variable)
                .find(|value| !value.trim().is_empty())
                .or_else(|| own.get(variable))
        };
        let no_key = || {
            misconfigured(format!(
                "the MCP server {name:?} is set to receive a provider's key, which no server gets. Give it a key of its own, in another variable."
            ))
        };
        let (key_variables, keys) = (current.config.key_variables(), current.keys());
        if server.transport.variables().any(|variable| key_variables.iter().any(|key| key == variable)) {
            return Err(no_key());
        }
        let mut filled = BTreeMap::new();
        for (field, template) in server.transport.templates() {
            let value = template.fill(value_of).map_err(|variable| {
                misconfigured(format!(
                    "the MCP server {name:?} needs {variable}, which is unset or empty. Export it and run a command that reaches the node, such as `troupe list`."
                ))
            })?;
            if keys.iter().any(|key| value.contains(key)) {
                return Err(no_key());
            }
            filled.insert(field.clone(), value);
        }

        let named = server.transport.variables().filter_map(|variable| Some((variable, value_of(variable)?)));
        let secrets = named
            .chain(filled.iter().map(|(field, value)| (field.as_str(), value.as_str())))
            .filter(|(name, value)| value.len() >= SHORTEST_SECRET && is_secret(name, value))
            .map(|(_, value)| value.to_owned())
            .collect();
        let target = match &server.transport {
            McpTransport::Http { url, .. } => Target::Web { url: url.clone(), headers: filled },
            McpTransport::Stdio { command, args, cwd, .. } => {
                let mut environment = environments::without_secrets(own, current);
                environment.0.remove("PWD");
                environment.0.extend(filled);
                Target::Program(Program {
                    command: match command.strip_prefix("~/").zip(own.get("HOME")) {
                        Some((rest, user)) => format!("{user}/{rest}"),
                        None => command.clone(),
                    },
                    args: args.clone(),
                    environment,
                    // Never a project's folder, whose files `python -m` or `npx` would run.
                    cwd: cwd.clone().unwrap_or_else(|| home.path().join("mcp")),
                    owns_cwd: cwd.is_none(),
                })
            }
        };
        Ok(Self { target, secrets })
    }

    /// A server may repeat its secrets in an error, and errors reach transcripts and logs.
    pub(super) fn blank(&self, text: &str) -> String {
        self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[secret]"))
    }
}
