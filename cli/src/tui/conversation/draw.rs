//! Puts the rows in view on the screen.

use ratatui::{buffer::Buffer, layout::Rect, text::Span};
use troupe_protocol::Timestamp;

use super::{
    Conversation,
    layout::RenderOptions,
    pages::Position,
    row::{self, Row, Spans, span},
    search::{Direction, Finding, Search},
};
use crate::tui::{Theme, fit};

/// The column that marks the selected block.
const MARGIN: u16 = 1;
/// An earlier page is wanted once the view is within this many blocks of the start.
const FETCH_AHEAD: usize = 8;
const BROWSING_HINTS: &str =
    "esc back · ↑↓ move · enter expand · y copy · / search · c code · a answer · j k scroll";

impl Conversation {
    pub(crate) fn render(&mut self, area: Rect, buffer: &mut Buffer, theme: &Theme, now: Timestamp) {
        let area = area.intersection(buffer.area);
        if area.width <= MARGIN || area.height == 0 {
            return;
        }
        self.pages.set_options(RenderOptions {
            theme: *theme,
            columns: usize::from(area.width - MARGIN),
            now,
        });
        // The last row is the footer's even when that is blank, so that the text does not jump.
        self.height = usize::from(area.height - 1).max(1);
        let view = self.in_view();
        self.near_start = view.first().is_none_or(|top| top.block < FETCH_AHEAD);

        let mut lines = area.rows();
        for run in view.chunk_by(|above, below| (above.block, above.part) == (below.block, below.part)) {
            let rows = self.pages.rows(&self.transcript.blocks, run[0]);
            let search = self.search.as_ref();
            let matches = search.and_then(|search| search.pattern.as_ref()).map(|found| found.matches(&rows));
            for (at, line) in run.iter().zip(lines.by_ref()) {
                if self.selected == Some(at.block) && *at != Position::start_of(at.block) {
                    put(buffer, line, &[span("▌", theme.accent)]);
                }
                let line = Rect { x: line.x + MARGIN, width: line.width - MARGIN, ..line };
                let row = &rows[at.row];
                put(buffer, line, row.lead.iter().chain(&row.body));
                for touched in matches.iter().flatten() {
                    let Some((_, bytes)) = touched.iter().find(|(row, _)| *row == at.row) else { continue };
                    let hit = (Position { row: touched[0].0, ..*at }, touched[0].1.start);
                    let is_current = search.is_some_and(|search| search.hit == Some(hit));
                    let style = if is_current { theme.matched.bold().underlined() } else { theme.selected };
                    buffer.set_style(cells(row, bytes.start, bytes.end, line), style.not_dim());
                }
            }
        }
        if area.height > 1 {
            let line = Rect { y: area.bottom() - 1, height: 1, ..area };
            put(buffer, line, &self.footer(theme, usize::from(area.width)));
        }
    }

    fn footer(&self, theme: &Theme, columns: usize) -> Spans {
        let (mut spans, hints) = match &self.search {
            Some(search) if search.is_typing => {
                (query(search, theme, columns), "↑ older · ↓ newer · enter browse")
            }
            Some(search) => {
                (query(search, theme, columns), "esc back · n older · N newer · y copy · / search")
            }
            None if self.browsing => (vec![span(" browse", theme.accent)], BROWSING_HINTS),
            None if self.top.is_none() => return Vec::new(),
            None if self.has_news => (vec![span(" ↓ new text below", theme.accent)], "page down"),
            None => (vec![span(" ↓ more below", theme.dim)], "page down"),
        };
        let room = columns.saturating_sub(row::spans_width(&spans));
        spans.push(span(fit::hints(&format!(" · {hints}"), room), theme.dim));
        spans
    }
}

fn query(search: &Search, theme: &Theme, columns: usize) -> Spans {
    let finding = match search.finding {
        Finding::Settled => "",
        Finding::AwaitsEarlier => " searching…",
        Finding::NoMore(_) if search.hit.is_none() => " no match",
        Finding::NoMore(Direction::Older) => " no older match",
        Finding::NoMore(Direction::Newer) => " no newer match",
    };
    vec![
        span(" search: ", theme.accent),
        span(fit::end(&search.query, columns / 2), theme.text),
        span(if search.is_typing { " " } else { "" }, theme.selected),
        span(finding, theme.warning),
    ]
}

fn put<'a>(buffer: &mut Buffer, line: Rect, spans: impl IntoIterator<Item = &'a Span<'static>>) {
    let mut x = line.x;
    for span in spans {
        x = buffer.set_stringn(x, line.y, &span.content, usize::from(line.right() - x), span.style).0;
    }
}

/// The screen cells that show these bytes of the row's body.
fn cells(row: &Row, start: usize, end: usize, line: Rect) -> Rect {
    let text = row.text();
    let [start, end] = [start, end].map(|byte| {
        let column = row::spans_width(&row.lead) + row::width(&text[..byte]);
        u16::try_from(column).unwrap_or(u16::MAX).min(line.width)
    });
    Rect { x: line.x + start, width: end.saturating_sub(start), ..line }
}
