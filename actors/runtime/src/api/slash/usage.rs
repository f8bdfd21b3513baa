//! `/usage`, from the directory, so that it answers while nodes are down.

use std::collections::HashMap;

use troupe_protocol::{AgentId, Refusal, agent::Status, conversation::Usage};

use super::{Call, budget};
use crate::cluster::directory::Row;

const HEADINGS: [&str; 7] = ["INPUT", "OUTPUT", "CACHE READ", "CACHE WRITE", "COST", "NODE", "AGENT"];

pub(super) fn run(call: &Call<'_>) -> Result<String, Refusal> {
    let (api, top) = (call.api, call.row()?);
    let tree = top_down(&top, api.directory.subtree(top.id));
    let total = api.directory.family_usage(top.id);
    let mut table = vec![HEADINGS.map(str::to_owned)];
    for row in &tree {
        let indent = "  ".repeat(row.depth.saturating_sub(top.depth) as usize);
        let stale = if api.cluster.is_up(row.node) { "" } else { " (as last heard)" };
        table.push(cells(row.usage, api.cluster.node_name(row.node), format!("{indent}{}{stale}", row.name)));
    }
    let deleted: Usage = tree.iter().map(|row| api.directory.deleted_usage(row)).sum();
    if deleted.tokens() > 0 {
        table.push(cells(deleted, String::new(), "deleted agents".to_owned()));
    }
    table.push(cells(total, String::new(), format!("total: {} tokens", total.tokens())));

    let mut lines = align(&table);
    if total.cost.is_some() && tree.iter().any(|row| row.usage.cost.is_none() && row.usage.tokens() > 0) {
        lines.push("The total cost leaves out the models whose price is unknown.".to_owned());
    }
    for row in &tree {
        lines.extend(budget::describe(call, row));
    }
    Ok(lines.join("\n"))
}

/// Each agent comes right before its own descendants.
fn top_down(top: &Row, mut rows: Vec<Row>) -> Vec<Row> {
    rows.retain(|row| row.status != Status::Deleted);
    rows.sort_by_key(|row| (row.created, row.name.clone()));
    let mut children: HashMap<Option<AgentId>, Vec<Row>> = HashMap::new();
    rows.into_iter().for_each(|row| children.entry(row.parent).or_default().push(row));
    let (mut ordered, mut pending) = (Vec::new(), vec![top.clone()]);
    while let Some(row) = pending.pop() {
        pending.extend(children.remove(&Some(row.id)).into_iter().flatten().rev());
        ordered.push(row);
    }
    ordered
}

fn cells(usage: Usage, node: String, agent: String) -> [String; 7] {
    let [input, output, read, written] =
        [usage.input, usage.output, usage.cache_read, usage.cache_write].map(|tokens| tokens.to_string());
    [
        input,
        output,
        read,
        written,
        usage.cost.map_or("unknown".to_owned(), |cost| cost.to_string()),
        node,
        agent,
    ]
}

/// The agent comes last, since only a terminal knows how wide its name is.
fn align(table: &[[String; 7]]) -> Vec<String> {
    let width = |column: usize| table.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; 6] = std::array::from_fn(width);
    let line = |[numbers @ .., node, agent]: &[String; 7]| {
        let numbers: Vec<_> =
            numbers.iter().zip(widths).map(|(cell, width)| format!("{cell:>width$}")).collect();
        format!("{}  {node:<width$}  {agent}", numbers.join("  "), width = widths[5])
    };
    table.iter().map(line).collect()
}
