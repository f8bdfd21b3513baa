//! What a worker checks as it starts: whether its home has moved, or was restored while the agent was at work.

use troupe_core::{Input, Rollback};

use super::Worker;
use crate::storage::session::SessionDir;

impl Worker {
    pub(super) fn changes_of_home(&self) -> impl Iterator<Item = Input> + use<> {
        let row = self.agent.summary();
        let moved_from = row
            .as_ref()
            .and_then(|row| SessionDir::of_row(row)?.moved_from(&self.deps.settings.session_root()));
        let restored_at = self
            .deps
            .restored_at
            .filter(|&at| self.agent.needs_kernel() && row.is_some_and(|row| row.last_record < at));
        let rollback =
            restored_at.map(|rolled_back| Box::new(Rollback { rolled_back, ..Rollback::default() }));
        moved_from.map(|from| Input::Relocated { from }).into_iter().chain(rollback.map(Input::RolledBack))
    }
}
