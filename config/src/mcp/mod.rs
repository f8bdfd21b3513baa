//! `mcpServers` in settings.json.

mod edit;
mod template;

use std::{collections::BTreeMap, path::PathBuf};

use serde_json::Value;

pub use self::template::Template;
use crate::{
    ConfigError,
    document::Section,
    values::{Parsed, Paths, any_text, flag, list, one_of, text, web_url},
};

pub(crate) const SECTION: &str = "mcpServers";
const TYPES: [(&str, bool); 3] = [("stdio", false), ("http", true), ("streamable-http", true)];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct McpServer {
    pub transport: McpTransport,
    /// Servers run outside the sandbox, so a sandboxed agent may call only those that say so.
    pub allow_sandboxed: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum McpTransport {
    Stdio { command: String, args: Vec<String>, env: BTreeMap<String, Template>, cwd: Option<PathBuf> },
    Http { url: String, headers: BTreeMap<String, Template> },
}

impl McpTransport {
    /// Its `type` in the file.
    pub fn name(&self) -> &'static str {
        self.into()
    }

    /// Its `env` or its `headers`.
    pub fn templates(&self) -> &BTreeMap<String, Template> {
        match self {
            Self::Stdio { env: templates, .. } | Self::Http { headers: templates, .. } => templates,
        }
    }

    /// The environment variables that those name.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.templates().values().flat_map(Template::variables)
    }
}

impl McpServer {
    pub(crate) fn read(keys: &mut Section, paths: Paths) -> Result<Self, ConfigError> {
        let is_http = keys.get("type", one_of(&TYPES))?;
        let command = keys.get("command", text(|command| Ok(command.to_owned())))?;
        let args = keys.get("args", list(any_text))?.unwrap_or_default();
        let env = templates(keys, "env", is_variable, "one that an environment variable can have")?;
        let cwd = keys.get("cwd", paths.folder())?;
        let url = keys.get("url", text(web_url))?;
        let headers = headers(keys)?;
        let allow_sandboxed = keys.get("allow_sandboxed", flag)?.unwrap_or(false);
        let transport = if is_http.unwrap_or(command.is_none() && url.is_some()) {
            if !env.is_empty() {
                return Err(keys.invalid("env", "left out for an http server, which takes `headers`"));
            }
            let url = url.ok_or_else(|| keys.invalid("url", "set to the server's URL"))?;
            McpTransport::Http { url: url.into(), headers }
        } else {
            if !headers.is_empty() {
                return Err(keys.invalid("headers", "left out for a stdio server, which takes `env`"));
            }
            let missing = || keys.invalid("command", "set to the program that starts the server");
            McpTransport::Stdio { command: command.ok_or_else(missing)?, args, env, cwd }
        };
        Ok(Self { transport, allow_sandboxed })
    }
}

pub(crate) fn headers(keys: &mut Section) -> Result<BTreeMap<String, Template>, ConfigError> {
    templates(keys, "headers", is_header, "one that an HTTP header can have")
}

fn templates(
    keys: &mut Section,
    key: &str,
    is_name: fn(&str) -> bool,
    expected: &str,
) -> Result<BTreeMap<String, Template>, ConfigError> {
    let names = keys.within(key).keys()?;
    if !names.iter().all(|name| is_name(name)) {
        return Err(keys.invalid(key, format!("a table in which each name is {expected}")));
    }
    let mut templates = BTreeMap::new();
    for name in names {
        templates.extend(keys.within(key).get(&name, template)?.map(|template| (name, template)));
    }
    Ok(templates)
}

fn template(value: &Value) -> Parsed<Template> {
    match value {
        Value::Number(_) | Value::Bool(_) => Template::parse(&value.to_string()),
        _ => Template::parse(&any_text(value)?),
    }
}

fn is_variable(name: &str) -> bool {
    !name.is_empty() && !name.contains(|c: char| c == '=' || c.is_whitespace() || c.is_control())
}

fn is_header(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c))
}
