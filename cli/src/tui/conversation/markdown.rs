//! Markdown as rows.

use std::mem::take;

use pulldown_cmark::{CodeBlockKind, Event, HeadingLevel, Options, Parser, Tag, TagEnd};
use ratatui::{style::Style, text::Span};

use super::{
    code,
    row::{self, Row, Spans, span},
    table::Table,
};
use crate::tui::Theme;

/// Lists and quotes are indented no further once only this many columns are left.
const NARROWEST: usize = 16;

pub(super) fn rows(text: &str, base: Style, theme: &Theme, columns: usize) -> Vec<Row> {
    let mut writer = Writer { theme: *theme, columns, styles: vec![base], ..Writer::default() };
    parse(text).for_each(|event| writer.event(event));
    writer.flush();
    writer.rows
}

pub(super) fn code_blocks(text: &str) -> Vec<String> {
    let (mut blocks, mut current) = (Vec::new(), None);
    for event in parse(text) {
        match (event, &mut current) {
            (Event::Start(Tag::CodeBlock(_)), _) => current = Some(String::new()),
            (Event::Text(text), Some(code)) => code.push_str(&text),
            (Event::End(TagEnd::CodeBlock), _) => blocks.extend(current.take()),
            _ => {}
        }
    }
    blocks
}

fn parse(text: &str) -> Parser<'_> {
    Parser::new_ext(text, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS)
}

struct Indent {
    /// What the next row starts with: a bullet once, and then `rest`.
    next: Span<'static>,
    rest: Span<'static>,
}

#[derive(Default)]
struct Writer {
    theme: Theme,
    columns: usize,
    rows: Vec<Row>,
    line: Spans,
    styles: Vec<Style>,
    indents: Vec<Indent>,
    /// The next number of each open list.
    lists: Vec<Option<u64>>,
    /// Each open link's address, and where in `line` its text starts.
    links: Vec<(String, usize)>,
    /// The language of the open code block.
    language: String,
    table: Table,
    needs_blank: bool,
}

impl Writer {
    fn event(&mut self, event: Event) {
        match event {
            Event::Start(tag) => self.start(tag),
            Event::End(tag) => self.end(tag),
            Event::Code(code) if self.theme.has_color => self.write(&code, self.theme.code),
            Event::Code(code) => self.write(&format!("`{code}`"), Style::new()),
            Event::InlineHtml(tag) if matches!(&*tag, "<br>" | "<br/>" | "<br />") => {
                self.write("\n", Style::new());
            }
            Event::Text(text)
            | Event::Html(text)
            | Event::InlineHtml(text)
            | Event::InlineMath(text)
            | Event::DisplayMath(text)
            | Event::FootnoteReference(text) => self.write(&text, Style::new()),
            // Line breaks are kept, as in a chat.
            Event::SoftBreak | Event::HardBreak => self.write("\n", Style::new()),
            Event::TaskListMarker(done) => self.write(if done { "[x] " } else { "[ ] " }, Style::new()),
            Event::Rule => {
                self.flush();
                self.write(&"─".repeat(self.room()), self.theme.border);
                self.end_block();
            }
        }
    }

    fn start(&mut self, tag: Tag) {
        let theme = self.theme;
        match tag {
            Tag::Emphasis => self.restyle(Style::new().italic()),
            Tag::Strong => self.restyle(theme.strong),
            Tag::Strikethrough => self.restyle(Style::new().crossed_out()),
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                self.links.push((dest_url.into_string(), self.line.len()));
                self.restyle(theme.link);
            }
            Tag::Heading { level, .. } => {
                self.flush();
                self.write(&format!("{} ", "#".repeat(level as usize)), theme.dim);
                self.restyle(if level == HeadingLevel::H1 {
                    theme.heading.underlined()
                } else {
                    theme.heading
                });
            }
            Tag::BlockQuote(_) => self.indent(span("▎ ", theme.border), span("▎ ", theme.border)),
            Tag::List(first) => {
                self.flush();
                self.lists.push(first);
            }
            Tag::Item => {
                let bullet = match self.lists.last_mut() {
                    Some(Some(number)) => format!("{}. ", std::mem::replace(number, *number + 1)),
                    _ => "- ".to_owned(),
                };
                let blank = span(" ".repeat(bullet.len()), theme.text);
                self.indent(span(bullet, theme.accent), blank);
            }
            Tag::CodeBlock(kind) => {
                self.indent(span("│ ", theme.border), span("│ ", theme.border));
                self.language = match kind {
                    CodeBlockKind::Fenced(info) => info.split([' ', ',', ':']).take(1).collect(),
                    CodeBlockKind::Indented => String::new(),
                };
            }
            Tag::Table(alignments) => {
                self.flush();
                self.table.alignments = alignments;
            }
            Tag::TableHead => {
                self.table.records.push(Vec::new());
                self.restyle(theme.strong);
            }
            Tag::TableRow => self.table.records.push(Vec::new()),
            _ => self.flush(),
        }
    }

    fn end(&mut self, tag: TagEnd) {
        match tag {
            TagEnd::Emphasis | TagEnd::Strong | TagEnd::Strikethrough | TagEnd::TableHead => {
                self.styles.pop();
            }
            TagEnd::Link | TagEnd::Image => {
                self.styles.pop();
                // The address is always shown, so that a link's text cannot mislead.
                let (address, start) = self.links.pop().unwrap_or_default();
                let text: String = self.line.iter().skip(start).map(|span| &*span.content).collect();
                if !address.is_empty() && address != text {
                    self.write(&format!(" ({address})"), self.theme.dim);
                }
            }
            TagEnd::Heading(_) => {
                self.styles.pop();
                self.end_block();
            }
            TagEnd::BlockQuote(_) => {
                self.end_block();
                self.indents.pop();
            }
            TagEnd::Item => {
                self.flush();
                if self.indents.last().is_some_and(|indent| indent.next != indent.rest) {
                    self.emit(vec![Row::default()]);
                }
                self.indents.pop();
            }
            TagEnd::List(_) => {
                self.lists.pop();
                self.needs_blank |= self.lists.is_empty();
            }
            TagEnd::CodeBlock => {
                let code: String = take(&mut self.line).iter().map(|span| &*span.content).collect();
                self.emit(code::rows(&code, &self.language, &self.theme, self.room()));
                self.indents.pop();
                self.end_block();
            }
            TagEnd::TableCell => {
                let field = take(&mut self.line);
                if let Some(record) = self.table.records.last_mut() {
                    record.push(field);
                }
            }
            TagEnd::TableRow => {}
            TagEnd::Table => {
                let rows = take(&mut self.table).rows(&self.theme, self.room());
                self.emit(rows);
                self.end_block();
            }
            _ => self.end_block(),
        }
    }

    fn style(&self) -> Style {
        self.styles.last().copied().unwrap_or_default()
    }

    fn restyle(&mut self, style: Style) {
        self.styles.push(self.style().patch(style));
    }

    fn write(&mut self, text: &str, style: Style) {
        self.line.push(span(text, self.style().patch(style)));
    }

    fn room(&self) -> usize {
        self.columns.saturating_sub(self.indents.iter().map(|indent| indent.rest.width()).sum())
    }

    fn indent(&mut self, next: Span<'static>, rest: Span<'static>) {
        self.flush();
        self.emit_blank();
        let fits = self.room() >= NARROWEST + rest.width();
        let [next, rest] = [next, rest].map(|span| if fits { span } else { Span::default() });
        self.indents.push(Indent { next, rest });
    }

    fn end_block(&mut self) {
        self.flush();
        self.needs_blank = true;
    }

    fn flush(&mut self) {
        let mut line = take(&mut self.line);
        let Some(last) = line.last_mut() else { return };
        *last = span(last.content.trim_end_matches('\n'), last.style);
        self.emit(row::wrap(&line, self.room()));
    }

    fn emit_blank(&mut self) {
        if take(&mut self.needs_blank) && !self.rows.is_empty() {
            let lead = self.indents.iter().map(|indent| indent.rest.clone()).collect();
            self.rows.push(Row { lead, ..Row::default() });
        }
    }

    fn emit(&mut self, rows: Vec<Row>) {
        self.emit_blank();
        for mut row in rows {
            let lead = self.indents.iter_mut().map(|at| std::mem::replace(&mut at.next, at.rest.clone()));
            row.lead = lead.filter(|span| !span.content.is_empty()).collect();
            self.rows.push(row);
        }
    }
}
