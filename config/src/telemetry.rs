//! What a node tells about itself: its logs and metrics.

use std::path::{Path, PathBuf};

use troupe_protocol::environment::Environment;

use crate::{
    ConfigError,
    document::Document,
    values::{count, folder, one_of, text},
};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
    Trace,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Telemetry {
    pub log_level: LogLevel,
    pub recovery_log: PathBuf,
    /// On loopback.
    pub metrics_port: Option<u16>,
}

impl Default for Telemetry {
    fn default() -> Self {
        Self { log_level: LogLevel::default(), recovery_log: "logs/recovery.log".into(), metrics_port: None }
    }
}

impl Telemetry {
    pub(crate) fn read(
        settings: &mut Document,
        home: &Path,
        environment: &Environment,
    ) -> Result<Self, ConfigError> {
        // Python's names for the levels work too.
        let levels = [
            ("critical", LogLevel::Error),
            ("error", LogLevel::Error),
            ("warn", LogLevel::Warn),
            ("warning", LogLevel::Warn),
            ("info", LogLevel::Info),
            ("debug", LogLevel::Debug),
            ("trace", LogLevel::Trace),
        ];
        let file = |path: &str| match path.rsplit('/').next() {
            Some("" | "." | ".." | "~") => Err("the path of a file, not of a folder".to_owned()),
            _ => folder(path, home, environment),
        };
        let mut keys = settings.section(&["runtime"]);
        Ok(Self {
            log_level: keys.get("log_level", one_of(&levels))?.unwrap_or_default(),
            recovery_log: keys
                .get("recovery_log_path", text(file))?
                .unwrap_or_else(|| home.join(Self::default().recovery_log)),
            metrics_port: keys.get("metrics_port", count(1..=u16::MAX.into()))?.map(|port| port as u16),
        })
    }
}
