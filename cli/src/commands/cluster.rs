//! `node` and `move`.

use console::style;
use troupe_protocol::{
    client::{NodeHealth, NodeInfo, Request},
    host::Placement,
    peer::Role,
};

use crate::{
    arguments::{Cluster, Target},
    connection::{LocalHome, unpack},
    failure::Result,
    terminal::{self, table, text::one_line},
};

pub(super) async fn run(local: &LocalHome, command: Cluster) -> Result {
    let done = match command {
        Cluster::Invite => unpack!(local.call(Request::Invite).await?, Invite { token }),
        Cluster::List(format) => {
            let nodes = unpack!(local.call(Request::Nodes).await?, Nodes { nodes });
            let headings = ["NAME", "STATUS", "VOTER", "AGENTS", "VERSION", "ADDRESS", "LABELS"];
            return format.print_list(
                &nodes,
                &table::with_headings(headings, nodes.iter().map(row)),
                "no nodes",
            );
        }
        Cluster::Drain { node, cancel, timeout } => {
            let timeout_millis = timeout.map(|timeout| timeout.as_millis().try_into().unwrap_or(u64::MAX));
            local.call(Request::Drain { node: node.clone(), cancel, timeout_millis }).await?;
            if cancel { format!("{node} takes agents again") } else { format!("drained {node}") }
        }
        Cluster::Remove { node, others, force } => {
            let names = [std::slice::from_ref(&node), &others].concat().join(", ");
            local.call(Request::RemoveNode { node, others, force }).await?;
            format!("removed {names}")
        }
    };
    terminal::print_line(&done)
}

pub(super) async fn move_agent(local: &LocalHome, Target { agent, format }: Target, to: Placement) -> Result {
    let moved =
        unpack!(local.call(Request::Move { agent, to, timeout_millis: None }).await?, Agent { agent });
    format.print(&moved, &format!("{} is on {}, working in {}", moved.name, moved.node, moved.cwd))
}

fn row(node: &NodeInfo) -> [String; 7] {
    let status = match node.status {
        NodeHealth::Up => style("up").green(),
        NodeHealth::Draining => style("draining").yellow(),
        NodeHealth::Down => style("down").red(),
    };
    let labels: Vec<String> = node.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    [
        one_line(&node.name) + if node.current { " (this node)" } else { "" },
        node.via.as_ref().map_or(status.to_string(), |relay| format!("{status} via {}", one_line(relay))),
        match (node.voter, node.role) {
            (true, _) => "yes",
            (false, Role::Server) => "no",
            (false, Role::Client) => "no (client)",
        }
        .to_owned(),
        format!("{} ({} at work)", node.agents, node.running),
        one_line(node.version.as_deref().unwrap_or("-")),
        one_line(node.address.as_deref().unwrap_or("-")),
        one_line(&labels.join(", ")),
    ]
}
