//! What adds to an agent's abilities: the harness that `/refine` edits, skills and MCP servers.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use troupe_protocol::environment::Environment;

use crate::{
    ConfigError,
    document::{Document, Section},
    values::{any_text, flag, folder, list, one_of, text, web_url},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RefineTarget {
    PromptNote,
    Memory,
    SkillDescription,
    SubagentSpec,
}

const TARGETS: [(&str, RefineTarget); 4] = [
    ("prompt_note", RefineTarget::PromptNote),
    ("memory", RefineTarget::Memory),
    ("skill_description", RefineTarget::SkillDescription),
    ("subagent_spec", RefineTarget::SubagentSpec),
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refine {
    /// Holds the global harness.
    pub state_dir: PathBuf,
    pub allowed: bool,
    pub targets: Vec<RefineTarget>,
    pub require_evidence: bool,
}

impl Default for Refine {
    fn default() -> Self {
        Self {
            state_dir: "harness".into(),
            allowed: true,
            targets: TARGETS.map(|(_, target)| target).into(),
            require_evidence: true,
        }
    }
}

impl Refine {
    pub(crate) fn read(
        config: &mut Document,
        settings: &mut Document,
        home: &Path,
        environment: &Environment,
    ) -> Result<Self, ConfigError> {
        let default = Self::default();
        let (mut config, mut settings) = (config.section(&["harness"]), settings.section(&["harness"]));
        Ok(Self {
            state_dir: config
                .get("supplemental_state_dir", text(|path| folder(path, home, environment)))?
                .unwrap_or_else(|| home.join(default.state_dir)),
            allowed: config.get("allow_refine", flag)?.unwrap_or(default.allowed),
            targets: settings.get("refine_targets", list(one_of(&TARGETS)))?.unwrap_or(default.targets),
            require_evidence: settings.get("require_evidence", flag)?.unwrap_or(default.require_evidence),
        })
    }
}

pub(crate) fn skill_folders(
    settings: &mut Document,
    home: &Path,
    environment: &Environment,
) -> Result<Vec<PathBuf>, ConfigError> {
    let folders = list(text(|path| folder(path, home, environment)));
    Ok(settings.section(&[]).get("skills", folders)?.unwrap_or_default())
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum McpServer {
    Stdio { command: String, args: Vec<String> },
    Http { url: String },
}

impl McpServer {
    pub(crate) fn read_all(settings: &mut Document) -> Result<BTreeMap<String, Self>, ConfigError> {
        let names = settings.section(&["mcpServers"]).keys()?;
        let read = |name: String| {
            Self::read(&mut settings.section(&["mcpServers", &name])).map(|server| (name, server))
        };
        names.into_iter().map(read).collect()
    }

    fn read(keys: &mut Section) -> Result<Self, ConfigError> {
        let is_http = keys.get("type", one_of(&[("stdio", false), ("http", true)]))?;
        let command = keys.get("command", text(|command| Ok(command.to_owned())))?;
        let args = keys.get("args", list(any_text))?.unwrap_or_default();
        let url = keys.get("url", text(web_url))?;
        if is_http.unwrap_or(command.is_none() && url.is_some()) {
            let url = url.ok_or_else(|| keys.wrong("url", "set to the server's URL".to_owned()))?;
            return Ok(Self::Http { url: url.into() });
        }
        let missing = || keys.wrong("command", "set to the program that starts the server".to_owned());
        Ok(Self::Stdio { command: command.ok_or_else(missing)?, args })
    }
}
