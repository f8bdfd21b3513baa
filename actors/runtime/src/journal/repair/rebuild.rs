//! Making a consistent journal of salvaged rows: every agent replays, and none waits for what is gone.

use std::collections::{BTreeMap, BTreeSet};

use rusqlite::Connection;
use troupe_core::{Agent, Context, Event, Limits, ResultMode};
use troupe_protocol::{
    AgentId, NodeId, Timestamp,
    agent::{KernelState, Status, Summary},
    conversation::Usage,
    mail::Body,
};

use super::{Losses, mend::Mended};
use crate::journal::{
    JournalError, label,
    scan::{self, AgentRow},
    to_json,
    write::{Change, write},
};

const GONE: &str = "its records were lost to damage in the journal";
const INCOMPLETE: &str = "some of its records were lost to damage in the journal. It can still be sent mail";
const UNHEARD: &str = "it finished, but its report was lost to damage in the journal. Ask it again";
/// A desk has no turns and no children, so no limit bears on it.
const NO_LIMITS: Limits = Limits {
    max_depth: 0,
    max_running_children: 0,
    max_steps: 0,
    context_window: 0,
    result_mode: ResultMode::Message,
};

struct Rebuild<'a> {
    connection: &'a Connection,
    node: NodeId,
    now: Timestamp,
    /// Every agent's row as the new journal has it.
    directory: BTreeMap<AgentId, Summary>,
    /// Those whose state lacks some of their records.
    forgetful: BTreeSet<AgentId>,
    waits: Vec<Wait>,
    losses: Losses,
}

/// A parent on this node has yet to hear how a child's work ended.
struct Wait {
    parent: AgentId,
    child: AgentId,
    name: String,
}

pub(super) fn rebuild(
    connection: &Connection,
    mut rows: BTreeMap<AgentId, AgentRow>,
    node: NodeId,
    now: Timestamp,
) -> Result<Losses, JournalError> {
    let mut rebuild = Rebuild {
        connection,
        node,
        now,
        directory: BTreeMap::new(),
        forgetful: BTreeSet::new(),
        waits: Vec::new(),
        losses: Losses::default(),
    };
    let mut ids: BTreeSet<AgentId> = scan::authors(connection)?.found.into_iter().collect();
    ids.extend(rows.keys());
    ids.remove(&node.desk());
    for id in ids {
        rebuild.restore(id, rows.remove(&id))?;
    }
    rebuild.bury_the_traceless()?;
    rebuild.restore_desk()?;
    Ok(rebuild.losses)
}

impl Rebuild<'_> {
    fn restore(&mut self, id: AgentId, row: Option<AgentRow>) -> Result<(), JournalError> {
        let old = match row {
            Some(AgentRow { version: 0, summary: Some(summary), .. }) => return self.keep_only_row(summary),
            row => row.and_then(|row| row.summary),
        };
        let version = old.as_ref().map_or(0, |row| row.version);
        let mut mended = Mended::replay(self.connection, id, version, self.now)?;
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
            // Without the row nothing shows whether its last records are there, so its lanes skip ahead.
            mended.add(&Event::Lost);
        }
        mended.make_amends(old.as_ref());

        let summary = mended.agent.summary();
        if mended.lost > 0 {
            self.losses.records.push((label(id, summary.as_ref()), mended.lost));
        }
        if mended.forgotten > 0 {
            self.forgetful.insert(id);
        }
        self.losses.saved += 1;
        self.directory.extend(summary.map(|row| (id, row)));
        self.waits.extend(waits_of(&mended.agent));
        mended.store(self.connection)
    }

    /// For a tombstone, or another node's agent.
    fn keep_only_row(&mut self, row: Summary) -> Result<(), JournalError> {
        write(self.connection, &Change::Purge(row.id))?;
        write(self.connection, &Change::Rows(vec![(row.id, to_json(&row))]))?;
        self.directory.insert(row.id, row);
        Ok(())
    }

    /// Mail to a tombstone fails, where mail to an unknown agent would wait for ever.
    fn bury(&mut self, row: Summary) -> Result<(), JournalError> {
        self.forgetful.insert(row.id);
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

    /// Buries the children and roots that are known only from their relatives. If one is alive on another
    /// node after all, its own row has a higher version and replaces the tombstone.
    fn bury_the_traceless(&mut self) -> Result<(), JournalError> {
        let children = self.waits.iter().filter_map(|wait| {
            let parent = self.directory.get(&wait.parent)?;
            let (id, name, depth) = (wait.child, wait.name.clone(), parent.depth + 1);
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

    /// Whether the desk's last records are there cannot be known, so its lanes always skip ahead. It then
    /// tells each parent of a child that may never report. A parent that is not waiting ignores that.
    fn restore_desk(&self) -> Result<(), JournalError> {
        let mut desk = Mended::replay(self.connection, self.node.desk(), 0, self.now)?;
        desk.add(&Event::Lost);

        let context =
            Context { now: self.now, node_name: "", session_root: "", kernel_live: false, limits: NO_LIMITS };
        let mut step = desk.agent.step(context);
        let awaited: BTreeSet<AgentId> = self.waits.iter().map(|wait| wait.child).collect();
        for child in self.directory.values() {
            let Some(parent) = child.parent.filter(|parent| self.directory.contains_key(parent)) else {
                continue;
            };
            let has_reported = child.settled && !child.reporting;
            let reason = match (self.forgetful.contains(&child.id), child.status) {
                (true, Status::Deleted) => GONE,
                (true, _) => INCOMPLETE,
                _ if has_reported && awaited.contains(&child.id) && self.forgetful.contains(&parent) => {
                    UNHEARD
                }
                _ => continue,
            };
            step.report_lost(parent, child.id, reason.to_owned());
        }
        step.finish().events.iter().for_each(|event| desk.record(event));
        desk.store(self.connection)
    }
}

/// A child whose spawn is still in the outbox has yet to be born, and is not lost.
fn waits_of(parent: &Agent) -> impl Iterator<Item = Wait> {
    let is_unborn = |child| {
        parent.parcel(child).envelopes.iter().any(|envelope| matches!(envelope.body, Body::Spawn { .. }))
    };
    let awaited = parent.children().into_iter().filter(|child| parent.child_outcome(child).is_none());
    awaited.filter(move |child| !is_unborn(child.id)).map(|child| Wait {
        parent: parent.id(),
        child: child.id,
        name: child.name.clone(),
    })
}
