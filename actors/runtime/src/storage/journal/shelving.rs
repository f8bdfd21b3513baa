//! Moving rows to and from the shelf, inside the writer's transaction.

use rusqlite::{Connection, OptionalExtension, params};
use troupe_protocol::{AgentId, NodeId, agent::Summary, peer::Bucket};

use super::{read, schema::key, shelf, tally::Tally, to_json};

/// The agent also stays in `agents` if it is busy or its stored version differs, so that the next start looks at it.
pub(super) fn shelve(connection: &Connection, row: &Summary, here: NodeId) -> rusqlite::Result<()> {
    let id = key(row.id);
    let has_records = read::stored_version(connection, row.id)? > 0;
    let version = if has_records && row.node == here { row.version } else { 0 };
    remove(connection, row.id)?;
    let (active, folder) = (row.active().0.cast_signed(), row.parent.is_none().then(|| row.folder()));
    let values = params![id, version, key(row.root), active, row.name, row.cwd, folder, to_json(row)];
    connection.prepare_cached("INSERT INTO shelf VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?.execute(values)?;
    count(connection, row, 1)?;
    let sql = "DELETE FROM agents WHERE id = ? AND version = ? AND NOT busy";
    connection.prepare_cached(sql)?.execute(params![id, version]).map(drop)
}

/// Comes before a change to part of a row. The shelf keeps its copy, which the directory may be reading.
pub(super) fn copy_back(connection: &Connection, agent: AgentId) -> rusqlite::Result<()> {
    let sql = "INSERT OR IGNORE INTO agents SELECT id, version, 0, summary FROM shelf WHERE id = ?";
    connection.prepare_cached(sql)?.execute([key(agent)]).map(drop)
}

/// The directory must have the agent's family in memory.
pub(super) fn remove(connection: &Connection, agent: AgentId) -> rusqlite::Result<()> {
    let mut statement = connection.prepare_cached("SELECT id, summary FROM shelf WHERE id = ?")?;
    let Some(old) = statement.query_row([key(agent)], |row| Ok(shelf::parse(row))).optional()? else {
        return Ok(());
    };
    connection.prepare_cached("DELETE FROM shelf WHERE id = ?")?.execute([key(agent)])?;
    old.map_or(Ok(()), |old| count(connection, &old, -1))
}

/// The directory must not be open.
pub(super) fn empty(connection: &Connection) -> rusqlite::Result<()> {
    connection.execute_batch(
        "INSERT OR IGNORE INTO agents SELECT id, version, 0, summary FROM shelf;
         DELETE FROM shelf; DELETE FROM tallies;",
    )
}

fn count(connection: &Connection, row: &Summary, sign: i64) -> rusqlite::Result<()> {
    let sql = "INSERT INTO tallies VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT DO UPDATE SET
        agents = agents + ?3, failed = failed + ?4, stopped = stopped + ?5, kernels = kernels + ?6,
        digest = digest + ?7";
    let Tally { agents, failed, stopped, kernels, digest } = Tally::of(row);
    let sums = [agents, failed, stopped, kernels, digest].map(|sum| sign * sum);
    let place = [row.node.0.cast_signed(), Bucket::of(row.root).0.into()];
    connection.prepare_cached(sql)?.execute(rusqlite::params_from_iter(place.iter().chain(&sums))).map(drop)
}
