//! Checking all of a journal without changing it. A node may be writing to it meanwhile.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use rusqlite::Connection;
use troupe_protocol::AgentId;

use super::{
    error::JournalError,
    fact::Fact,
    label, read, repair,
    scan::{self, AgentRow},
    schema,
};

#[derive(Debug, Default)]
pub(crate) struct Inspection {
    pub(crate) agents: usize,
    pub(crate) records: u64,
    /// One line each. A sound journal has none.
    pub(crate) damage: Vec<String>,
}

/// Damage is a result here. An error means that the journal could not be judged.
pub(crate) fn inspect(path: &Path, user_outbox: AgentId) -> Result<Inspection, JournalError> {
    let mut inspection = Inspection::default();
    if repair::awaits_swap(path) {
        inspection.damage.push("a repair was interrupted at its last step".to_owned());
        return Ok(inspection);
    }
    let checked = schema::open_read_only(path).and_then(|mut connection| {
        let snapshot = connection.transaction()?;
        inspection.check_agents(&snapshot, user_outbox)?;
        inspection.check_facts(&snapshot)?;
        inspection.check_structure(&snapshot)
    });
    match checked {
        Err(JournalError::Damaged(cause)) => inspection.damage.push(format!("no agent can be read: {cause}")),
        checked => checked?,
    }
    Ok(inspection)
}

impl Inspection {
    fn check_agents(&mut self, connection: &Connection, user_outbox: AgentId) -> Result<(), JournalError> {
        let (shelved, rows) = (scan::shelved_rows(connection)?, scan::rows(connection)?);
        if !(shelved.is_whole && rows.is_whole) {
            self.damage.push("part of the directory of agents is unreadable".to_owned());
        }
        let rows: BTreeMap<AgentId, AgentRow> =
            shelved.found.into_iter().chain(rows.found).map(|row| (row.id, row)).collect();
        let mut residents: BTreeSet<AgentId> = scan::authors(connection)?.found.into_iter().collect();
        residents.extend(rows.values().filter(|row| row.version > 0).map(|row| row.id));

        for id in residents {
            let row = rows.get(&id);
            let mut last = 0;
            let walked = read::walk(connection, id, 0, |record| {
                last = record.seq;
                true
            });
            self.records += last;
            self.agents += usize::from(id != user_outbox);
            let cause = match (walked, row) {
                (Err(JournalError::Damaged(_)), _) => format!("record {} is unreadable or missing", last + 1),
                (Err(error), _) => return Err(error),
                // A row at version 0 is a tombstone whose records are about to be removed.
                (Ok(()), Some(row)) if row.version == last || row.version == 0 => continue,
                (Ok(()), _) => "its row in the directory is lost".to_owned(),
            };
            let owner = if id == user_outbox {
                "the node's own outbox".to_owned()
            } else {
                format!("agent {}", label(id, row.and_then(|row| row.summary.as_ref())))
            };
            self.damage.push(format!("{owner}: {cause}"));
        }
        Ok(())
    }

    fn check_facts(&mut self, connection: &Connection) -> Result<(), JournalError> {
        for fact in Fact::ALL {
            if !scan::facts(connection, fact, |json| fact.is_readable(json).then_some(()))?.is_whole {
                self.damage.push(format!("part of the stored {}s is unreadable", fact.as_str()));
            }
        }
        Ok(())
    }

    /// Finds damage that reads have not hit yet, such as a broken list of free pages.
    fn check_structure(&mut self, connection: &Connection) -> Result<(), JournalError> {
        let verdict = connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get::<_, String>(0));
        let verdict = match verdict.map_err(JournalError::from) {
            Err(JournalError::Damaged(cause)) => cause,
            verdict => verdict?,
        };
        if verdict != "ok" {
            self.damage.push(format!("SQLite's check fails: {}", verdict.lines().last().unwrap_or_default()));
        }
        Ok(())
    }
}
