//! Every agent in the cluster, one row each. A node writes its own agents' rows and copies the others'.
//!
//! Another node's rows may lag, so no record of an agent's depends on one. The families that have slept longest are
//! not in memory, but on the journal's shelf.

mod digests;
mod lookup;
mod search;
mod shelving;
mod tombstones;

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Weak},
};

use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};
use troupe_protocol::{
    AgentId, NodeId, Timestamp,
    agent::{KernelState, Status, Summary},
    peer::Bucket,
};

pub(crate) use self::{digests::Outline, lookup::resolve};
use crate::{
    storage::journal::{Shelf, Tallies},
    support::watching,
};

pub(crate) type Row = Arc<Summary>;

#[derive(Default)]
pub(crate) struct Directory {
    tables: RwLock<Tables>,
    shelf: Option<Shelf>,
    changed: watch::Sender<()>,
    feeds: Mutex<Vec<Weak<Feed>>>,
}

#[derive(Default)]
struct Tables {
    rows: HashMap<AgentId, Row>,
    /// Roots are under None.
    children: HashMap<Option<AgentId>, Vec<AgentId>>,
    /// By root.
    families: HashMap<AgentId, Family>,
    /// Sums over the families that are not in memory.
    shelved: Tallies,
}

#[derive(Default)]
struct Family {
    members: Vec<AgentId>,
    /// When a user last named one of them.
    recalled: Timestamp,
}

/// The rows not yet sent to one peer. Changes to a row merge, so a slow peer builds no backlog.
#[derive(Default)]
pub(crate) struct Feed {
    stale: Mutex<HashSet<AgentId>>,
    /// Parts of the shelf, which go one at a time beside the changes.
    owed: Mutex<Vec<(NodeId, Bucket)>>,
    filled: Notify,
}

impl Feed {
    pub(crate) fn add(&self, ids: impl IntoIterator<Item = AgentId>) {
        self.stale.lock().extend(ids);
        self.filled.notify_one();
    }

    pub(crate) fn owe(&self, parts: Vec<(NodeId, Bucket)>) {
        self.owed.lock().extend(parts);
        self.filled.notify_one();
    }
}

impl Directory {
    /// Tombstones included.
    pub(crate) fn get(&self, id: AgentId) -> Option<Row> {
        let tables = self.tables.read();
        tables.rows.get(&id).cloned().or_else(|| self.ask_shelf(&tables, |shelf| shelf.row(id)).pop())
    }

    /// The rows that are not shelved, which include every agent with work, a timer or anything open. Oldest first.
    pub(crate) fn in_memory(&self) -> Vec<Row> {
        oldest_first(self.tables.read().rows.values().cloned())
    }

    /// The children of an agent, or with None the roots that are in memory. Oldest first.
    pub(crate) fn children(&self, parent: Option<AgentId>) -> Vec<Row> {
        match parent {
            Some(parent) => oldest_first(self.children_with_tombstones(parent).into_iter()),
            None => oldest_first(self.tables.read().children_of(None).cloned()),
        }
    }

    pub(crate) fn children_with_tombstones(&self, parent: AgentId) -> Vec<Row> {
        self.with_family(parent, |tables| tables.children_of(Some(parent)).cloned().collect())
    }

    pub(crate) fn has_more_children_than(&self, parent: AgentId, count: usize) -> bool {
        self.with_family(parent, |tables| {
            tables.children_of(Some(parent)).filter(|row| row.status != Status::Deleted).nth(count).is_some()
        })
    }

    pub(crate) fn children_named(&self, parent: Option<AgentId>, name: &str) -> Vec<Row> {
        let Some(id) = parent else { return self.roots_named(name) };
        self.with_family(id, |tables| {
            oldest_first(tables.children_of(parent).filter(|row| row.name == name).cloned())
        })
    }

    /// An agent and its descendants, each parent before its children.
    pub(crate) fn subtree(&self, top: AgentId) -> Vec<Row> {
        let mut rows = self.with_family(top, |tables| tables.subtree(top));
        rows.retain(|row| row.status != Status::Deleted);
        rows
    }

    /// Waits until `probe` finds something.
    pub(crate) async fn until<T>(&self, probe: impl FnMut() -> Option<T>) -> T {
        watching::until(self.changes(), probe).await
    }

    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// Notifies watchers when rows are unchanged but their meaning is not, as when a node goes down.
    pub(crate) fn touch(&self) {
        self.changed.send_replace(());
    }

    /// Writes the row of one of this node's agents, unless it has moved and its new node has published a row.
    pub(crate) fn publish(&self, row: Summary) {
        let (node, stage) = (row.node, row.stage());
        if let Some(row) = self.put(row, |known| known.node == node || known.stage() < stage) {
            self.pass_on(row.id);
        }
    }

    /// Adds a placeholder for an agent that this node admitted, unless the agent has published its own row.
    pub(crate) fn announce(&self, placeholder: Summary) {
        if let Some(row) = self.put(placeholder, |_| false) {
            self.pass_on(row.id);
        }
    }

    /// Stores a loaded or received row if it is newer. Kernel state and blocked reason change without a new record, so
    /// a row from the owner's ordered feed (`authoritative`) also wins at an equal version.
    pub(crate) fn merge(&self, row: Summary, authoritative: bool) -> Option<Row> {
        let stage = row.stage();
        self.put(row, |known| stage > known.stage() || (authoritative && stage == known.stage()))
    }

    /// Points a row at the node that has taken over its agent. It becomes a placeholder, because the old node
    /// may have shown a version that the new one has yet to reach.
    pub(crate) fn redirect(&self, id: AgentId, from: NodeId, to: NodeId) {
        let Some(old) = self.get(id).filter(|row| row.status != Status::Deleted) else { return };
        let row = Summary {
            node: to,
            kernel: KernelState::Asleep,
            blocked_reason: None,
            ..Summary::clone(&old).into_placeholder()
        };
        if self.put(row, |known| known.node == from).is_some() {
            self.pass_on(id);
        }
    }

    /// A feed that starts with every row in memory, and then gets those that change on this node.
    pub(crate) fn feed(&self) -> Arc<Feed> {
        let feed = Arc::new(Feed::default());
        let mut feeds = self.feeds.lock();
        feeds.retain(|feed| feed.strong_count() > 0);
        feeds.push(Arc::downgrade(&feed));
        feed.stale.lock().extend(self.tables.read().rows.keys());
        feed
    }

    /// Waits for the next rows to send.
    pub(crate) async fn next_rows(&self, feed: &Feed, limit: usize) -> Vec<Summary> {
        loop {
            let has_room = feed.stale.lock().len() < limit;
            let part = has_room.then(|| feed.owed.lock().pop()).flatten();
            if let Some((node, bucket)) = part {
                feed.add(self.bucket(node, bucket).iter().map(|row| row.id));
            }
            let ids: Vec<AgentId> = feed.stale.lock().extract_if(|_| true).take(limit).collect();
            if !ids.is_empty() {
                return ids.into_iter().filter_map(|id| self.get(id)).map(Arc::unwrap_or_clone).collect();
            }
            feed.filled.notified().await;
        }
    }

    fn put(&self, row: Summary, replaces: impl FnOnce(&Summary) -> bool) -> Option<Row> {
        let mut tables = self.tables.write();
        let known = match tables.families.contains_key(&row.root) || tables.rows.contains_key(&row.id) {
            true => tables.rows.get(&row.id).cloned(),
            false => self.ask_shelf(&tables, |shelf| shelf.row(row.id)).pop(),
        };
        // A parent and a root never change, and the indexes rely on that.
        if known.is_some_and(|known| {
            *known == row || (known.parent, known.root) != (row.parent, row.root) || !replaces(&known)
        }) {
            return None;
        }
        if let Some(shelf) = &self.shelf {
            tables.recall(shelf, row.root);
        }
        let row = Arc::new(row);
        tables.insert(row.clone());
        drop(tables);
        self.touch();
        Some(row)
    }

    pub(crate) fn pass_on(&self, id: AgentId) {
        for feed in self.feeds.lock().iter().filter_map(Weak::upgrade) {
            feed.add([id]);
        }
    }
}

impl Tables {
    fn insert(&mut self, row: Row) {
        if self.rows.insert(row.id, row.clone()).is_none() {
            self.children.entry(row.parent).or_default().push(row.id);
            self.families.entry(row.root).or_default().members.push(row.id);
        }
    }

    fn remove(&mut self, ids: &HashSet<AgentId>) {
        let keep_others = |members: &mut Vec<AgentId>| {
            members.retain(|id| !ids.contains(id));
            !members.is_empty()
        };
        self.rows.retain(|id, _| !ids.contains(id));
        self.children.retain(|_, children| keep_others(children));
        self.families.retain(|_, family| keep_others(&mut family.members));
    }

    /// Tombstones included.
    fn subtree(&self, top: AgentId) -> Vec<Row> {
        let mut rows: Vec<Row> = self.rows.get(&top).cloned().into_iter().collect();
        let mut next = 0;
        while let Some(parent) = rows.get(next).map(|row| row.id) {
            rows.extend(self.children_of(Some(parent)).cloned());
            next += 1;
        }
        rows
    }

    fn children_of(&self, parent: Option<AgentId>) -> impl Iterator<Item = &Row> {
        self.children.get(&parent).into_iter().flatten().filter_map(|id| self.rows.get(id))
    }
}

fn oldest_first(rows: impl Iterator<Item = Row>) -> Vec<Row> {
    let mut rows: Vec<Row> = rows.filter(|row| row.status != Status::Deleted).collect();
    rows.sort_by(|a, b| (a.created, a.depth, &a.name).cmp(&(b.created, b.depth, &b.name)));
    rows
}
