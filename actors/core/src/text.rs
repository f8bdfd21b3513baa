//! Shortening text for one-line displays and notices.

const HEADLINE_CHARS: usize = 80;

/// The first line that says something, short enough for a list.
pub(crate) fn headline(text: &str) -> String {
    let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let first = lines.next().unwrap_or_default();
    // A cell magic alone says nothing of what the cell does.
    let second = lines.next().filter(|_| first.starts_with("%%"));
    let mut chars = first.chars().chain(second.into_iter().flat_map(|line| " ".chars().chain(line.chars())));
    let mut line: String = chars.by_ref().take(HEADLINE_CHARS).collect();
    if chars.next().is_some() {
        line.push('…');
    }
    line
}

/// At most `bytes` from the start, ending between characters.
pub(crate) fn head(text: &str, bytes: usize) -> &str {
    let end = (0..=bytes.min(text.len())).rev().find(|&end| text.is_char_boundary(end));
    &text[..end.unwrap_or(0)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_headline_is_one_short_line() {
        assert_eq!(headline("\n  x = 1\ny = 2"), "x = 1");
        assert_eq!(headline("%%bash\nmake test\nls"), "%%bash make test");
        assert_eq!(headline(&"界".repeat(81)), "界".repeat(80) + "…");
    }

    #[test]
    fn a_head_never_splits_a_character() {
        assert_eq!([0, 2, 3, 99].map(|bytes| head("界界", bytes)), ["", "", "界", "界界"]);
    }
}
