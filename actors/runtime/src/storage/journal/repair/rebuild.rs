//! Making a consistent journal of salvaged rows: every agent replays, and none waits for what is gone.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use rusqlite::Connection;
use serde::de::IgnoredAny;
use troupe_core::{Agent, Child, Context, Event};
use troupe_protocol::{
    AgentId, NodeId,
    agent::{KernelState, Status, Summary},
    conversation::Usage,
    mail::{Body, Parcel},
};

use super::{Losses, mend::Mended, salvage::Salvage};
use crate::storage::journal::{
    Record,
    error::JournalError,
    fact::Fact,
    label, read,
    scan::{self, AgentRow},
    write::{Change, write},
};

const GONE: &str = "its records were lost to damage in the journal";
const INCOMPLETE: &str = "its latest records were lost to damage in the journal. It can still be sent mail";

struct Rebuild<'a> {
    connection: &'a Connection,
    node: NodeId,
    context: Context<'a>,
    spawns: BTreeMap<AgentId, (AgentId, u64)>,
    /// Every agent's row as the new journal has it.
    directory: BTreeMap<AgentId, Summary>,
    /// Agents that may never send the report that their parents expect, and why.
    silenced: BTreeMap<AgentId, &'static str>,
    /// Parents on this node, each with a child whose report it still waits for.
    waits: Vec<(AgentId, Child)>,
    losses: Losses,
}

pub(super) fn rebuild(
    connection: &Connection,
    Salvage { mut rows, spawns }: Salvage,
    node: NodeId,
    context: Context<'_>,
) -> Result<Losses, JournalError> {
    let mut rebuild = Rebuild {
        connection,
        node,
        context,
        spawns,
        directory: BTreeMap::new(),
        silenced: BTreeMap::new(),
        waits: Vec::new(),
        losses: Losses::default(),
    };
    let mut ids: BTreeSet<AgentId> = scan::authors(connection)?.found.into_iter().collect();
    ids.extend(rows.keys());
    ids.remove(&node.user_outbox());
    for id in ids {
        rebuild.restore(id, rows.remove(&id))?;
    }
    rebuild.bury_the_traceless()?;
    rebuild.restore_user_outbox()?;
    rebuild.note_missing_facts()?;
    Ok(rebuild.losses)
}

impl Rebuild<'_> {
    fn restore(&mut self, id: AgentId, row: Option<AgentRow>) -> Result<(), JournalError> {
        let old = match row {
            Some(AgentRow { version: 0, summary: Some(summary), .. }) => return self.keep_only_row(summary),
            row => row.and_then(|row| row.summary),
        };
        let version = old.as_ref().map_or(0, |row| row.version);
        let rebirth = || self.rebirth(id, old.as_ref());
        let mut mended = Mended::replay(self.connection, id, version, self.context.now, rebirth)?;
        let was_deleted = old.as_ref().is_some_and(|row| row.status == Status::Deleted);
        if mended.agent.profile().is_none() || (was_deleted && !mended.agent.is_deleted()) {
            if !was_deleted {
                self.losses.gone.push(label(id, old.as_ref()));
            }
            return match old {
                Some(row) => self.bury(Summary { version: mended.agent.version() + 1, ..row }),
                None => Ok(write(self.connection, &Change::Purge(id))?),
            };
        }
        if old.is_none() {
            // Without the row, the agent's last records may be missing unnoticed, so its lanes skip ahead.
            mended.add(&Event::Lost);
        }
        mended.make_amends(old.as_ref());

        let summary = mended.agent.summary();
        if mended.lost > 0 {
            self.losses.records.push((label(id, summary.as_ref()), mended.lost));
        }
        if mended.lost_its_end {
            self.silenced.insert(id, INCOMPLETE);
        }
        self.losses.saved += 1;
        self.directory.extend(summary.map(|row| (id, row)));
        self.waits.extend(waits_of(&mended.agent));
        mended.store(self.connection)
    }

    /// Rebuilds an agent's first record by redelivering its spawn, if the sender's record of that is here.
    fn rebirth(&self, id: AgentId, row: Option<&Summary>) -> Option<Record> {
        let &(from, seq) = self.spawns.get(&id)?;
        let mut posted = None;
        let take = |record| {
            posted = Some(record);
            false
        };
        read::walk(self.connection, from, seq - 1, take).ok()?;
        let read::Stored { at, event: Event::Posted { envelope, .. }, .. } = posted? else { return None };

        // The setting may have changed since.
        let folder = row.and_then(|row| Path::new(&row.session_dir).parent()?.to_str());
        let mut agent = Agent::new(id);
        let mut step =
            agent.step(Context { session_root: folder.unwrap_or(self.context.session_root), ..self.context });
        step.deliver(&Parcel { from, to: id, envelopes: vec![envelope] }).ok()?;
        step.finish().events.first().map(|born| Record::new(1, row.map_or(at, |row| row.created), born))
    }

    /// For a tombstone, or another node's agent.
    fn keep_only_row(&mut self, row: Summary) -> Result<(), JournalError> {
        write(self.connection, &Change::Purge(row.id))?;
        write(self.connection, &Change::Rows(vec![row.clone()]))?;
        self.directory.insert(row.id, row);
        Ok(())
    }

    /// Writes a tombstone: mail to it fails, whereas mail to an unknown agent would wait for ever.
    fn bury(&mut self, row: Summary) -> Result<(), JournalError> {
        self.silenced.insert(row.id, GONE);
        self.keep_only_row(Summary {
            status: Status::Deleted,
            kernel: KernelState::None,
            usage: Usage::default(),
            settled: true,
            reporting: false,
            waiting: 0,
            activity: String::new(),
            ..row
        })
    }

    /// Writes tombstones for the children and roots known only from their relatives. If such an agent is alive on
    /// another node, its own row has a higher version and replaces the tombstone.
    fn bury_the_traceless(&mut self) -> Result<(), JournalError> {
        let children = self.waits.iter().filter_map(|(parent, child)| {
            let parent = self.directory.get(parent)?;
            let (id, name, depth) = (child.id, child.name.clone(), parent.depth + 1);
            Some(Summary { id, name, parent: Some(parent.id), depth, ..parent.clone() })
        });
        let roots = self.directory.values().filter(|row| row.node == self.node).map(|row| Summary {
            id: row.root,
            name: row.root.to_string(),
            parent: None,
            depth: 0,
            ..row.clone()
        });
        for row in children.chain(roots).collect::<Vec<_>>() {
            if !self.directory.contains_key(&row.id) {
                self.bury(Summary { node: self.node, version: 1, session_dir: String::new(), ..row })?;
            }
        }
        Ok(())
    }

    fn note_missing_facts(&mut self) -> Result<(), JournalError> {
        let lacks = |fact, key: String| {
            read::fact::<IgnoredAny>(self.connection, fact, &key).map(|found| found.is_none())
        };
        for row in self.directory.values().filter(|row| row.status != Status::Deleted) {
            if row.node != self.node {
                if !self.losses.members.contains(&row.node) && lacks(Fact::Member, row.node.to_string())? {
                    self.losses.members.push(row.node);
                }
            } else if row.parent.is_none() && lacks(Fact::Environment, row.id.to_string())? {
                self.losses.environments.push(label(row.id, Some(row)));
            }
        }
        Ok(())
    }

    /// Whether the user outbox's last records are there cannot be known, so its lanes always skip ahead. It then
    /// tells each parent of a child that may never report. A parent that is not waiting ignores that.
    fn restore_user_outbox(&self) -> Result<(), JournalError> {
        let mut user_outbox =
            Mended::replay(self.connection, self.node.user_outbox(), 0, self.context.now, || None)?;
        user_outbox.add(&Event::Lost);

        let mut step = user_outbox.agent.step(self.context);
        for (&child, reason) in &self.silenced {
            let parent = self.directory.get(&child).and_then(|row| row.parent);
            if let Some(parent) = parent.filter(|parent| self.directory.contains_key(parent)) {
                step.report_lost(parent, child, (*reason).to_owned());
            }
        }
        step.finish().events.iter().for_each(|event| user_outbox.record(event));
        user_outbox.store(self.connection)
    }
}

/// A child whose spawn is still in the outbox has yet to be born, and is not lost.
fn waits_of(parent: &Agent) -> impl Iterator<Item = (AgentId, Child)> {
    let is_unborn = |child| {
        parent.parcel(child).envelopes.iter().any(|envelope| matches!(envelope.body, Body::Spawn { .. }))
    };
    let awaited = parent.children().into_iter().filter(|child| parent.child_outcome(child).is_none());
    awaited.filter(move |child| !is_unborn(child.id)).map(|child| (parent.id(), child.clone()))
}
