//! The family in a few lines, to go under or beside a conversation.

use ratatui::{
    buffer::Buffer,
    layout::Rect,
    text::Span,
    widgets::{Clear, Widget},
};
use troupe_protocol::{Timestamp, agent::Status, client::AgentInfo};

use super::{Tree, styles};
use crate::{
    terminal::text::{self, one_line},
    tui::{
        Theme,
        fit::{self, Spans},
    },
};

impl Tree {
    /// The lines that the strip can use, up to `most`: none for a lone agent, and one for a family at rest.
    pub(crate) fn strip_height(&self, most: u16) -> u16 {
        let wanted = self.others().filter(|agent| urgency(agent) < AT_REST).take(most.into()).count() + 1;
        if self.outline.order.len() > 1 { u16::try_from(wanted).unwrap_or(most).min(most) } else { 0 }
    }

    /// The totals, then as many agents as fit: those in trouble first, then those at work.
    pub(crate) fn render_strip(&self, area: Rect, buffer: &mut Buffer, theme: &Theme, now: Timestamp) {
        let area = area.intersection(buffer.area);
        let width = usize::from(area.width);
        let mut shown: Vec<(usize, &AgentInfo)> = self.others().enumerate().collect();
        shown.sort_by_key(|(_, agent)| urgency(agent));
        shown.truncate(usize::from(area.height).saturating_sub(1));
        shown.sort_by_key(|(position, _)| *position);

        let nodes = self.outline.by_node.len();
        let mut totals = self.totals(width, theme);
        let spread = Span::styled(format!(" · {}", text::count(nodes, "node")), theme.dim);
        if nodes > 1 && fit::width(&totals) + spread.width() <= width {
            totals.push(spread);
        }
        let name = |agent: &AgentInfo| vec![Span::raw(one_line(&agent.name))];
        let node = |agent: &AgentInfo| {
            vec![Span::styled(one_line(&agent.node), self.node_style(&agent.node, theme))]
        };
        let widest = |cell: &dyn Fn(&AgentInfo) -> Spans| {
            shown.iter().map(|(_, agent)| fit::width(&cell(agent))).max().unwrap_or(0)
        };
        let (name_width, node_width) = (widest(&name).min(width / 3), widest(&node).min(width / 5));
        let lines = shown.iter().map(|(_, agent)| {
            let mut spans = vec![styles::mark(agent, theme, now)];
            spans.extend(fit::padded(name(agent), name_width, false));
            if nodes > 1 {
                spans.push(Span::raw("  "));
                spans.extend(fit::padded(node(agent), node_width, false));
            }
            spans.push(Span::raw("  "));
            spans.extend(styles::doing(agent, theme));
            spans
        });
        Clear.render(area, buffer);
        fit::draw([totals].into_iter().chain(lines), area, buffer);
    }

    /// Every agent but the root, whose state the conversation shows.
    fn others(&self) -> impl Iterator<Item = &AgentInfo> {
        self.outline.order.iter().skip(1).map(|id| &self.agents[id])
    }
}

const AT_REST: u8 = 4;

fn urgency(agent: &AgentInfo) -> u8 {
    match agent.status {
        _ if agent.blocked_reason.is_some() => 0,
        _ if agent.settled => AT_REST + u8::from(agent.status != Status::Failed),
        Status::Unreachable | Status::Failed => 0,
        Status::Running => 1,
        Status::Idle => 2,
        Status::Queued | Status::Stopped | Status::Deleted => 3,
    }
}
