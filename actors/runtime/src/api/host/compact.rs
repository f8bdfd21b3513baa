//! `compact.status` and `compact.run`.

use troupe_protocol::compaction::CompactionStatus;

use super::Caller;
use crate::agents::AgentError;

impl Caller<'_> {
    pub(super) async fn compaction_status(self) -> Result<CompactionStatus, AgentError> {
        self.agent().act(|step| Ok(step.compaction_status())).await
    }

    /// A turn cannot compact before the calling cell ends, so only an idle agent's compaction is waited for.
    pub(super) async fn compact(self, instructions: Option<String>) -> Result<CompactionStatus, AgentError> {
        self.agent().act(move |step| step.compact(instructions.as_deref())).await?;
        self.agent().until(|agent| (!agent.is_compacting_at_rest()).then_some(())).await?;
        self.compaction_status().await
    }
}
