//! What every other layer uses: supervision, time, files, settings, secrets and telemetry.

pub(crate) mod clock;
pub(crate) mod dotenv;
pub(crate) mod files;
#[cfg(test)]
pub(crate) mod fixtures;
pub(crate) mod folder_search;
pub(crate) mod folder_watch;
pub(crate) mod secrets;
pub(crate) mod settings;
pub(crate) mod shutdown;
pub(crate) mod supervision;
pub(crate) mod system;
pub(crate) mod telemetry;
pub(crate) mod vault;
pub(crate) mod watching;
