//! `node invite` and `node list`.

use console::style;
use troupe_protocol::client::{NodeHealth, NodeInfo, Request};

use crate::{
    arguments::Format,
    failure::Result,
    session::{Place, Session, unpack},
    terminal::{self, table, text::one_line},
};

pub(super) async fn invite(place: &Place) -> Result {
    terminal::print_line(&unpack!(
        Session::open(place).await?.call(&Request::Invite).await?,
        Invite { token }
    ))
}

pub(super) async fn list(place: &Place, format: Format) -> Result {
    let nodes = unpack!(Session::open(place).await?.call(&Request::Nodes).await?, Nodes { nodes });
    if format.json {
        return terminal::print_json(&nodes);
    }
    terminal::print_lines(&table::with_headings(
        ["NAME", "STATUS", "ADDRESS", "LABELS"],
        nodes.iter().map(row),
    ))
}

fn row(node: &NodeInfo) -> [String; 4] {
    let status = match node.status {
        NodeHealth::Up => style("up").green(),
        NodeHealth::Down => style("down").red(),
    };
    let labels: Vec<String> = node.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    [
        one_line(&node.name) + if node.current { " (this node)" } else { "" },
        status.to_string(),
        one_line(node.address.as_deref().unwrap_or("-")),
        one_line(&labels.join(", ")),
    ]
}
