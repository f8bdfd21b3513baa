//! A Markdown table, fitted to the pane.

use pulldown_cmark::Alignment;

use super::row::{self, Row, Spans, span};
use crate::tui::Theme;

const DIVIDER: &str = " │ ";
/// If columns would have to be narrower than this, each record is shown as a list.
const NARROWEST: usize = 8;

#[derive(Default)]
pub(super) struct Table {
    pub alignments: Vec<Alignment>,
    /// The first is the heading.
    pub records: Vec<Vec<Spans>>,
}

impl Table {
    pub(super) fn rows(&self, theme: &Theme, columns: usize) -> Vec<Row> {
        let Some(widths) = self.widths(columns) else { return self.as_lists(theme, columns) };
        let records: Vec<_> = self.records.iter().map(|record| self.record(record, &widths, theme)).collect();
        let any_wraps = records.iter().any(|rows| rows.len() > 1);
        let rule = widths.iter().map(|width| "─".repeat(*width)).collect::<Vec<_>>().join("─┼─");
        let mut rows = Vec::new();
        for (index, record) in records.into_iter().enumerate() {
            if index == 1 || (index > 1 && any_wraps) {
                rows.push(Row::of(vec![span(&rule, theme.border)]));
            }
            rows.extend(record);
        }
        rows
    }

    /// Shrinks the widest columns first. `None` if the table cannot fit.
    fn widths(&self, columns: usize) -> Option<Vec<usize>> {
        let mut natural = vec![1; self.alignments.len()];
        for (column, field) in self.records.iter().flat_map(|record| record.iter().enumerate()) {
            let rows = row::wrap(field, columns);
            let widest = if rows.len() > 1 { columns } else { row::spans_width(&rows[0].body) };
            natural.get_mut(column).into_iter().for_each(|width| *width = widest.max(*width));
        }
        let room = columns.checked_sub(row::width(DIVIDER) * natural.len().saturating_sub(1))?;
        let capped = |cap: usize| natural.iter().map(move |width| cap.min(*width));
        let cap = (NARROWEST..=room).rev().find(|cap| capped(*cap).sum::<usize>() <= room)?;
        Some(capped(cap).collect())
    }

    fn record(&self, record: &[Spans], widths: &[usize], theme: &Theme) -> Vec<Row> {
        let fields: Vec<_> =
            record.iter().zip(widths).map(|(field, width)| row::wrap(field, *width)).collect();
        let mut rows = vec![Row::default(); fields.iter().map(Vec::len).max().unwrap_or_default()];
        for (column, field) in fields.into_iter().enumerate() {
            let mut lines = field.into_iter();
            for row in &mut rows {
                let mut line = lines.next().unwrap_or_default().body;
                row::trim_end(&mut line);
                let spare = widths[column].saturating_sub(row::spans_width(&line));
                let before = match self.alignments[column] {
                    Alignment::Right => spare,
                    Alignment::Center => spare / 2,
                    Alignment::Left | Alignment::None => 0,
                };
                row.body.extend((column > 0).then(|| span(DIVIDER, theme.border)));
                row.body.push(span(" ".repeat(before), theme.text));
                row.body.extend(line);
                row.body.push(span(" ".repeat(spare - before), theme.text));
            }
        }
        rows
    }

    fn as_lists(&self, theme: &Theme, columns: usize) -> Vec<Row> {
        let Some((heading, records)) = self.records.split_first() else { return Vec::new() };
        if records.is_empty() {
            return heading.iter().flat_map(|name| row::wrap(name, columns)).collect();
        }
        let pair = |(name, field): (&Spans, &Spans)| {
            row::wrap(&[&name[..], &[span(": ", theme.dim)], field].concat(), columns)
        };
        let lists = records.iter().map(|record| heading.iter().zip(record).flat_map(pair).collect());
        lists.collect::<Vec<Vec<Row>>>().join(&Row::default())
    }
}
