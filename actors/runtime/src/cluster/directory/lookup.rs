//! Finding an agent from what a user typed: an id, an id prefix, a name, a path or `name@node`.

use troupe_protocol::{NodeId, Refusal, RefusalKind, agent::Status};

use super::{Directory, Row};

const LISTED_CANDIDATES: usize = 10;
/// With no minimum, a deleted agent's name such as `b` would match any id that starts with it.
const SHORTEST_PREFIX: usize = 4;

pub(crate) fn resolve(
    directory: &Directory,
    text: &str,
    node_name: impl Fn(NodeId) -> String,
) -> Result<Row, Refusal> {
    let text = text.trim();
    if let Some(row) = text.parse().ok().and_then(|id| directory.get(id)) {
        return match row.status {
            Status::Deleted => {
                Err(RefusalKind::NotFound.because(format!("agent {text} ({}) was deleted", row.name)))
            }
            _ => Ok(row),
        };
    }
    let (path, node) = text.split_once('@').map_or((text, None), |(path, node)| (path, Some(node)));
    let is_on_node = |row: &Row| node.is_none_or(|node| node_name(row.node) == node);
    let last = path.rsplit('/').next().unwrap_or(path);

    // A name such as `c1` is also the start of many ids, so names come first.
    let mut found = directory.named(last);
    let by_id = last.parse().ok().and_then(|id| directory.get(id));
    found.extend(by_id.filter(|row| row.status != Status::Deleted && row.name != last));
    found.retain(|row| is_on_node(row) && ends_with_path(directory, row, path));
    if found.is_empty() && path.len() >= SHORTEST_PREFIX {
        found = directory.with_id_prefix(path);
        found.retain(is_on_node);
    }
    match found.as_slice() {
        [row] => Ok(Row::clone(row)),
        [] if directory.has_unreadable_rows() => Err(RefusalKind::NotFound.because(format!(
            "cannot find {text:?}, and some agents' rows are damaged. Run `troupe doctor --fix`."
        ))),
        [] => Err(RefusalKind::NotFound
            .because(format!("there is no agent {text:?}. `troupe list --all` shows them all."))),
        several => {
            let describe =
                |row: &Row| format!("\n  {}  {}@{}", row.id, path_of(directory, row), node_name(row.node));
            let listed: String = several.iter().rev().take(LISTED_CANDIDATES).map(describe).collect();
            let count = several.len();
            Err(RefusalKind::Usage.because(format!(
                "{text:?} is ambiguous: it fits {count} agents. Use an id. The newest:{listed}"
            )))
        }
    }
}

fn lineage(directory: &Directory, row: &Row) -> impl Iterator<Item = Row> {
    std::iter::successors(Some(row.clone()), |row| directory.get(row.parent?)).take(row.depth as usize + 1)
}

fn ends_with_path(directory: &Directory, row: &Row, path: &str) -> bool {
    let mut lineage = lineage(directory, row);
    path.rsplit('/')
        .all(|part| lineage.next().is_some_and(|row| row.name == part || part.parse() == Ok(row.id)))
}

fn path_of(directory: &Directory, row: &Row) -> String {
    let mut names: Vec<String> = lineage(directory, row).map(|row| row.name.clone()).collect();
    names.reverse();
    names.join("/")
}
