//! Reading an agent's records for a dashboard: its marks and its pictures.

use troupe_core::{Event, marks};
use troupe_protocol::{
    AgentId, NodeId,
    conversation::Image,
    timeline::{AgentMarks, Mark},
};

use super::{Journal, JournalError, read};

impl Journal {
    /// Up to `limit` marks, from the records past `after`.
    pub(crate) async fn marks(
        &self,
        agent: AgentId,
        after: u64,
        limit: usize,
        node_name: impl Fn(NodeId) -> String + Send + 'static,
    ) -> Result<AgentMarks, JournalError> {
        self.read(move |connection| {
            let mut found = AgentMarks { agent, marks: Vec::new(), through: after };
            read::walk(connection, agent, after, |record| {
                let event = marks::mark(&record.event, &node_name);
                found.marks.extend(event.map(|event| Mark { at: record.at, event }));
                found.through = record.seq;
                found.marks.len() < limit
            })?;
            Ok(found)
        })
        .await
    }

    pub(crate) async fn picture(&self, agent: AgentId, seq: u64) -> Result<Option<Image>, JournalError> {
        self.read(move |connection| {
            let mut found = None;
            read::walk(connection, agent, seq.saturating_sub(1), |record| {
                if let Event::Attached { image } = record.event {
                    found = Some(image);
                }
                false
            })?;
            Ok(found)
        })
        .await
    }
}
