//! Reading a whole table as far as damage allows: from its start up to a bad page, then from its end.

use rusqlite::{Connection, OptionalExtension, Params, Row};
use troupe_protocol::{
    AgentId,
    agent::{Status, Summary},
};

use super::{error::JournalError, fact::Fact, schema::agent_of};

pub(super) struct Scan<T> {
    pub(super) found: Vec<T>,
    /// Nothing was left out.
    pub(super) is_whole: bool,
}

impl<T> Scan<T> {
    pub(super) fn noting_damage(self, table: &str) -> Vec<T> {
        if !self.is_whole {
            tracing::error!("{}", JournalError::Damaged(format!("part of {table} is unreadable")));
        }
        self.found
    }
}

/// A row of the directory.
pub(super) struct AgentRow {
    pub(super) id: AgentId,
    pub(super) version: u64,
    pub(super) busy: bool,
    /// A user outbox has none.
    pub(super) summary: Option<Summary>,
}

impl AgentRow {
    /// Rows have no checksum, but their parts must agree.
    pub(super) fn parse(key: i64, version: i64, busy: bool, summary: Option<&[u8]>) -> Option<Self> {
        let (id, version) = (agent_of(key), u64::try_from(version).ok()?);
        let summary: Option<Summary> = summary.map(serde_json::from_slice).transpose().ok()?;
        let agrees = |summary: &Summary| {
            summary.id == id
                && (version == 0 || version == summary.version || summary.status == Status::Deleted)
        };
        summary.as_ref().is_none_or(agrees).then_some(Self { id, version, busy, summary })
    }
}

pub(super) fn rows(connection: &Connection) -> Result<Scan<AgentRow>, JournalError> {
    from_both_ends(connection, "SELECT id, version, busy, summary FROM agents ORDER BY id", [], agent_row)
}

pub(super) fn shelved_rows(connection: &Connection) -> Result<Scan<AgentRow>, JournalError> {
    from_both_ends(connection, "SELECT id, version, 0, summary FROM shelf ORDER BY rowid", [], agent_row)
}

fn agent_row(row: &Row<'_>) -> Option<AgentRow> {
    let summary = row.get_ref(3).ok()?.as_bytes_or_null().ok()?;
    AgentRow::parse(row.get(0).ok()?, row.get(1).ok()?, row.get(2).ok()?, summary)
}

pub(super) fn facts<T>(
    connection: &Connection,
    fact: Fact,
    parse: impl Fn(&[u8]) -> Option<T>,
) -> Result<Scan<T>, JournalError> {
    from_both_ends(
        connection,
        "SELECT value FROM facts WHERE kind = ? ORDER BY key",
        [fact.as_str()],
        |row| parse(row.get_ref(0).ok()?.as_bytes().ok()?),
    )
}

/// The agents that have records, with one seek for each.
pub(super) fn authors(connection: &Connection) -> Result<Scan<AgentId>, JournalError> {
    let mut scan = Scan { found: Vec::new(), is_whole: true };
    let forwards = ("SELECT agent FROM records WHERE agent >= ? ORDER BY agent LIMIT 1", i64::MIN, 1);
    let backwards = ("SELECT agent FROM records WHERE agent <= ? ORDER BY agent DESC LIMIT 1", i64::MAX, -1);
    for (sql, start, step) in [forwards, backwards] {
        let mut seek = || {
            let mut next = Some(start);
            while let Some(from) = next {
                let found: Option<i64> = connection.query_row(sql, [from], |row| row.get(0)).optional()?;
                scan.found.extend(found.map(agent_of));
                // Damage may put keys out of order, which must not cause an endless loop.
                next = found.filter(|&key| key == from || (key > from) == (step > 0));
                next = next.and_then(|key| key.checked_add(step));
            }
            Ok(())
        };
        if reaches_the_end(seek())? {
            break;
        }
        scan.is_whole = false;
    }
    Ok(scan)
}

/// `sql` ends in its `ORDER BY` column.
fn from_both_ends<T>(
    connection: &Connection,
    sql: &str,
    parameters: impl Params + Copy,
    parse: impl Fn(&Row<'_>) -> Option<T>,
) -> Result<Scan<T>, JournalError> {
    let mut scan = Scan { found: Vec::new(), is_whole: true };
    for direction in ["ASC", "DESC"] {
        let mut read = || {
            let mut statement = connection.prepare(&format!("{sql} {direction}"))?;
            let mut rows = statement.query(parameters)?;
            while let Some(row) = rows.next()? {
                let parsed = parse(row);
                scan.is_whole &= parsed.is_some();
                scan.found.extend(parsed);
            }
            Ok(())
        };
        if reaches_the_end(read())? {
            break;
        }
        scan.is_whole = false;
    }
    Ok(scan)
}

fn reaches_the_end(pass: rusqlite::Result<()>) -> Result<bool, JournalError> {
    match pass.map_err(JournalError::from) {
        Err(JournalError::Damaged(_)) => Ok(false),
        pass => pass.map(|()| true),
    }
}
