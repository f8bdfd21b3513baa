//! `agent_observe`: looking at a relative without waking it.

use troupe_protocol::{
    Refusal, RefusalKind,
    host::RecentMessage,
    peer::{PeerReply, PeerRequest},
    transcript::{Entry, Item},
};

use super::Caller;
use crate::cluster::{self, directory::Row};

const MOST_MESSAGES: usize = 100;

impl Caller<'_> {
    pub(super) fn observed(self, name: &str) -> Result<Row, Refusal> {
        self.relative(None, Some(name)).map(|(row, _)| row).or_else(|refusal| {
            let me = self.myself()?;
            if me.name == name || name.parse() == Ok(me.id) { Ok(me) } else { Err(refusal) }
        })
    }

    pub(super) async fn recent_messages(
        self,
        name: &str,
        limit: usize,
        max_chars: usize,
    ) -> Result<Vec<RecentMessage>, Refusal> {
        if !(1..=MOST_MESSAGES).contains(&limit) {
            return Err(
                RefusalKind::Limit.because(format!("limit must be from 1 to {MOST_MESSAGES}, not {limit}"))
            );
        }
        let row = self.observed(name)?;
        let entries = if row.node == self.api.cluster.id {
            self.api.journal.recent(row.id, limit).await?
        } else {
            let request = PeerRequest::Recent { agent: row.id, limit: limit as u32 };
            match self.api.cluster.route_to(&row)?.call(&request).await? {
                PeerReply::Entries(entries) => entries.0,
                _ => return Err(cluster::unexpected_reply()),
            }
        };
        Ok(entries.into_iter().filter_map(|entry| message(entry, max_chars)).collect())
    }
}

fn message(entry: Entry, max_chars: usize) -> Option<RecentMessage> {
    let (role, whole) = match entry.item {
        Item::Heard(letter) => ("user", troupe_core::prompt::letter(&letter)),
        Item::Reply { text, cells, .. } => {
            let parts = std::iter::once(text).chain(cells.into_iter().map(|cell| cell.code));
            ("assistant", parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n"))
        }
        Item::Result { result, .. } => ("tool", result.output),
        Item::Compacted(compacted) => ("user", compacted.summary),
        _ => return None,
    };
    let text: String = whole.chars().take(max_chars).collect();
    Some(RecentMessage { seq: entry.seq, role: role.to_owned(), truncated: text.len() < whole.len(), text })
}
