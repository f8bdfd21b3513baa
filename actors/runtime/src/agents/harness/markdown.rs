//! Each harness as a Markdown file, for people to read. Failing to write one stops nothing.

use std::{fmt::Write, fs, path::PathBuf};

use troupe_core::harness::Ledger;
use troupe_protocol::AgentId;

use crate::support::{
    files::{self, blocking},
    settings::Settings,
};

/// The file of `root`'s family or, with None, of the global harness.
pub(crate) fn path(settings: &Settings, root: Option<AgentId>) -> PathBuf {
    let name = root.map_or("global.md".to_owned(), |root| format!("families/{root}.md"));
    settings.current().config.refine.state_dir.join(name)
}

/// A harness that has never been used has no file.
pub(crate) async fn write(settings: &Settings, root: Option<AgentId>, ledger: &Ledger) {
    if ledger.revision() == 0 {
        return;
    }
    let mut text = format!(
        "# Harness at revision {}\n\nTroupe writes this file from its journal, and never reads it.\n",
        ledger.revision()
    );
    for entry in ledger.entries() {
        let _ = write!(text, "\n## {}\n\n`{}`, revision {}", entry.title, entry.key(), entry.revision);
        let _ = write!(text, "\n\n{}\n", entry.content.trim_end());
    }
    let path = path(settings, root);
    blocking(move || {
        if fs::read(&path).is_ok_and(|written| written == text.as_bytes()) {
            return;
        }
        let folder = path.parent().map_or(Ok(()), files::create_private_dir);
        if let Err(error) = folder.and_then(|()| files::write_durably(&path, text.as_bytes())) {
            tracing::warn!("cannot write {}: {error}", path.display());
        }
    })
    .await;
}
