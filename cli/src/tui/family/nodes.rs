//! The nodes' health, and how the agents are spread over them.

use ratatui::text::Span;
use troupe_protocol::client::{NodeHealth, NodeInfo};

use super::{Tree, rows::Counts, styles};
use crate::{
    terminal::text::{self, one_line},
    tui::{
        Theme,
        fit::{self, Spans},
    },
};

/// The cells of the bar that shows a node's share of the agents.
const BAR: usize = 10;

struct Node<'a> {
    name: &'a str,
    health: NodeHealth,
    counts: Counts,
    info: Option<&'a NodeInfo>,
}

impl Tree {
    /// A line for each node, in at most `height`. Those in trouble are the last to be left out.
    pub(super) fn node_lines(&self, width: usize, height: usize, theme: &Theme) -> Vec<Spans> {
        let mut nodes = self.known_nodes();
        if height < 2 || (!self.is_cluster && nodes.len() == 1 && nodes[0].health == NodeHealth::Up) {
            return Vec::new();
        }
        let mut rest = None;
        if nodes.len() > height {
            nodes.sort_by_key(|node| (node.health == NodeHealth::Up, std::cmp::Reverse(node.counts.running)));
            let hidden = nodes.split_off(height - 1);
            let down = hidden.iter().filter(|node| node.health == NodeHealth::Down).count();
            let text = format!("  {}, {down} down", text::count(hidden.len(), "more node"));
            rest = Some(vec![Span::styled(text, if down > 0 { theme.error } else { theme.dim })]);
        }
        let widest = nodes.iter().map(|node| Span::raw(one_line(node.name)).width()).max().unwrap_or(0);
        nodes
            .iter()
            .map(|node| self.node_line(node, widest.min(width / 4), width, theme))
            .chain(rest)
            .collect()
    }

    fn known_nodes(&self) -> Vec<Node<'_>> {
        let used = &self.outline.by_node;
        let idle = self.nodes.iter().filter(|info| self.is_cluster && !used.contains_key(&info.name));
        let node = |name| {
            let info = self.nodes.iter().find(|info| info.name == name);
            let counts = used.get(name).copied().unwrap_or_default();
            let is_removed = info.is_none() && !self.nodes.is_empty();
            let guess = if counts.unreachable > 0 || is_removed { NodeHealth::Down } else { NodeHealth::Up };
            Node { name, health: info.map_or(guess, |info| info.status), counts, info }
        };
        let mut nodes: Vec<Node<'_>> =
            used.keys().chain(idle.map(|info| &info.name)).map(String::as_str).map(node).collect();
        nodes.sort_by_key(|node| node.name);
        nodes
    }

    fn node_line(&self, node: &Node<'_>, name_width: usize, width: usize, theme: &Theme) -> Spans {
        let tint = self.node_style(node.name, theme);
        let (mark, health, style) = match node.health {
            NodeHealth::Up => ("● ", "up", theme.success),
            NodeHealth::Draining => ("◐ ", "draining", theme.warning),
            NodeHealth::Down if node.info.is_none() && !self.nodes.is_empty() => ("✗ ", "removed", theme.dim),
            NodeHealth::Down => ("✗ ", "down", theme.error),
        };
        let mut spans = vec![Span::styled(mark, style)];
        spans.extend(fit::padded(vec![Span::styled(one_line(node.name), tint)], name_width, false));
        spans.push(Span::styled(format!("  {health:9}"), style));
        if width >= 80 {
            let cells = |agents: usize| (agents * BAR).div_ceil(self.outline.total.agents.max(1));
            let (busy, all) = (cells(node.counts.running), cells(node.counts.agents));
            spans.push(Span::styled("█".repeat(busy) + &"░".repeat(all - busy), tint));
            spans.push(Span::raw(" ".repeat(BAR - all + 2)));
        }
        let mut facts = vec![Span::raw(text::count(node.counts.agents, "agent"))];
        facts.extend(styles::counts(&node.counts, theme));
        facts.extend(node.info.into_iter().flat_map(node_stats).map(|fact| Span::styled(fact, theme.dim)));
        spans.extend(fit::listed(facts, width.saturating_sub(fit::width(&spans)), theme));
        spans
    }
}

fn node_stats(node: &NodeInfo) -> impl Iterator<Item = String> {
    let facts = [
        node.via.as_ref().map(|relay| format!("via {relay}")),
        node.cores.map(|cores| text::count(cores, "core")),
        node.free_memory.map(|bytes| format!("{:.1} GiB free", bytes as f64 / f64::from(1 << 30))),
        node.current.then(|| "this node".to_owned()),
    ];
    let labels = node.labels.iter().map(|(key, value)| format!("{key}={value}"));
    facts.into_iter().flatten().chain(labels).map(|fact| one_line(&fact))
}
