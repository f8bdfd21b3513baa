//! Installs a skill's dependencies in a folder of their own, outside the kernels' environment.

use std::path::Path;

use super::{Python, command};

#[derive(Debug, Clone, Copy)]
pub struct Dependencies<'a> {
    pub requirements: &'a [String],
    /// The skill's folder, where relative paths start.
    pub source: &'a Path,
    /// Must exist. It gets one subfolder for each kind of interpreter.
    pub folder: &'a Path,
    /// Nothing is built, so no package's code runs.
    pub wheels_only: bool,
}

impl Dependencies<'_> {
    /// Whether `folder` holds a complete installation for any interpreter.
    pub fn are_in(folder: &Path) -> bool {
        let mut entries = folder.read_dir().into_iter().flatten().flatten();
        entries.any(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
    }
}

impl Python {
    /// Concurrent calls wait on a lock, and only the first installs. Dropping the future ends the installer and
    /// leaves nothing installed. The error is the end of pip's output.
    pub async fn install(&self, dependencies: Dependencies<'_>) -> Result<(), String> {
        let Dependencies { requirements, source, folder, wheels_only } = dependencies;
        let mut install = self.driver_command("skills.install", &self.origin);
        install.args([folder, source]).arg(if wheels_only { "wheels" } else { "any" }).args(requirements);
        command::install(&mut install).await.map_err(|failure| failure.to_string())
    }
}
