//! How each kind of block looks. Each has a mark of its own, so none depends on colour.

use ratatui::style::Style;
use smart_default::SmartDefault;
use troupe_protocol::{Timestamp, agent::Outcome, mail::LetterKind};

use super::{
    block::{Block, Kind},
    cell::{elapsed, last_rows},
    markdown,
    row::{self, Row, span},
};
use crate::{terminal::text::count, tui::Theme};

const MARK_WIDTH: usize = 2;
/// The rows that a collapsed block shows.
const PROMPT_ROWS: usize = 12;
const MAIL_ROWS: usize = 8;
const NEWS_ROWS: usize = 3;
const THINKING_ROWS: usize = 3;

#[derive(Debug, Clone, Copy, SmartDefault)]
pub(super) struct RenderOptions {
    pub theme: Theme,
    #[default(80)]
    pub columns: usize,
    pub now: Timestamp,
}

/// A block's first part starts with a blank row. No part is empty.
pub(super) fn rows(block: &Block, part: usize, is_open: bool, options: &RenderOptions) -> Vec<Row> {
    let mut rows = match block.cell() {
        Some(cell) => cell.rows(block.text(), is_open, options),
        None => marked(block, part, is_open, options),
    };
    if part == 0 || rows.is_empty() {
        rows.insert(0, Row::default());
    }
    rows
}

pub(super) fn more(lines: usize, theme: &Theme, columns: usize) -> Row {
    let text = format!("… {} (ctrl+o expands)", count(lines, "more line"));
    Row { lead: vec![span(row::shorten(&text, columns), theme.dim)], ..Row::default() }
}

fn marked(block: &Block, part: usize, is_open: bool, options: &RenderOptions) -> Vec<Row> {
    let (theme, columns) = (&options.theme, options.columns.saturating_sub(MARK_WIDTH));
    let (mark, style, heading) = heading(&block.kind, theme);
    let mut rows = match heading.filter(|_| part == 0) {
        Some(heading) => row::plain(&heading, style, columns),
        None => Vec::new(),
    };
    match block.kind {
        _ if is_open => rows.extend(body(block, part, theme, columns)),
        Kind::Reasoning { streaming: true } => {
            let text = block.text();
            let recent = block.pieces().iter().rev().take(2).next_back().map_or(0, |piece| piece.range.start);
            let text = text[recent..].trim().replace("\n\n", "\n").replace("**", "");
            rows.extend(last_rows(&text, THINKING_ROWS, theme.reasoning, columns));
        }
        Kind::Reasoning { streaming: false } => {
            let first = block.text().trim_start().lines().next().unwrap_or_default().replace("**", "");
            rows = vec![Row::of(vec![span(row::shorten(&format!("thought: {first}"), columns), style)])];
        }
        Kind::Prompt { .. } => rows.extend(opening(block, PROMPT_ROWS, theme, columns)),
        Kind::Letter { kind: LetterKind::Task | LetterKind::Mail, .. } => {
            rows.extend(opening(block, MAIL_ROWS, theme, columns));
        }
        Kind::Letter { .. } => rows.extend(opening(block, NEWS_ROWS, theme, columns)),
        _ => {}
    }
    let rest = match block.kind {
        Kind::Letter { .. } => span("┃ ", style),
        Kind::Reasoning { .. } => span("┊ ", theme.border),
        _ => span("  ", theme.text),
    };
    let first = if part == 0 { span(format!("{mark} "), style) } else { rest.clone() };
    row::indent(&mut rows, &first, &rest);
    rows
}

fn heading(kind: &Kind, theme: &Theme) -> (char, Style, Option<String>) {
    match kind {
        Kind::Prompt { .. } => ('❯', theme.user, None),
        Kind::Answer | Kind::Cell(_) => ('●', theme.text, None),
        Kind::Reasoning { streaming } => {
            ('∴', theme.reasoning, Some(if *streaming { "thinking" } else { "thought" }.into()))
        }
        Kind::Letter { kind, heading, .. } => {
            let (mark, style) = match kind {
                LetterKind::Task | LetterKind::Mail => ('◆', theme.mail.bold()),
                LetterKind::Notice | LetterKind::Note => ('◇', theme.mail),
                LetterKind::Tick => ('◷', theme.accent),
            };
            (mark, style, Some(heading.clone()))
        }
        Kind::Compaction { heading } => ('≡', theme.accent, Some(heading.clone())),
        Kind::Ending { outcome, millis } => {
            let (mark, style, words, link) = match outcome {
                Outcome::Answered { .. } => ('─', theme.dim, "done", "in"),
                Outcome::Failed { .. } => ('✗', theme.error, "turn failed", "after"),
                Outcome::Limited { .. } => ('■', theme.warning, "turn hit a limit", "after"),
                Outcome::Interrupted => ('■', theme.warning, "interrupted", "after"),
                Outcome::Stopped => ('■', theme.warning, "stopped", "after"),
            };
            let time = millis.map(|millis| format!(" {link} {}", elapsed(millis))).unwrap_or_default();
            (mark, style, Some(format!("{words}{time}")))
        }
        Kind::Notice => ('·', theme.accent, None),
        Kind::Error => ('!', theme.error, None),
    }
}

fn body(block: &Block, part: usize, theme: &Theme, columns: usize) -> Vec<Row> {
    let Some(piece) = block.pieces().get(part).cloned() else { return Vec::new() };
    let text = &block.text()[piece.range];
    let as_markdown = |style| {
        let fence = piece.fence.map_or("", |fence| block.text()[fence].trim_start());
        markdown::rows(&format!("{fence}{text}"), style, theme, columns)
    };
    let as_written = |style| match text.trim_end() {
        "" => Vec::new(),
        text => row::plain(text, style, columns),
    };
    let mut rows = match block.kind {
        Kind::Answer | Kind::Compaction { .. } | Kind::Letter { is_markdown: true, .. } => {
            as_markdown(theme.text)
        }
        Kind::Reasoning { .. } => as_markdown(theme.reasoning),
        Kind::Prompt { .. } => as_written(theme.user),
        Kind::Error => as_written(theme.removed),
        Kind::Letter { .. } | Kind::Ending { .. } | Kind::Notice | Kind::Cell(_) => as_written(theme.text),
    };
    if piece.follows_blank {
        rows.insert(0, Row::default());
    }
    rows
}

/// The first `most` rows and a count of the rest. The count is approximate: text not laid out counts in source lines.
fn opening(block: &Block, most: usize, theme: &Theme, columns: usize) -> Vec<Row> {
    let (mut rows, mut end) = (Vec::new(), 0);
    for (part, piece) in block.pieces().iter().enumerate() {
        rows.extend(body(block, part, theme, columns));
        end = piece.range.end;
        if rows.len() > most + 1 {
            break;
        }
    }
    if rows.len() > most + 1 {
        let hidden = rows.len() - most + block.text()[end..].lines().count();
        rows.truncate(most);
        rows.push(more(hidden, theme, columns));
    }
    rows
}
