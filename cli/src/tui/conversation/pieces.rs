//! Cuts long Markdown into pieces that can be laid out alone. A cut never moves as the text grows.

use std::ops::Range;

/// A piece of this many bytes ends before the next paragraph.
const AT_PARAGRAPH: usize = 1 << 10;
/// One of this many ends before the next list item or line of code too.
const AT_ITEM: usize = 2 << 10;
/// One of this many ends at any line, and a line this long is cut as well.
const ANYWHERE: usize = 16 << 10;

#[derive(Debug, Clone, Default)]
pub(super) struct Piece {
    pub range: Range<usize>,
    /// The line that opened the code block in which the piece starts.
    pub fence: Option<Range<usize>>,
    pub follows_blank: bool,
}

/// Brings `pieces` up to date with a text that has grown.
pub(super) fn extend(pieces: &mut Vec<Piece>, text: &str) {
    let mut piece = pieces.pop().unwrap_or_default();
    let (mut at, mut fence, mut follows_blank) = (piece.range.start, piece.fence.clone(), false);
    while at < text.len() {
        let limit = (at + ANYWHERE..text.len()).find(|end| text.is_char_boundary(*end));
        let window = &text[at..limit.unwrap_or(text.len())];
        let line = window.split_inclusive('\n').next().unwrap_or(window);
        let closes = fence.clone().is_some_and(|opening| closes(&text[opening], line));
        let least = match &fence {
            // Keep a closing fence with its code. A half-streamed line of backticks may still become one.
            Some(_) if closes || line.trim().chars().all(|mark| mark == '`' || mark == '~') => 2 * ANYWHERE,
            Some(_) => AT_ITEM,
            None if follows_blank && !line.starts_with(char::is_whitespace) => AT_PARAGRAPH,
            None if starts_item(line) => AT_ITEM,
            None => ANYWHERE,
        };
        if at - piece.range.start >= least {
            let follows_blank = follows_blank && fence.is_none();
            let next = Piece { range: at..at, fence: fence.clone(), follows_blank };
            piece.range.end = at;
            pieces.push(std::mem::replace(&mut piece, next));
        }
        if closes {
            fence = None;
        } else if fence.is_none() && fence_of(line).is_some() {
            fence = Some(at..at + line.len());
        }
        follows_blank = line.trim().is_empty();
        at += line.len();
    }
    piece.range.end = text.len();
    pieces.push(piece);
}

/// If the line is a code fence: its backticks or tildes, and the text after them.
fn fence_of(line: &str) -> Option<(&str, &str)> {
    let line = line.trim();
    let mark = line.chars().next().filter(|mark| matches!(mark, '`' | '~'))?;
    let (marks, rest) = line.split_at(line.len() - line.trim_start_matches(mark).len());
    (marks.len() >= 3 && !rest.contains('`')).then_some((marks, rest))
}

fn closes(opening: &str, line: &str) -> bool {
    let fences = fence_of(opening).zip(fence_of(line));
    fences.is_some_and(|((opening, _), (marks, rest))| marks.starts_with(opening) && rest.is_empty())
}

fn starts_item(line: &str) -> bool {
    let after_number = line.trim_start_matches(|digit: char| digit.is_ascii_digit());
    let marks: &[&str] = if after_number.len() < line.len() { &[". ", ") "] } else { &["- ", "* ", "+ "] };
    marks.iter().any(|mark| after_number.starts_with(mark))
}
