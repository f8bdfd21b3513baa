//! Shortening text for one-line displays and notices.

use pulldown_cmark::{Event, Parser, TagEnd};
pub(crate) use troupe_protocol::text::{head, tail};

const HEADLINE_CHARS: usize = 80;
/// As much of an answer as is parsed for its headline.
const PARSED_BYTES: usize = 1_024;

/// The first non-empty line, shortened for a list.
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

/// The headline of a cell, past the imports that it opens with.
pub(crate) fn cell_headline(code: &str) -> String {
    let (mut rest, mut in_brackets) = (code, false);
    for line in code.split_inclusive('\n') {
        let words = line.trim();
        let is_import = (words.starts_with("import ") || words.starts_with("from ")) && !words.contains(';');
        if !(is_import || in_brackets || words.is_empty()) {
            return headline(rest);
        }
        in_brackets = (in_brackets || words.contains('(')) && !words.contains(')');
        rest = &rest[line.len()..];
    }
    headline(code)
}

/// The headline of Markdown text, without its markup.
pub(crate) fn prose_headline(markdown: &str) -> String {
    let mut words = String::new();
    for event in Parser::new(head(markdown.trim_start(), PARSED_BYTES)) {
        match event {
            Event::Text(text) | Event::Code(text) | Event::Html(text) | Event::InlineHtml(text) => {
                words += &text
            }
            Event::End(TagEnd::Emphasis | TagEnd::Strong | TagEnd::Link | TagEnd::Image) => {}
            Event::End(_) | Event::SoftBreak | Event::HardBreak => words.push('\n'),
            _ => {}
        }
    }
    // An answer such as "42." parses as nothing but a list marker.
    headline(if words.trim().is_empty() { markdown } else { &words })
}

/// The first of these that fit into `room` bytes, with a separator of `gap` bytes for each.
pub(crate) fn first_that_fit(texts: impl Iterator<Item = String>, gap: usize, room: usize) -> Vec<String> {
    let mut bytes = 0;
    let fits = |text: &String| {
        bytes += text.len() + gap;
        bytes <= room
    };
    texts.take_while(fits).collect()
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
    fn a_cell_is_not_named_for_its_imports() {
        for (code, expected) in [
            ("import os\r\n\r\nfrom a import (\n  b,\n)\nwork()\nmore()", "work()"),
            ("import os; os.sync()\nmore()", "import os; os.sync()"),
            ("import os\nimport re", "import os"),
            ("%%bash\nmake", "%%bash make"),
        ] {
            assert_eq!(cell_headline(code), expected);
        }
    }

    #[test]
    fn an_answer_loses_its_marks_and_nothing_else() {
        for (answer, expected) in [
            ("# Done\nmore", "Done"),
            ("**3** in `a_b`, see [this](x)\nmore", "3 in a_b, see this"),
            ("---\n- first\n- second", "first"),
            ("```sh\nmake\n```", "make"),
            ("2**3 is a Vec<u8>", "2**3 is a Vec<u8>"),
            ("42.", "42."),
        ] {
            assert_eq!(prose_headline(answer), expected);
        }
    }

    #[test]
    fn a_head_never_splits_a_character() {
        assert_eq!([0, 2, 3, 99].map(|bytes| head("界界", bytes)), ["", "", "界", "界界"]);
    }
}
