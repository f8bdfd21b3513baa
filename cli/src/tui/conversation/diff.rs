//! Finds unified diffs amid other output.

use ratatui::style::Style;

use crate::tui::Theme;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    File,
    Hunk,
    Added,
    Removed,
    Context,
    /// No part of a diff.
    Other,
}

impl Role {
    pub(super) fn style(self, theme: &Theme) -> Style {
        match self {
            Self::File => theme.strong,
            Self::Hunk => theme.accent,
            Self::Added => theme.added,
            Self::Removed => theme.removed,
            Self::Context => theme.dim,
            Self::Other => theme.text,
        }
    }
}

/// A hunk ends where its heading says, so a list that follows is not taken for removed lines.
pub(super) fn classify(text: &str) -> impl Iterator<Item = (Role, &str)> {
    let (mut lines, mut old, mut new) = (text.lines(), 0_u64, 0_u64);
    let mut previous = Role::Other;
    std::iter::from_fn(move || {
        let line = lines.next()?;
        let mut ahead = lines.clone().filter(|line| !line.is_empty());
        let mut comes = |start: &str| ahead.next().is_some_and(|line| line.starts_with(start));
        let (role, left) = match line.bytes().next() {
            Some(b'-') if old > 0 => (Role::Removed, (old - 1, new)),
            Some(b'+') if new > 0 => (Role::Added, (old, new - 1)),
            Some(b' ') if old > 0 && new > 0 => (Role::Context, (old - 1, new - 1)),
            None if old > 0 || new > 0 => (Role::Context, (old, new)),
            Some(b'\\') if previous != Role::Other => (Role::Context, (old, new)),
            _ if line.starts_with("--- ") && comes("+++ ") && comes("@@ -") => (Role::File, (0, 0)),
            _ if line.starts_with("+++ ") && comes("@@ -") => (Role::File, (0, 0)),
            _ => hunk_lengths(line).map_or((Role::Other, (0, 0)), |lengths| (Role::Hunk, lengths)),
        };
        ((old, new), previous) = (left, role);
        Some((role, line))
    })
}

fn hunk_lengths(line: &str) -> Option<(u64, u64)> {
    crate::terminal::changes::hunk_heading(line).map(|(_, [old, new])| (old.into(), new.into()))
}
