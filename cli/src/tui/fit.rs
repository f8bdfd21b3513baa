//! Fitting styled text into a number of columns.

use ratatui::{
    buffer::Buffer,
    layout::Rect,
    text::{Line, Span},
};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use crate::tui::theme::Theme;

pub(super) type Spans = Vec<Span<'static>>;

pub(super) fn width(spans: &[Span<'_>]) -> usize {
    spans.iter().map(Span::width).sum()
}

/// What is too long ends in an ellipsis.
pub(super) fn cut(spans: Spans, columns: usize) -> Spans {
    if width(&spans) <= columns {
        return spans;
    }
    let Some(mut room) = columns.checked_sub(1) else { return Vec::new() };
    let mut kept = Vec::new();
    for span in spans {
        if span.width() > room {
            let head: String = fitting(span.content.graphemes(true), room).collect();
            kept.push(Span::styled(head + "…", span.style));
            break;
        }
        room -= span.width();
        kept.push(span);
    }
    kept
}

/// Exactly as wide as `columns`.
pub(super) fn padded(spans: Spans, columns: usize, to_the_right: bool) -> Spans {
    let mut spans = cut(spans, columns);
    let padding = Span::raw(" ".repeat(columns.saturating_sub(width(&spans))));
    spans.insert(if to_the_right { 0 } else { spans.len() }, padding);
    spans
}

/// As much of the end as fits.
pub(super) fn end(text: &str, columns: usize) -> &str {
    let bytes: usize = fitting(text.graphemes(true).rev(), columns).map(str::len).sum();
    &text[text.len() - bytes..]
}

pub(super) fn fitting<'a>(
    graphemes: impl Iterator<Item = &'a str>,
    columns: usize,
) -> impl Iterator<Item = &'a str> {
    graphemes.scan(columns, |room, grapheme| {
        *room = room.checked_sub(grapheme.width())?;
        Some(grapheme)
    })
}

/// The first parts, as many as fit whole, with dots between them.
pub(super) fn listed(parts: impl IntoIterator<Item = Span<'static>>, columns: usize, theme: &Theme) -> Spans {
    let mut spans = Vec::new();
    for part in parts {
        if !spans.is_empty() {
            let dot = Span::styled(" · ", theme.dim);
            if width(&spans) + dot.width() + part.width() > columns {
                break;
            }
            spans.push(dot);
        }
        spans.push(part);
    }
    cut(spans, columns)
}

/// Drops whole hints, which ` · ` separates, from the end until the rest fit.
pub(super) fn hints(mut hints: &str, columns: usize) -> &str {
    while hints.width() > columns {
        hints = hints.rsplit_once(" · ").unwrap_or_default().0;
    }
    hints
}

pub(super) fn draw(lines: impl IntoIterator<Item = Spans>, area: Rect, buffer: &mut Buffer) {
    for (y, spans) in (area.top()..area.bottom()).zip(lines) {
        buffer.set_line(area.x, y, &Line::from(cut(spans, area.width.into())), area.width);
    }
}

/// What Backspace does to a line with no cursor.
pub(super) fn pop_grapheme(text: &mut String) {
    text.truncate(text.grapheme_indices(true).next_back().map_or(0, |(start, _)| start));
}
