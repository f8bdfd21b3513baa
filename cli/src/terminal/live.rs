//! The lines at the bottom of a terminal's stderr that are redrawn in place.
//!
//! The cursor is never hidden and no mode is changed, so any signal leaves the terminal usable.

use std::{
    env,
    sync::atomic::{AtomicUsize, Ordering},
};

use console::Term;

use super::write_stderr;

/// How many lines are on the screen. There is one terminal, so there is one count.
static DRAWN: AtomicUsize = AtomicUsize::new(0);

#[derive(Debug, Clone, Copy)]
pub(crate) struct Size {
    pub rows: usize,
    pub columns: usize,
}

/// The room for live lines, if stderr is a terminal that can redraw them.
pub(crate) fn live_size() -> Option<Size> {
    let terminal = Term::stderr();
    if !terminal.is_term() || env::var_os("TERM").is_some_and(|name| name == "dumb") {
        return None;
    }
    let (rows, columns) = terminal.size();
    // A line that scrolled off or wrapped could not be erased.
    Some(Size { rows: usize::from(rows).saturating_sub(2), columns: usize::from(columns).saturating_sub(1) })
}

/// Replaces the live lines, cut to fit the screen. Untrusted text in them must already be escaped.
pub(crate) fn draw_live(lines: &[String]) {
    let Some(size) = live_size() else { return };
    let lines = &lines[..lines.len().min(size.rows)];
    // Overwrite first and erase the remainder after, to avoid flicker.
    let mut frame = rewind(DRAWN.swap(lines.len(), Ordering::Relaxed));
    for line in lines {
        frame += &console::truncate_str(line, size.columns, "…");
        frame += "\x1b[K\n";
    }
    write_stderr(&(frame + "\x1b[J"));
}

pub(crate) fn clear_live() {
    let drawn = DRAWN.swap(0, Ordering::Relaxed);
    if drawn > 0 {
        write_stderr(&(rewind(drawn) + "\x1b[J"));
    }
}

fn rewind(lines: usize) -> String {
    if lines == 0 { "\r".to_owned() } else { format!("\r\x1b[{lines}A") }
}
