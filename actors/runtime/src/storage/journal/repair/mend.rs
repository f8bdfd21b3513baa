//! Rebuilding one agent from its salvaged records.

use rusqlite::Connection;
use troupe_core::{Agent, Event};
use troupe_protocol::{
    AgentId, Timestamp,
    agent::{Outcome, Status, Summary},
};

use crate::storage::journal::{
    Record,
    error::JournalError,
    read,
    schema::key,
    write::{self, Change},
};

pub(super) struct Mended {
    pub(super) agent: Agent,
    /// Records that could not be read.
    pub(super) lost: u64,
    /// Lost records that no checkpoint covers, so that the agent's state lacks them too.
    forgotten: u64,
    /// The agent's last record is among the forgotten ones.
    pub(super) lost_its_end: bool,
    /// Added after its last old record, and not yet written.
    added: Vec<Record>,
    now: Timestamp,
}

impl Mended {
    /// Puts a stand-in in each gap up to `version`, and replays the agent. `rebirth` is asked for its
    /// first record if that is lost.
    pub(super) fn replay(
        connection: &Connection,
        id: AgentId,
        version: u64,
        now: Timestamp,
        rebirth: impl Fn() -> Option<Record>,
    ) -> Result<Self, JournalError> {
        let checkpoint = read::checkpoint(connection, id);
        let covered = checkpoint.as_ref().map_or(0, Agent::version);
        let gaps = gaps(connection, id, version.max(covered))?;
        // The next release will not read this checkpoint, so write the birth record again from it.
        let birth = checkpoint.as_ref().and_then(|agent| {
            let born = Event::Born { profile: agent.profile()?.clone(), queued: false };
            Some(Record::new(1, agent.summary()?.created, &born))
        });
        for &seq in &gaps {
            let known = if seq == 1 { birth.clone().or_else(&rebirth) } else { None };
            write::insert(connection, id, &known.unwrap_or_else(|| Record::new(seq, now, &Event::Lost)))?;
        }
        let agent = read::agent(connection, id)?;
        Ok(Self {
            lost_its_end: agent.version() > covered && gaps.last() == Some(&agent.version()),
            agent,
            lost: gaps.len() as u64,
            forgotten: gaps.iter().filter(|&&seq| seq > covered).count() as u64,
            added: Vec::new(),
            now,
        })
    }

    pub(super) fn add(&mut self, event: &Event) {
        self.agent.apply(event, self.now);
        self.record(event);
    }

    /// For an event that a step has already applied.
    pub(super) fn record(&mut self, event: &Event) {
        self.added.push(Record::new(0, self.now, event));
    }

    /// Restores state from the agent's old row where lost records left it out of date.
    pub(super) fn make_amends(&mut self, old: Option<&Summary>) {
        let Some(replayed) = self.agent.summary().filter(|_| self.forgotten > 0) else { return };
        match (old.map(|row| row.status), replayed.status) {
            (Some(Status::Stopped), status) if status != Status::Stopped => {
                self.add(&Event::Halted { outcome: Outcome::Stopped });
            }
            (Some(status), Status::Queued) if status != Status::Queued => self.add(&Event::Activated),
            _ => {}
        }
    }

    /// Writes the added records and the agent's row.
    pub(super) fn store(mut self, connection: &Connection) -> Result<(), JournalError> {
        let first = self.agent.version() + 1 - self.added.len() as u64;
        (first..).zip(&mut self.added).for_each(|(seq, record)| record.seq = seq);
        // Records may be missing from the middle of a step, which only waking the agent completes.
        let busy = self.agent.is_busy() || self.forgotten > 0 || !self.added.is_empty();
        let with_checkpoint = self.agent.version() >= read::RECORDS_PER_CHECKPOINT;
        Ok(write::write(connection, &Change::append(&self.agent, self.added, busy, with_checkpoint))?)
    }
}

/// The numbers that no record has, up to the last record or `version`, whichever is greater.
fn gaps(connection: &Connection, id: AgentId, version: u64) -> rusqlite::Result<Vec<u64>> {
    let mut statement = connection.prepare_cached("SELECT seq FROM records WHERE agent = ? ORDER BY seq")?;
    let (mut gaps, mut next) = (Vec::new(), 1);
    for seq in statement.query_map([key(id)], |row| row.get::<_, u64>(0))? {
        let seq = seq?;
        gaps.extend(next..seq);
        next = seq + 1;
    }
    gaps.extend(next..=version);
    Ok(gaps)
}
