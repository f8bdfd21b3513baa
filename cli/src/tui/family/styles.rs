//! How a state is shown. Each has a mark of its own, so none depends on colour.

use ratatui::{
    style::{Color, Style},
    text::Span,
};
use troupe_protocol::{Timestamp, agent::Status, client::AgentInfo};

use super::{Tree, rows::Counts};
use crate::{
    terminal::{family, text::one_line},
    tui::theme::Theme,
};

const NODE_TINTS: [Color; 6] = [
    Color::Indexed(33),
    Color::Magenta,
    Color::Indexed(36),
    Color::Indexed(130),
    Color::Indexed(99),
    Color::Indexed(64),
];

pub(super) fn is_blocked(agent: &AgentInfo) -> bool {
    agent.blocked_reason.is_some() && matches!(agent.status, Status::Running | Status::Queued | Status::Idle)
}

pub(super) fn status(agent: &AgentInfo) -> &'static str {
    if is_blocked(agent) { "held up" } else { agent.status.as_str() }
}

pub(super) fn style(agent: &AgentInfo, theme: &Theme) -> Style {
    match agent.status {
        _ if is_blocked(agent) => theme.warning,
        Status::Running => theme.accent,
        Status::Idle => theme.success,
        Status::Failed | Status::Unreachable => theme.error,
        Status::Queued | Status::Stopped | Status::Deleted => theme.dim,
    }
}

/// A blocked agent gets `!` instead of a spinner.
pub(super) fn mark(agent: &AgentInfo, theme: &Theme, now: Timestamp) -> Span<'static> {
    let mark =
        if is_blocked(agent) { "!" } else { family::mark(agent, std::time::Duration::from_millis(now.0)) };
    Span::styled(format!("{mark} "), style(agent, theme))
}

pub(super) fn doing(agent: &AgentInfo, theme: &Theme) -> Vec<Span<'static>> {
    let waiting =
        (agent.waiting > 0).then(|| Span::styled(format!("[{} waiting] ", agent.waiting), theme.mail));
    let activity = match (&agent.blocked_reason, agent.status) {
        (Some(blocked_reason), _) => Span::styled(one_line(blocked_reason), theme.warning),
        (None, Status::Running | Status::Failed) => Span::styled(one_line(&agent.activity), theme.text),
        (None, _) => Span::styled(one_line(&agent.activity), theme.dim),
    };
    waiting.into_iter().chain([activity]).collect()
}

/// The counts that are not zero, the most pressing first.
pub(super) fn counts(totals: &Counts, theme: &Theme) -> Vec<Span<'static>> {
    let counts = [
        (totals.unreachable, "unreachable", theme.error),
        (totals.failed, "failed", theme.error),
        (totals.blocked, "held up", theme.warning),
        (totals.running, "running", theme.accent),
        (totals.queued, "queued", theme.dim),
    ];
    let present = counts.into_iter().filter(|(count, ..)| *count > 0);
    present.map(|(count, word, style)| Span::styled(format!("{count} {word}"), style)).collect()
}

impl Tree {
    /// A node keeps its colour throughout the view, so that a family's spread shows at a glance.
    pub(super) fn node_style(&self, node: &str, theme: &Theme) -> Style {
        let listed = self.nodes.iter().position(|known| known.name == node);
        match listed.or_else(|| self.outline.by_node.keys().position(|known| known == node)) {
            Some(index) if theme.has_color => Style::new().fg(NODE_TINTS[index % NODE_TINTS.len()]),
            _ => theme.text,
        }
    }
}
