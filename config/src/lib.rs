//! Reads `config.toml`, `settings.json` and the logins of a home, and finds the model that a name stands for.
//!
//! It writes nothing but logins, providers, MCP servers and their approvals, and never looks at this process's own
//! environment: the caller passes the one that counts.
//! Whether a provider answers, or its key is good, is not checked here.

mod catalogue;
mod de;
mod document;
mod error;
mod file;
mod hooks;
mod host_rule;
mod logins;
mod mcp;
mod model_settings;
mod oauth;
mod presets;
mod provider;
mod provider_edit;
mod provider_set;
mod recovery;
mod repository;
mod sections;
#[cfg(test)]
mod tests;
mod values;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use smart_default::SmartDefault;
use troupe_protocol::{conversation::Cost, environment::Environment, oversight::HookEvent};

pub use crate::{
    catalogue::KnownModel,
    error::ConfigError,
    hooks::Hook,
    host_rule::{HostRule, parse_host},
    logins::{HeldLogin, Login},
    mcp::{McpEntry, McpOAuth, McpProject, McpServer, McpTransport, Template},
    provider::{APIS, ModelChoice, Provider},
    recovery::{Breaker, Degrade, FaultClass, Faults, LlmFallback, Retry, ToolRule},
    repository::{project_folders, project_top, repository_around},
    sections::{
        ChildResultMode, Children, Cluster, Harness, LogLevel, Refine, Repl, ResumeStrategy, Runtime,
        Session, Telemetry,
    },
};
use crate::{
    document::Document,
    provider_set::ProviderSet,
    values::{Paths, amount, flag, list},
};

const CONFIG_FILE: &str = "config.toml";
const SETTINGS_FILE: &str = "settings.json";

/// The text of both files, and the logins, at one moment.
#[derive(Debug, Clone, PartialEq, Eq, SmartDefault)]
pub struct Sources {
    pub config: String,
    pub settings: String,
    /// An error here is only a warning, because no backup of the logins is kept to fall back on.
    #[default(Ok(Vec::new()))]
    logins: Result<Vec<Login>, String>,
    /// Of projects' MCP servers. An error is only a warning here too.
    #[default(Ok(Default::default()))]
    approvals: Result<mcp::project::Approvals, String>,
}

impl Sources {
    /// With no logins.
    pub fn new(config: impl Into<String>, settings: impl Into<String>) -> Self {
        Self { config: config.into(), settings: settings.into(), ..Self::default() }
    }

    pub fn read(home: &Path) -> Result<Self, ConfigError> {
        let read = |name| file::read(&home.join(name));
        Ok(Self::new(read(CONFIG_FILE)?, read(SETTINGS_FILE)?).with_logins_in(home))
    }

    /// Replaces the logins and approvals with those that `home` has now, without reading its other files.
    #[must_use]
    pub fn with_logins_in(self, home: &Path) -> Self {
        let approvals = mcp::project::read_approvals(home).map_err(|error| error.to_string());
        Self { logins: logins::read(home).map_err(|error| error.to_string()), approvals, ..self }
    }

    /// The name and text of both files. The logins are left out, since they must not be copied.
    pub fn files(&self) -> [(&'static str, &str); 2] {
        [(CONFIG_FILE, &self.config), (SETTINGS_FILE, &self.settings)]
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Config {
    /// One line each, for the user to read. None of them stops a command.
    pub warnings: Vec<String>,
    pub runtime: Runtime,
    pub repl: Repl,
    pub harness: Harness,
    pub retry: Retry,
    pub breaker: Breaker,
    pub degrade: Degrade,
    pub faults: Faults,
    pub tools: BTreeMap<String, ToolRule>,
    pub telemetry: Telemetry,
    pub session: Session,
    pub children: Children,
    pub cluster: Cluster,
    /// For all the requests that this node sends in one local day.
    pub max_cost_per_day: Option<Cost>,
    pub refine: Refine,
    /// Folders of skills, beside the usual ones.
    pub skills: Vec<PathBuf>,
    pub mcp_servers: BTreeMap<String, McpEntry>,
    /// By folder, each `.mcp.json` as it was when the user approved it.
    pub mcp_projects: BTreeMap<PathBuf, McpProject>,
    pub hooks: BTreeMap<HookEvent, Vec<Hook>>,
    /// The hosts that every sandboxed family on this node may reach.
    pub sandbox_allow: Vec<HostRule>,
    set: ProviderSet,
}

impl Config {
    /// Whether kernels write snapshots.
    pub fn saves_variables(&self) -> bool {
        self.repl.persistent && self.session.enable_snapshot
    }

    /// A missing file counts as an empty one. Having no provider is an error only in [`Config::model`].
    pub fn load(home: &Path, environment: &Environment) -> Result<Self, ConfigError> {
        Self::parse(home, &Sources::read(home)?, environment)
    }

    pub fn parse(home: &Path, sources: &Sources, environment: &Environment) -> Result<Self, ConfigError> {
        let mut config = Document::toml(home.join(CONFIG_FILE), &sources.config)?;
        let mut settings = Document::json(home.join(SETTINGS_FILE), &sources.settings)?;
        let paths = Paths { home, environment };
        let cost = amount("US dollars", 0.0001..=1e6);
        let mut this = Self {
            set: ProviderSet::read(&mut config, sources.logins.clone().unwrap_or_default(), environment)?,
            runtime: config.section(&["runtime"]).read()?,
            repl: config.section(&["repl"]).read()?,
            harness: config.section(&["harness"]).read()?,
            retry: config.section(&["harness", "retry"]).read()?,
            breaker: config.section(&["harness", "circuit_breaker"]).read()?,
            degrade: config.section(&["harness", "degrade"]).read()?,
            cluster: config.section(&["cluster"]).read()?,
            max_cost_per_day: config.section(&["limits"]).get("max_cost_per_day", cost)?.map(Cost::from),
            faults: Faults::read(&mut config, &mut settings)?,
            tools: settings.section(&["tools"]).tables(|rule| rule.read())?,
            telemetry: settings.section(&["runtime"]).read()?,
            session: settings.section(&[]).read()?,
            children: settings.section(&["rlm"]).read()?,
            refine: settings.section(&["harness"]).read()?,
            skills: settings.section(&[]).get("skills", list(paths.folder()))?.unwrap_or_default(),
            mcp_servers: mcp::read_all(&mut settings, paths)?,
            mcp_projects: (sources.approvals.iter())
                .flat_map(|approvals| mcp::project::approved(approvals, environment))
                .collect(),
            hooks: hooks::read(settings.section(&["hooks"]))?,
            sandbox_allow: settings
                .section(&["sandbox"])
                .get("allow", list(values::text(str::parse)))?
                .unwrap_or_default(),
            warnings: Vec::new(),
        };

        let sessions = config.section(&["runtime"]).get("session_dir", paths.folder())?;
        this.runtime.session_dir = sessions.unwrap_or(home.join(this.runtime.session_dir));
        let state = config.section(&["harness"]).get("supplemental_state_dir", paths.folder())?;
        this.refine.state_dir = state.unwrap_or(home.join(this.refine.state_dir));
        let log = settings.section(&["runtime"]).get("recovery_log_path", paths.file())?;
        this.telemetry.recovery_log = log.unwrap_or(home.join(this.telemetry.recovery_log));
        this.refine.allowed =
            config.section(&["harness"]).get("allow_refine", flag)?.unwrap_or(this.refine.allowed);
        if settings.section(&["rlm", "admission"]).get("require_explicit_spawn", flag)? == Some(false) {
            settings.warn("`require_explicit_spawn: false` has no effect: nothing but `rlm` spawns an agent");
        }

        let unread = sources.logins.as_ref().err().map(|problem| format!("no login is used: {problem}"));
        let unread = unread.into_iter().chain(sources.approvals.as_ref().err().cloned());
        Ok(Self { warnings: [config.finish(), settings.finish(), Vec::from_iter(unread)].concat(), ..this })
    }

    /// Those that are configured, logged in to or found in the environment, the default one first.
    pub fn providers(&self) -> impl Iterator<Item = &Provider> {
        self.set.providers.iter()
    }

    pub fn provider(&self, name: &str) -> Option<&Provider> {
        self.set.find(name)
    }

    /// Every key from `troupe login`, in use or not.
    pub fn stored_keys(&self) -> impl Iterator<Item = &str> {
        let logins = self.set.logins.iter();
        let grants = logins.clone().filter_map(|login| login.grant.as_ref());
        let for_renewals = grants.flat_map(|grant| [&grant.refresh_token, &grant.client_secret]);
        logins.map(|login| &login.key).chain(for_renewals).filter_map(Option::as_deref)
    }

    /// The variables whose values a node takes from each client: the providers' keys, and those that MCP
    /// servers and headers name.
    pub fn wanted_variables(&self) -> Vec<String> {
        let named = self.mcp_servers.values().flatten().flat_map(|server| server.transport.variables());
        let headers = self.providers().flat_map(|provider| provider.headers.values());
        named
            .chain(headers.flat_map(Template::variables))
            .map(str::to_owned)
            .chain(self.key_variables())
            .collect()
    }
}
