//! `compact` and `history`: compacting the caller's own conversation, and reading it, compacted parts included.

use troupe_protocol::{
    Refusal, RefusalKind,
    compaction::{CompactionStatus, HistoryEntry, HistoryMatches, SEARCH_BYTES, SEARCH_MATCHES},
};

use super::Caller;
use crate::{agents::AgentError, storage::journal::Search};

impl Caller<'_> {
    pub(super) async fn compaction_status(self) -> Result<CompactionStatus, AgentError> {
        self.agent().act(|step| Ok(step.compaction_status())).await
    }

    /// A turn cannot compact before the calling cell ends, so only an idle agent's compaction is waited for.
    pub(super) async fn compact(self, instructions: Option<String>) -> Result<CompactionStatus, AgentError> {
        self.act_once(move |step| step.compact(instructions.as_deref())).await?;
        self.agent().until(|agent| (!agent.is_compacting_at_rest()).then_some(())).await?;
        self.compaction_status().await
    }

    pub(super) async fn search_history(
        self,
        text: String,
        after: u64,
        limit: usize,
    ) -> Result<HistoryMatches, Refusal> {
        if text.is_empty() || text.len() > SEARCH_BYTES {
            return Err(RefusalKind::Usage.because(format!(
                "a search needs a text of 1 to {SEARCH_BYTES} bytes, and this has {}",
                text.len()
            )));
        }
        if !(1..=SEARCH_MATCHES).contains(&limit) {
            let message = format!("limit must be from 1 to {SEARCH_MATCHES}, not {limit}");
            return Err(RefusalKind::Limit.because(message));
        }
        // Skip the searching cell, whose code contains the search text.
        let except = self.agent().read(|agent| agent.running_reply()).await?;
        Ok(self.api.journal.search(self.profile.spec.id, Search { text, after, limit, except }).await?)
    }

    pub(super) async fn history_entry(self, seq: u64) -> Result<HistoryEntry, Refusal> {
        self.api.journal.message(self.profile.spec.id, seq).await?.ok_or_else(|| {
            RefusalKind::NotFound.because(format!(
                "your history has no message {seq}. The numbers have gaps: take one from `history.search`."
            ))
        })
    }
}
