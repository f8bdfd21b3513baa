//! Questions that cut across families, and so go to the shelf as well as to memory.

use std::{collections::HashSet, iter, path::Path, sync::Arc};

use futures_util::{Stream, StreamExt, stream};
use troupe_protocol::{
    AgentId, Timestamp,
    agent::{Status, Summary},
    peer::Bucket,
};

use super::{Directory, Row, oldest_first};
use crate::{
    storage::{journal::Shelf, session::SessionDir},
    support::files::blocking,
};

/// How many shelved roots are offered to go on with, from one folder and from any.
const LATEST_ROOTS: usize = 200;

impl Directory {
    /// Oldest first, as are those below.
    pub(super) fn named(&self, name: &str) -> Vec<Row> {
        self.find(|row| row.name == name, |shelf| shelf.named(name))
    }

    pub(super) fn roots_named(&self, name: &str) -> Vec<Row> {
        self.named(name).into_iter().filter(|row| row.parent.is_none()).collect()
    }

    pub(crate) fn with_id_prefix(&self, prefix: &str) -> Vec<Row> {
        let padded =
            |digit: &str| (prefix.to_owned() + &digit.repeat(16usize.saturating_sub(prefix.len()))).parse();
        match (padded("0"), padded("f")) {
            (Ok(first), Ok(last)) if !prefix.is_empty() => {
                let ids = first..=last;
                self.find(|row| ids.contains(&row.id), |shelf| shelf.with_ids(&ids))
            }
            _ => Vec::new(),
        }
    }

    /// The roots in memory, and the latest shelved ones of this folder and of any.
    pub(crate) fn latest_roots(&self, folder: &str) -> Vec<Row> {
        self.find(|row| row.parent.is_none(), |shelf| shelf.latest_roots(folder, LATEST_ROOTS))
    }

    /// Other agents work inside this session folder, as its agent's children may.
    pub(crate) fn has_workspace_sharers(&self, session: &SessionDir, except: Option<AgentId>) -> bool {
        let is_inside = |row: &Summary| Path::new(&row.cwd).starts_with(session.path());
        let sharers = self.find(is_inside, |shelf| shelf.working_in(&session.path().to_string_lossy()));
        sharers.iter().any(|row| Some(row.id) != except)
    }

    /// Every row that has changed since this time, tombstones included. Those in memory come first, and then the
    /// shelf a bucket at a time. No family is split between two parts. Each step blocks.
    pub(crate) fn parts(self: &Arc<Self>, since: Timestamp) -> impl Iterator<Item = Vec<Row>> + use<> {
        let tables = self.tables.read();
        let in_memory = tables.rows.values().filter(|row| row.active() >= since).cloned().collect();
        let given: HashSet<AgentId> = tables.families.keys().copied().collect();
        let filled: HashSet<Bucket> = tables.shelved.0.keys().map(|&(_, bucket)| bucket).collect();
        let directory = self.clone();
        let shelved = Bucket::all().filter(move |bucket| filled.contains(bucket)).map(move |bucket| {
            let rows = directory.shelf.iter().flat_map(|shelf| shelf.active_in(bucket, since));
            let rows: Vec<Summary> = rows.filter(|row| !given.contains(&row.root)).collect();
            // A family may have come back to memory meanwhile.
            let tables = directory.tables.read();
            rows.into_iter()
                .map(|row| tables.rows.get(&row.id).cloned().unwrap_or_else(|| Arc::new(row)))
                .collect()
        });
        iter::once(in_memory).chain(shelved)
    }

    /// [`Self::parts`], without blocking.
    pub(crate) fn scan(self: &Arc<Self>, since: Timestamp) -> impl Stream<Item = Vec<Row>> + Unpin + use<> {
        let next = |mut parts: Box<dyn Iterator<Item = Vec<Row>> + Send>| {
            blocking(move || Some((parts.next()?, parts)))
        };
        Box::pin(stream::unfold(Box::new(self.parts(since)) as _, next))
    }

    /// Reads the whole shelf, so it is for what a user seldom asks.
    pub(crate) async fn search(self: &Arc<Self>, test: impl Fn(&Row) -> bool) -> Vec<Row> {
        let (mut parts, mut found) = (self.scan(Timestamp::default()), Vec::new());
        while let Some(rows) = parts.next().await {
            found.extend(rows.into_iter().filter(|row| row.status != Status::Deleted && test(row)));
        }
        oldest_first(found.into_iter())
    }

    /// `test` is for the rows in memory, and `query` says the same of the shelf.
    fn find(&self, test: impl Fn(&Summary) -> bool, query: impl FnOnce(&Shelf) -> Vec<Summary>) -> Vec<Row> {
        let tables = self.tables.read();
        oldest_first(
            tables.rows.values().filter(|row| test(row)).cloned().chain(self.ask_shelf(&tables, query)),
        )
    }
}
