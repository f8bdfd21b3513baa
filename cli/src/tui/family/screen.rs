//! The full view: totals, nodes, the table, the selected agent and the keys.

use ratatui::{
    buffer::Buffer,
    layout::Rect,
    text::{Line, Span},
    widgets::{Clear, Widget},
};
use troupe_protocol::{AgentId, Timestamp};

use super::{Tree, columns::Table, keys::Prompt, styles};
use crate::{
    terminal::{
        family::{short_id, spending},
        text::{self, one_line},
    },
    tui::{
        Theme,
        fit::{self, Spans},
    },
};

/// The least height at which the selected agent's details are shown.
const TALL: usize = 14;
const POINTER: &str = "› ";

impl Tree {
    pub(crate) fn render(&mut self, area: Rect, buffer: &mut Buffer, theme: &Theme, now: Timestamp) {
        let area = area.intersection(buffer.area);
        let (width, height) = (usize::from(area.width), usize::from(area.height));
        let mut lines = vec![self.title(width, theme)];
        lines.extend(self.node_lines(width, height / 4, theme));
        lines.push(Vec::new());
        let details = if height >= TALL { self.details(width, theme) } else { Vec::new() };

        // The headings, the rule and the footer take a line each.
        self.page = height.saturating_sub(lines.len() + details.len() + 3).max(1);
        let rows = self.outline.rows.len();
        self.top = self
            .top
            .clamp((self.cursor + 1).saturating_sub(self.page), self.cursor)
            .min(rows.saturating_sub(self.page));
        let shown = &self.outline.rows[self.top..rows.min(self.top + self.page)];
        let table = Table::new(self, shown, width.saturating_sub(2), theme, now);
        let indented = |margin, spans: Spans| [vec![Span::raw(margin)], spans].concat();
        lines.push(if rows == 0 {
            vec![Span::styled(self.why_empty(), theme.dim)]
        } else {
            indented("  ", table.headings())
        });
        let end = lines.len() + self.page;
        for (index, row) in (self.top..).zip(shown) {
            lines.push(if index == self.cursor {
                let spans = fit::padded(indented(POINTER, table.row(row)), width, false);
                spans.into_iter().map(|span| span.style(theme.selected)).collect()
            } else {
                indented("  ", table.row(row))
            });
        }
        lines.resize(end, Vec::new());
        lines.push(self.rule(width, theme));
        lines.extend(details);
        lines.push(self.footer(width, theme));

        Clear.render(area, buffer);
        let excess = lines.len().saturating_sub(height);
        fit::draw(lines.into_iter().skip(excess), area, buffer);
    }

    fn title(&self, width: usize, theme: &Theme) -> Spans {
        let heading = Span::styled(if self.is_cluster { "Cluster  " } else { "Family  " }, theme.heading);
        let totals = self.totals(width.saturating_sub(heading.width()), theme);
        [vec![heading], totals].concat()
    }

    /// When space is short, the least urgent counts are dropped so that tokens and cost stay visible.
    pub(super) fn totals(&self, width: usize, theme: &Theme) -> Spans {
        let total = &self.outline.total;
        let (agents, spending) =
            (Span::raw(text::count(total.agents, "agent")), spending(total.usage).map(Span::raw));
        let mut counts = styles::counts(total, theme);
        counts.extend(
            (self.shelved > 0).then(|| Span::styled(format!("{} more shelved", self.shelved), theme.dim)),
        );
        loop {
            let parts = [agents.clone()].into_iter().chain(counts.clone()).chain(spending.clone());
            if counts.len() <= 1 || fit::width(&fit::listed(parts.clone(), usize::MAX, theme)) <= width {
                return fit::listed(parts, width, theme);
            }
            counts.pop();
        }
    }

    fn why_empty(&self) -> &'static str {
        match self.outline.stopped_families {
            _ if !self.filter.trim().is_empty() => "  No agent matches. Esc clears the filter.",
            0 => "  No agents yet. Start one with `troupe`.",
            _ => "  Every agent is stopped. Press a to see them.",
        }
    }

    fn rule(&self, width: usize, theme: &Theme) -> Spans {
        let (rows, stopped) = (self.outline.rows.len(), self.outline.stopped_families);
        let notes = [
            (rows > self.page).then(|| format!("{} of {rows}", self.cursor + 1)),
            (!self.filter.is_empty()).then(|| format!("filter: {}", one_line(&self.filter))),
            (stopped > 0).then(|| format!("a shows {stopped} stopped")),
        ];
        let notes: String = notes.into_iter().flatten().map(|note| format!(" {note} ─")).collect();
        let notes = Span::styled(notes, theme.dim);
        vec![Span::styled("─".repeat(width.saturating_sub(notes.width())), theme.border), notes]
    }

    /// What the row has no room for.
    fn details(&self, width: usize, theme: &Theme) -> Vec<Spans> {
        let Some(row) = self.current() else { return vec![Vec::new(); 2] };
        let agent = &self.agents[&row.id];
        let share = |used, limit| format!("{} of {}", text::tokens(used), text::tokens(limit));
        let facts = [
            Some(agent.model.clone()),
            Some(short_id(agent.id)),
            agent.budget.map(|budget| format!("budget {}", share(budget.spent, budget.limit))),
            agent.max_cost.map(|cost| format!("cost {} of {}", cost.spent, cost.limit)),
            agent.context.map(|context| format!("context {}", share(context.tokens, context.window))),
            (row.family.agents > 1)
                .then(|| format!("family {} tokens", text::tokens(row.family.usage.tokens()))),
            agent.goal.as_ref().map(|goal| format!("goal: {}", goal.objective)),
            Some(agent.cwd.clone()).filter(|cwd| !cwd.is_empty()),
        ];
        let head = [
            Span::styled(one_line(&format!("{}@{}", agent.name, agent.node)), theme.strong),
            Span::styled(styles::status(agent), styles::style(agent, theme)),
        ];
        let facts = facts.into_iter().flatten().map(|fact| Span::styled(one_line(&fact), theme.dim));
        vec![fit::listed(head.into_iter().chain(facts), width, theme), styles::doing(agent, theme)]
    }

    fn footer(&self, width: usize, theme: &Theme) -> Spans {
        let name = |id: &AgentId| {
            let name = self.agents.get(id).map_or_else(|| short_id(*id), |agent| one_line(&agent.name));
            Line::from(fit::cut(vec![name.into()], width / 4)).to_string()
        };
        let family = |id: &AgentId| match self.outline.rows.iter().find(|row| row.id == *id) {
            Some(row) if row.family.agents > 1 => {
                format!("{} and {} below it", name(id), row.family.agents - 1)
            }
            _ => name(id),
        };
        let (label, typed) = match (&self.prompt, &self.notice) {
            (Some(Prompt::Filter), _) => ("Filter: ".to_owned(), &self.filter),
            (Some(Prompt::Message { to, all: false, text }), _) => (format!("To {}: ", name(to)), text),
            (Some(Prompt::Message { to, all: true, text }), _) => (format!("To {}: ", family(to)), text),
            (Some(Prompt::Stop(id)), _) => {
                return vec![Span::styled(format!("Stop {}? y/n", family(id)), theme.warning)];
            }
            (None, Some(notice)) => return vec![Span::styled(one_line(notice), theme.strong)],
            (None, None) => return hints(width, theme),
        };
        let (label, typed) =
            (Span::styled(label, theme.user), text::escape(typed).replace('\n', "↵").replace('\t', " "));
        let typed = fit::end(&typed, width.saturating_sub(label.width() + 1)).to_owned();
        vec![label, Span::raw(typed), Span::styled(" ", theme.selected)]
    }
}

fn hints(width: usize, theme: &Theme) -> Spans {
    let keys = [
        ("enter", "open"),
        ("m", "message"),
        ("b", "broadcast"),
        ("s", "stop"),
        ("/", "filter"),
        ("i", "interrupt"),
        ("←→", "fold"),
        ("n", "next problem"),
    ];
    let hint = |(key, meaning): (&'static str, &str)| {
        vec![Span::styled(key, theme.strong), Span::styled(format!(" {meaning}  "), theme.dim)]
    };
    let (mut spans, leave) =
        (Vec::new(), vec![Span::styled("q", theme.strong), Span::styled(" leave", theme.dim)]);
    for hint in keys.map(hint) {
        if fit::width(&spans) + fit::width(&hint) + fit::width(&leave) <= width {
            spans.extend(hint);
        }
    }
    [spans, leave].concat()
}
