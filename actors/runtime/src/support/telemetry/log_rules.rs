//! What the program around a node needs to write its log. The node installs no subscriber of its own.

use std::{borrow::Cow, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::watch;
use tracing::level_filters::LevelFilter;
use troupe_config::LogLevel;

use crate::support::settings::Current;

/// A node's `log_level` and keys. Clones share what [`LogRules::changed`] brings.
#[derive(Clone)]
pub struct LogRules {
    changes: watch::Receiver<Arc<Current>>,
    /// A copy, because an event may be logged while the settings are locked for an edit.
    current: Arc<Mutex<Arc<Current>>>,
}

impl LogRules {
    pub(crate) fn new(mut changes: watch::Receiver<Arc<Current>>) -> Self {
        let current = Arc::new(Mutex::new(changes.borrow_and_update().clone()));
        Self { changes, current }
    }

    /// Waits for the next edit or key, and takes it in. Returns false once the node is gone.
    pub async fn changed(&mut self) -> bool {
        let is_changed = self.changes.changed().await.is_ok();
        let newest = self.changes.borrow_and_update().clone();
        *self.current.lock() = newest;
        is_changed
    }

    pub fn level(&self) -> LevelFilter {
        match self.current.lock().config.telemetry.log_level {
            LogLevel::Error => LevelFilter::ERROR,
            LogLevel::Warn => LevelFilter::WARN,
            LogLevel::Info => LevelFilter::INFO,
            LogLevel::Debug => LevelFilter::DEBUG,
            LogLevel::Trace => LevelFilter::TRACE,
        }
    }

    /// Replaces every provider key that the node knows.
    pub fn blank_keys<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.current.lock().blank_keys(text)
    }
}
