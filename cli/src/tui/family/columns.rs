//! The table's columns, and which of them fit a given width.

use std::time::Duration;

use ratatui::text::Span;
use troupe_protocol::Timestamp;

use super::{Tree, rows::Row, styles};
use crate::{
    terminal::text::{self, one_line},
    tui::{
        Theme,
        fit::{self, Spans},
    },
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display(rename_all = "UPPERCASE")]
enum Column {
    Agent,
    Node,
    Standby,
    Status,
    Model,
    Context,
    Tokens,
    Cost,
    Active,
}

/// The columns by priority, each with the width that must remain for the activity column.
const WANTED: [(Column, usize); 9] = [
    (Column::Agent, 0),
    (Column::Node, 0),
    (Column::Tokens, 10),
    (Column::Cost, 10),
    (Column::Status, 20),
    (Column::Standby, 20),
    (Column::Context, 44),
    (Column::Active, 44),
    (Column::Model, 56),
];

pub(super) struct Table<'a> {
    tree: &'a Tree,
    theme: &'a Theme,
    now: Timestamp,
    columns: Vec<(Column, usize)>,
    gap: &'static str,
}

impl<'a> Table<'a> {
    pub(super) fn new(tree: &'a Tree, shown: &[Row], width: usize, theme: &'a Theme, now: Timestamp) -> Self {
        let gap = if width < 80 { " " } else { "  " };
        let mut table = Self { tree, theme, now, columns: Vec::new(), gap };
        let mut room = width;
        for (column, to_leave) in WANTED {
            let widest = shown.iter().map(|row| fit::width(&table.cell(column, row))).max().unwrap_or(0);
            // Minimum widths keep the columns from shifting as numbers and states change.
            let needed = match column {
                Column::Agent => widest.min(width / 3),
                Column::Node => widest.min(width / 7),
                Column::Model => widest.min(32),
                Column::Standby if widest == 0 => continue,
                Column::Standby => widest.max(12).min(width / 5),
                Column::Cost if tree.outline.total.usage.cost.is_none() => continue,
                Column::Status | Column::Cost | Column::Active => widest.max(7),
                Column::Context | Column::Tokens => widest,
            };
            let needed = needed.max(column.to_string().len());
            if room < needed + gap.len() + to_leave {
                break;
            }
            room -= needed + gap.len();
            table.columns.push((column, needed));
        }
        table.columns.sort();
        table
    }

    pub(super) fn headings(&self) -> Spans {
        let heading = |text| vec![Span::styled(text, self.theme.dim)];
        self.line(|column| heading(column.to_string()), heading("ACTIVITY".to_owned()))
    }

    pub(super) fn row(&self, row: &Row) -> Spans {
        let mut doing = styles::doing(&self.tree.agents[&row.id], self.theme);
        if row.is_folded {
            let counts = styles::counts(&row.family, self.theme).into_iter();
            doing.splice(..0, counts.flat_map(|count| [count, Span::styled(" · ", self.theme.dim)]));
        }
        self.line(|column| self.cell(column, row), doing)
    }

    fn line(&self, cell: impl Fn(Column) -> Spans, last: Spans) -> Spans {
        let mut spans = Vec::new();
        for &(column, width) in &self.columns {
            let is_a_number =
                matches!(column, Column::Context | Column::Tokens | Column::Cost | Column::Active);
            spans.extend(fit::padded(cell(column), width, is_a_number));
            spans.push(Span::raw(self.gap));
        }
        spans.extend(last);
        spans
    }

    fn cell(&self, column: Column, row: &Row) -> Spans {
        let (agent, theme) = (&self.tree.agents[&row.id], self.theme);
        let usage = if row.is_folded { row.family.usage } else { agent.usage };
        let (text, style) = match column {
            Column::Agent => {
                let style = match agent.parent {
                    _ if !row.matches => theme.dim,
                    None => theme.strong,
                    Some(_) => theme.text,
                };
                let mut spans = vec![
                    Span::styled(row.branch.clone(), theme.border),
                    styles::mark(agent, theme, self.now),
                ];
                // Before the name, which may be cut.
                spans.extend(
                    row.is_folded.then(|| Span::styled(format!("+{} ", row.family.agents - 1), theme.accent)),
                );
                spans.push(Span::styled(one_line(&agent.name), style));
                return spans;
            }
            Column::Node => (one_line(&agent.node), self.tree.node_style(&agent.node, theme)),
            Column::Status => (styles::status(agent).to_owned(), styles::style(agent, theme)),
            Column::Standby => (agent.standby.as_ref().map(text::standby).unwrap_or_default(), theme.dim),
            Column::Model => (one_line(&agent.model), theme.dim),
            Column::Context => {
                let percent =
                    agent.context.and_then(|used| used.tokens.saturating_mul(100).checked_div(used.window));
                (percent.map(|percent| format!("{percent}%")).unwrap_or_default(), theme.dim)
            }
            Column::Tokens => (text::tokens(usage.tokens()), theme.text),
            Column::Cost => (usage.cost.map_or_else(|| "-".to_owned(), |cost| cost.to_string()), theme.text),
            Column::Active => {
                let since = text::duration(Duration::from_millis(self.now.millis_since(agent.updated)));
                (format!("{} ago", since.split(' ').next().unwrap_or_default()), theme.dim)
            }
        };
        vec![Span::styled(text, style)]
    }
}
