//! `node` and `move`.

use console::style;
use troupe_protocol::{
    client::{NodeHealth, NodeInfo, Request},
    host::Placement,
};

use crate::{
    arguments::{Format, Target},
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
        ["NAME", "STATUS", "VOTER", "AGENTS", "ADDRESS", "LABELS"],
        nodes.iter().map(row),
    ))
}

pub(super) async fn move_agent(place: &Place, Target { agent, format }: Target, to: Placement) -> Result {
    let moved =
        unpack!(Session::open(place).await?.call(&Request::Move { agent, to }).await?, Agent { agent });
    if format.json {
        return terminal::print_json(&moved);
    }
    terminal::print_line(&format!("{} is on {}, working in {}", moved.name, moved.node, moved.cwd))
}

pub(super) async fn drain(place: &Place, node: String, cancel: bool) -> Result {
    let done = if cancel { format!("{node} takes agents again") } else { format!("drained {node}") };
    Session::open(place).await?.call(&Request::Drain { node, cancel }).await?;
    terminal::print_line(&done)
}

pub(super) async fn remove(place: &Place, node: String) -> Result {
    let done = format!("removed {node}");
    Session::open(place).await?.call(&Request::RemoveNode { node }).await?;
    terminal::print_line(&done)
}

fn row(node: &NodeInfo) -> [String; 6] {
    let status = match node.status {
        NodeHealth::Up => style("up").green(),
        NodeHealth::Draining => style("draining").yellow(),
        NodeHealth::Down => style("down").red(),
    };
    let labels: Vec<String> = node.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    [
        one_line(&node.name) + if node.current { " (this node)" } else { "" },
        node.via.as_ref().map_or(status.to_string(), |relay| format!("{status} via {}", one_line(relay))),
        if node.voter { "yes" } else { "no" }.to_owned(),
        format!("{} ({} at work)", node.agents, node.running),
        one_line(node.address.as_deref().unwrap_or("-")),
        one_line(&labels.join(", ")),
    ]
}
