//! All that decides what a server is, with its variables filled in. When this changes, the server is replaced.

use std::{collections::BTreeMap, mem, path::PathBuf};

use serde_json::Value;
use troupe_config::{McpOAuth, McpServer, McpTransport, Template};
use troupe_kernel::{Keys, Secret};
use troupe_protocol::{
    Refusal,
    environment::{Environment, expand_home},
};

use super::Source;
use crate::{
    services::environments,
    storage::home::Home,
    support::{
        secrets::{appearances, is_secret},
        settings::{Current, misconfigured},
    },
};

#[derive(PartialEq, Eq)]
pub(super) struct Launch {
    pub(super) source: Source,
    pub(super) name: String,
    pub(super) target: Target,
    pub(super) entry: McpServer,
    secrets: Vec<Secret>,
}

#[derive(PartialEq, Eq)]
pub(super) enum Target {
    Program(Program),
    Web { url: String, headers: BTreeMap<String, String>, oauth: Option<McpOAuth> },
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
    /// The home's servers are everyone's, and have no `family`. The others take their variables and `PATH` from it,
    /// so that one project never gets the values of another's shell.
    pub(super) fn of(
        source: Source,
        name: &str,
        server: &McpServer,
        family: Option<&Environment>,
        current: &Current,
        home: &Home,
    ) -> Result<Self, Refusal> {
        let own = current.vault.own();
        let value_of = |variable: &str| match family {
            Some(family) => family.get(variable),
            None => current
                .vault
                .values(variable)
                .find(|value| !value.trim().is_empty())
                .or_else(|| own.get(variable)),
        };
        let remedy = match family {
            Some(_) => "continue the agent from that shell, with `troupe -c`",
            None => "run a command that reaches the node, such as `troupe list`",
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
        let fill = |template: &Template| {
            let value = template.fill(value_of).map_err(|variable| {
                misconfigured(format!(
                    "the MCP server {name:?} needs {variable}, which is unset or empty. Export it and {remedy}."
                ))
            })?;
            if keys.iter().any(|key| value.contains(key)) { Err(no_key()) } else { Ok(value) }
        };
        let mut filled = BTreeMap::new();
        for (field, template) in server.transport.templates() {
            filled.insert(field.clone(), fill(template)?);
        }

        let target = match &server.transport {
            McpTransport::Http { url, oauth, .. } => {
                Target::Web { url: fill(url)?, headers: filled.clone(), oauth: oauth.clone() }
            }
            McpTransport::Stdio { command, args, cwd, .. } => {
                let mut environment = environments::without_secrets(own, current);
                environment.0.remove("PWD");
                let path = family.and_then(|family| family.get("PATH"));
                environment.0.extend(path.map(|path| ("PATH".to_owned(), path.to_owned())));
                environment.0.extend(filled.clone());
                let command = fill(command)?;
                let cwd = match &source {
                    Source::Project(folder) => cwd.as_ref().or(Some(folder)),
                    Source::Home | Source::Editor(_) => cwd.as_ref(),
                };
                Target::Program(Program {
                    command: expand_home(command, own.get("HOME")).to_string_lossy().into_owned(),
                    args: args.iter().map(fill).collect::<Result<_, _>>()?,
                    environment,
                    // The home's servers never run in a project's folder, whose files `python -m` or `npx` would run.
                    cwd: cwd.cloned().unwrap_or_else(|| home.path().join("mcp")),
                    owns_cwd: cwd.is_none(),
                })
            }
        };
        let named = server.transport.variables().filter_map(|variable| Some((variable, value_of(variable)?)));
        let secrets =
            named.chain(given(&target, &filled)).flat_map(|(name, value)| secrets_in(name, value)).collect();
        Ok(Self { source, name: name.to_owned(), target, entry: server.clone(), secrets })
    }

    pub(super) fn is_of(&self, source: &Source, name: &str) -> bool {
        self.source == *source && self.name == name
    }

    /// A server may repeat its secrets in an error, and errors reach transcripts and logs.
    pub(super) fn blank(&self, text: &str) -> String {
        let (mut text, secrets) = (text.to_owned(), self.secrets.clone());
        Keys::of_secrets(move || secrets.clone()).blank(&mut text);
        text
    }

    /// Kernels blank the node's secrets in their output. They know nothing of the others, such as an editor's.
    pub(super) fn blank_result(&self, mut result: Value, current: &Current) -> Value {
        let mut unknown = self.secrets.clone();
        unknown.retain(|secret| !current.secrets().contains(secret));
        if !unknown.is_empty() {
            Keys::of_secrets(move || unknown.clone()).blank_json(&mut result);
        }
        result
    }
}

/// Each text that a server is given, with its name. That of an argument is the option before it, if any.
fn given<'a>(target: &'a Target, fields: &'a BTreeMap<String, String>) -> Vec<(&'a str, &'a str)> {
    let mut given: Vec<_> = fields.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
    match target {
        Target::Web { url, .. } => given.push(("url", url)),
        Target::Program(Program { args, .. }) => {
            let mut option = "";
            for argument in args {
                match argument.strip_prefix("--").map(|name| name.split_once('=').ok_or(name)) {
                    Some(Err(name)) => option = name,
                    Some(Ok(pair)) => given.push(pair),
                    None => given.push((mem::take(&mut option), argument)),
                }
            }
        }
    }
    given
}

fn secrets_in(name: &str, value: &str) -> Vec<Secret> {
    // A header's token may be repeated without its scheme.
    let token = ["Bearer ", "Basic "].iter().find_map(|scheme| value.strip_prefix(scheme)).unwrap_or(value);
    if is_secret(&name.replace('-', "_"), token) { appearances(name, token) } else { Vec::new() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_found_in_headers_urls_and_arguments() {
        let blanked = |target: Target, fields: &[(&str, &str)], text: &str| {
            let fields = fields.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
            let secrets: Vec<_> = given(&target, &fields)
                .into_iter()
                .flat_map(|(name, value)| secrets_in(name, value))
                .collect();
            let mut text = text.to_owned();
            Keys::of_secrets(move || secrets.clone()).blank(&mut text);
            text
        };
        let web =
            Target::Web { url: "http://a/?token=first-word".into(), headers: BTreeMap::new(), oauth: None };
        let headers =
            [("Authorization", "Bearer second-word"), ("X-Auth", "third-word"), ("X-Team", "payments")];
        assert_eq!(
            blanked(web, &headers, "first-word second-word third-word payments"),
            "[key] [key] [key] payments"
        );
        let program = Target::Program(Program {
            command: "shop".into(),
            args: ["--api-key", "first-word", "payments", "--token=second-word"].map(Into::into).into(),
            environment: Environment::default(),
            cwd: PathBuf::new(),
            owns_cwd: false,
        });
        assert_eq!(blanked(program, &[], "first-word second-word payments"), "[key] [key] payments");
    }
}
