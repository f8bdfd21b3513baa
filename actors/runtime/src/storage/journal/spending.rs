//! What agents have spent lately. That of a deleted agent outlasts its records, so that a day's total never drops.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use troupe_core::marks;
use troupe_protocol::{AgentId, Timestamp, conversation::Usage};

use super::{Fact, Journal, JournalError, read, schema::key};

/// Every time zone's midnight starts such a period.
const PERIOD_MILLIS: u64 = 15 * 60 * 1000;
const KEPT_MILLIS: u64 = 2 * 24 * 60 * 60 * 1000;

/// By the start of each period.
type Periods = BTreeMap<u64, Usage>;

#[derive(Serialize, Deserialize)]
struct Deleted {
    agent: AgentId,
    periods: Periods,
}

impl Journal {
    pub(crate) async fn spent_since(&self, agent: AgentId, since: Timestamp) -> Result<Usage, JournalError> {
        Ok(total(self.periods(agent, since).await?.values()))
    }

    pub(crate) async fn spent_by_deleted(&self, since: Timestamp) -> Result<Usage, JournalError> {
        let deleted = self.all::<Deleted>(Fact::DeletedSpending).await?;
        Ok(total(deleted.iter().flat_map(|deleted| deleted.periods.range(since.0..)).map(|(_, usage)| usage)))
    }

    /// Before its records are purged, which also syncs this.
    pub(crate) async fn keep_spending(&self, agent: AgentId, now: Timestamp) -> Result<(), JournalError> {
        let periods = self.periods(agent, Timestamp(now.0.saturating_sub(KEPT_MILLIS))).await?;
        if periods.is_empty() {
            return Ok(());
        }
        self.set_unsynced(Fact::DeletedSpending, agent.to_string(), &Deleted { agent, periods }).await
    }

    pub(crate) async fn drop_old_spending(&self, now: Timestamp) -> Result<(), JournalError> {
        let mut old = self.all::<Deleted>(Fact::DeletedSpending).await?;
        old.retain(|deleted| deleted.periods.range(now.0.saturating_sub(KEPT_MILLIS)..).next().is_none());
        let removals =
            old.iter().map(|old| self.set(Fact::DeletedSpending, old.agent.to_string(), None::<&()>));
        futures_util::future::try_join_all(removals).await.map(drop)
    }

    /// Reads backwards, so that older records cost nothing.
    async fn periods(&self, agent: AgentId, since: Timestamp) -> Result<Periods, JournalError> {
        self.read(move |connection| {
            let sql = "SELECT seq, at, checksum, body FROM records WHERE agent = ? ORDER BY seq DESC";
            let mut statement = connection.prepare_cached(sql)?;
            let (mut rows, mut periods) = (statement.query([key(agent)])?, Periods::new());
            while let Some(record) = rows.next()?.map(|row| read::record(agent, row)).transpose()?
                && record.at >= since
            {
                if let Some(usage) = marks::spent(&record.event) {
                    *periods.entry(record.at.0 - record.at.0 % PERIOD_MILLIS).or_default() += usage;
                }
            }
            Ok(periods)
        })
        .await
    }
}

fn total<'a>(parts: impl Iterator<Item = &'a Usage>) -> Usage {
    let mut total = Usage::default();
    parts.for_each(|part| total += *part);
    total
}
