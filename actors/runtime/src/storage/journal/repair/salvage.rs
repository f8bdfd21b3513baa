//! Copying every row that passes its check from damaged pages into a new journal.

use std::collections::BTreeMap;

use rusqlite::{Connection, params};
use troupe_core::Event;
use troupe_protocol::{
    AgentId,
    mail::{Body, Envelope},
};

use super::pages::{
    Pages, RawRow,
    Value::{self, Integer, Null, Text},
};
use crate::storage::journal::{
    fact::Fact,
    scan::AgentRow,
    schema::{agent_of, checksum},
};

#[derive(Default)]
pub(super) struct Salvage {
    /// The directory's rows. They are not copied, since most are made again from the records.
    pub(super) rows: BTreeMap<AgentId, AgentRow>,
    /// For each agent, the sender and number of the record that spawned it.
    pub(super) spawns: BTreeMap<AgentId, (AgentId, u64)>,
}

pub(super) fn salvage(pages: &Pages, into: &Connection) -> rusqlite::Result<Salvage> {
    let mut salvage = Salvage::default();
    let (mut shelved, mut last_records) = (Vec::new(), BTreeMap::<AgentId, u64>::new());
    for RawRow { rowid, values } in pages.rows() {
        let run = |sql: &str, values: &[&dyn rusqlite::ToSql]| into.prepare_cached(sql)?.execute(values);
        match (rowid, &values[..]) {
            (None, &[Integer(agent), Integer(seq), Integer(at), Integer(sum), Text(ref body)])
                if is_sound(sum, &[agent, seq, at], body) =>
            {
                let Ok(event) = serde_json::from_str(body) else { continue };
                if let Event::Posted { to, envelope: Envelope { body: Body::Spawn { .. }, .. } } = event {
                    salvage.spawns.insert(to, (agent_of(agent), seq.cast_unsigned()));
                }
                let last = last_records.entry(agent_of(agent)).or_default();
                *last = seq.cast_unsigned().max(*last);
                run("REPLACE INTO records VALUES (?, ?, ?, ?, ?)", params![agent, seq, at, sum, body])?;
            }
            (Some(agent), &[Null, Text(ref release), Integer(sum), Text(ref state)])
                if is_sound(sum, &[agent], state) =>
            {
                run("REPLACE INTO checkpoints VALUES (?, ?, ?, ?)", params![agent, release, sum, state])?;
            }
            (None, [Text(kind), Text(key), Text(value)]) if is_a_fact(kind, value) => {
                run("REPLACE INTO facts VALUES (?, ?, ?)", params![kind, key, value])?;
            }
            (Some(agent), &[Null, Integer(version), Integer(busy), ref summary]) => {
                salvage.rows.extend(
                    AgentRow::parse(agent, version, busy != 0, text(summary)).map(|row| (row.id, row)),
                );
            }
            (Some(_), &[Integer(agent), Integer(version), _, _, _, _, _, ref summary]) => {
                shelved.extend(AgentRow::parse(agent, version, false, text(summary)));
            }
            _ => {}
        }
    }
    // The shelf's row of an agent that has made a record since is out of date.
    for row in
        shelved.into_iter().filter(|row| last_records.get(&row.id).is_none_or(|&last| last <= row.version))
    {
        salvage.rows.entry(row.id).or_insert(row);
    }
    Ok(salvage)
}

fn is_sound(sum: i64, numbers: &[i64], json: &str) -> bool {
    sum == i64::from(checksum(numbers, json.as_bytes()))
}

fn is_a_fact(kind: &str, value: &str) -> bool {
    Fact::ALL.into_iter().any(|fact| fact.as_str() == kind && fact.is_readable(value.as_bytes()))
}

fn text(value: &Value) -> Option<&[u8]> {
    if let Text(text) = value { Some(text.as_bytes()) } else { None }
}
