//! The screen that shows a diff, one file at a time.

use ratatui::{
    buffer::Buffer,
    crossterm::event::{KeyCode, KeyEvent},
    layout::{Constraint, Layout, Margin, Rect},
    text::{Line, Span},
    widgets::{Paragraph, Widget},
};
use troupe_protocol::changes::Diff;

use super::{Theme, fit};
use crate::terminal::{
    changes::{self, Section},
    text::{escape, one_line},
};

const LISTED_FILES: usize = 5;
const TAB: &str = "    ";
/// How far one key moves long lines sideways.
const PAN_COLUMNS: u16 = 20;
const HINTS: &str = "←→ file · ↑↓ scroll · esc close · < > long lines";

pub(super) struct DiffView {
    title: String,
    files: Vec<File>,
    selected: usize,
    first_row: usize,
    first_column: u16,
    /// As of the last frame.
    page_rows: usize,
}

struct File {
    name: String,
    added: usize,
    removed: usize,
    lines: Vec<String>,
}

impl File {
    fn new(Section { header, hunks }: Section<'_>) -> Self {
        let value = |key: &str| header.lines().find_map(|line| line.strip_prefix(key));
        let name = match value("rename from ").zip(value("rename to ")) {
            Some((old, new)) => format!("{old} → {new}"),
            // `a/NAME b/NAME`, in quotes if the name needs them.
            None => {
                let names = value("diff --git ").unwrap_or_default();
                names.get(names.len() / 2 + 1..).unwrap_or(names).replacen("b/", "", 1)
            }
        };
        let is_news =
            |line: &&str| !["diff --git ", "index ", "--- ", "+++ "].iter().any(|key| line.starts_with(key));
        let count = |sign| hunks.lines().filter(|line| line.starts_with(sign)).count();
        let lines = header.lines().filter(is_news).chain(hunks.lines()).map(str::to_owned).collect();
        Self { name: one_line(&name), added: count('+'), removed: count('-'), lines }
    }
}

impl DiffView {
    pub(super) fn new(diff: &Diff) -> Self {
        let cut = if diff.truncated { " (only the first 4 MiB are shown)" } else { "" };
        let files = changes::sections(&diff.patch).map(File::new).collect();
        Self {
            title: format!("{}{cut}", diff.stat()),
            files,
            selected: 0,
            first_row: 0,
            first_column: 0,
            page_rows: 1,
        }
    }

    /// Returns false once the view is to close.
    pub(super) fn on_key(&mut self, key: KeyEvent) -> bool {
        let page = self.page_rows.cast_signed();
        match key.code {
            KeyCode::Esc | KeyCode::Char('q' | 'c') => return false,
            KeyCode::Right | KeyCode::Tab | KeyCode::Char('n' | 'l') => self.select(1),
            KeyCode::Left | KeyCode::BackTab | KeyCode::Char('p' | 'h') => self.select(-1),
            KeyCode::Down | KeyCode::Char('j') => self.scroll(1),
            KeyCode::Up | KeyCode::Char('k') => self.scroll(-1),
            KeyCode::PageDown | KeyCode::Char(' ') => self.scroll(page),
            KeyCode::PageUp => self.scroll(-page),
            KeyCode::Home => self.scroll(isize::MIN),
            KeyCode::End => self.scroll(isize::MAX),
            KeyCode::Char('>') => {
                self.first_column = self.first_column.saturating_add(PAN_COLUMNS).min(u16::MAX / 2)
            }
            KeyCode::Char('<') => self.first_column = self.first_column.saturating_sub(PAN_COLUMNS),
            _ => {}
        }
        true
    }

    fn select(&mut self, step: isize) {
        let next = self.selected.saturating_add_signed(step).min(self.files.len().saturating_sub(1));
        if next != self.selected {
            (self.selected, self.first_row, self.first_column) = (next, 0, 0);
        }
    }

    pub(super) fn scroll(&mut self, rows: isize) {
        let lines = self.files.get(self.selected).map_or(0, |file| file.lines.len());
        self.first_row = self.first_row.saturating_add_signed(rows).min(lines.saturating_sub(self.page_rows));
    }

    pub(super) fn render(&mut self, area: Rect, buffer: &mut Buffer, theme: &Theme) {
        let listed = self.files.len().min(LISTED_FILES).min(usize::from(area.height / 4).max(1));
        let [title, list, rule, body, foot] = Layout::vertical(
            [1, listed as u16, 1]
                .map(Constraint::Length)
                .into_iter()
                .chain([Constraint::Fill(1), Constraint::Length(1)]),
        )
        .areas(area.inner(Margin::new(1, 0)));
        self.page_rows = usize::from(body.height).max(1);
        let place = format!(" · file {} of {}", self.selected + 1, self.files.len());
        Line::from(vec![Span::styled(&self.title, theme.strong), Span::styled(place, theme.dim)])
            .render(title, buffer);

        let first = self.selected.saturating_sub(listed / 2).min(self.files.len() - listed);
        for ((index, file), row) in self.files.iter().enumerate().skip(first).zip(list.rows()) {
            let (mark, style) =
                if index == self.selected { ("› ", theme.user) } else { ("  ", theme.text) };
            let counts = [
                Span::styled(format!("  +{}", file.added), theme.added),
                Span::styled(format!(" -{}", file.removed), theme.removed),
            ];
            let name = fit::end(&file.name, usize::from(row.width).saturating_sub(fit::width(&counts) + 2));
            Line::from_iter([Span::styled(format!("{mark}{name}"), style)].into_iter().chain(counts))
                .render(row, buffer);
        }
        Span::styled("─".repeat(rule.width.into()), theme.border).render(rule, buffer);

        let shown =
            self.files.get(self.selected).into_iter().flat_map(|file| file.lines.iter().skip(self.first_row));
        let lines = shown.take(self.page_rows).map(|line| {
            let style = match line.bytes().next() {
                Some(b'+') => theme.added,
                Some(b'-') => theme.removed,
                Some(b'@') => theme.accent,
                Some(b' ') => theme.text,
                _ => theme.dim,
            };
            let visible: String =
                line.chars().take(usize::from(self.first_column) + usize::from(body.width)).collect();
            Line::styled(escape(&visible).replace('\t', TAB).replace('\n', "\\r"), style)
        });
        Paragraph::new(lines.collect::<Vec<_>>()).scroll((0, self.first_column)).render(body, buffer);
        Span::styled(fit::hints(HINTS, foot.width.into()), theme.dim).render(foot, buffer);
    }
}
