//! A node's folder, and where things are in it.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use data_encoding::HEXLOWER;
use troupe_net::local::HomeLock;
use troupe_protocol::{Refusal, RefusalKind, Timestamp, agent::AgentSpec, environment::Environment};

use crate::support::{files, settings};

/// The folder that holds one node's configuration, journal and socket.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Home(PathBuf);

/// This process's variables, less any whose name or value is not Unicode.
pub fn process_environment() -> Environment {
    std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
        .collect()
}

impl Home {
    /// A relative path is taken from the current folder.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self(std::path::absolute(&path).unwrap_or(path))
    }

    /// `TROUPE_HOME`, or else `~/.troupe`.
    pub fn from_environment(environment: &Environment) -> Result<Self, Refusal> {
        let named = environment.get("TROUPE_HOME").unwrap_or("~/.troupe");
        let Some(below_home) = named.strip_prefix("~/") else { return Ok(Self::new(named)) };
        let user_home = environment.get("HOME").map(PathBuf::from).or_else(std::env::home_dir);
        user_home.map(|folder| Self::new(folder.join(below_home))).ok_or_else(|| {
            RefusalKind::Config.because("HOME is not set. Set TROUPE_HOME to the folder for Troupe's data.")
        })
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Creates the folder, for its owner alone, unless it exists.
    pub fn create(&self) -> io::Result<()> {
        files::create_private_dir(&self.0)
    }

    /// Where a node that runs in the background writes its log.
    pub fn log_path(&self) -> PathBuf {
        self.0.join("node.log")
    }

    /// A node holds this home's lock, though it may not answer yet.
    pub fn has_node(&self) -> bool {
        HomeLock::is_held(&self.0).unwrap_or(false)
    }

    /// Returns the configuration's warnings.
    pub fn check_config(&self, environment: &Environment) -> Result<Vec<String>, Refusal> {
        settings::load(&self.0, environment).map(|config| config.warnings)
    }

    pub(crate) fn journal_path(&self) -> PathBuf {
        self.0.join("journal.db")
    }

    pub(crate) fn cluster_path(&self) -> PathBuf {
        self.0.join("cluster.db")
    }

    pub(crate) fn replicas_path(&self) -> PathBuf {
        self.0.join("replicas.db")
    }

    pub(crate) fn node_file(&self) -> PathBuf {
        self.0.join("node.json")
    }

    pub(crate) fn contexts_dir(&self) -> PathBuf {
        self.0.join("contexts")
    }

    /// Holds the time at which `troupe restore` filled this home.
    pub(crate) fn restore_mark(&self) -> PathBuf {
        self.0.join("restored")
    }

    pub(crate) fn restored_at(&self) -> Option<Timestamp> {
        fs::read_to_string(self.restore_mark()).ok()?.parse().ok().map(Timestamp)
    }

    pub(crate) fn unmerged_dir(&self) -> PathBuf {
        self.0.join("unmerged")
    }

    /// Holds what `%pip` installs for a project. What a sandboxed agent installs never runs outside a sandbox.
    pub(crate) fn packages_dir(&self, spec: &AgentSpec) -> PathBuf {
        let project = spec.site.project.clone().unwrap_or_else(|| spec.root.to_string());
        let digest = ring::digest::digest(&ring::digest::SHA256, project.as_bytes());
        let kind = if spec.sandbox { "-sandboxed" } else { "" };
        self.0.join("packages").join(HEXLOWER.encode(&digest.as_ref()[..8]) + kind)
    }

    /// Whether a keeper runs, in the background or under `troupe serve`. It may be between two nodes.
    #[doc(hidden)]
    pub fn has_keeper(&self) -> bool {
        self.keeper_locks().iter().any(|lock| files::is_locked(lock))
    }

    /// The files that a keeper in the background, and one in the foreground, lock for as long as they live.
    #[doc(hidden)]
    pub fn keeper_locks(&self) -> [PathBuf; 2] {
        ["keeper.lock", "serve.lock"].map(|name| self.path().join(name))
    }

    #[doc(hidden)]
    pub fn kernels_dir(&self) -> PathBuf {
        self.0.join("kernels")
    }
}
