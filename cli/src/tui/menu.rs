//! A list to choose from, under the editor: completions, and the pickers that filter as the user types.

use ratatui::{
    buffer::Buffer,
    crossterm::event::{KeyCode, KeyEvent, KeyModifiers},
    layout::Rect,
    text::{Line, Span},
    widgets::Widget,
};
use unicode_width::UnicodeWidthStr;

use super::{Theme, editor::Editor};
use crate::terminal::text::one_line;

pub(super) const ROWS: usize = 8;
const LABEL_CHARS: usize = 200;

#[derive(Debug, Clone)]
pub(super) struct Choice {
    pub label: String,
    pub detail: String,
    pub value: String,
}

impl Choice {
    pub(super) fn new(label: &str, detail: &str, value: impl Into<String>) -> Self {
        let label = one_line(&label.chars().take(LABEL_CHARS).collect::<String>());
        Self { label, detail: one_line(detail), value: value.into() }
    }
}

#[derive(Debug)]
pub(super) struct Menu {
    choices: Vec<Choice>,
    selected: usize,
}

impl Menu {
    pub(super) fn new(choices: Vec<Choice>) -> Self {
        Self { choices, selected: 0 }
    }

    pub(super) fn chosen(&self) -> Option<&Choice> {
        self.choices.get(self.selected)
    }

    pub(super) fn height(&self) -> usize {
        self.choices.len().min(ROWS)
    }

    /// Whether the key was one that moves the selection.
    pub(super) fn on_key(&mut self, key: KeyEvent) -> bool {
        let count = self.choices.len().max(1);
        self.selected = match (key.code, key.modifiers) {
            (KeyCode::Up, KeyModifiers::NONE) | (KeyCode::Char('p'), KeyModifiers::CONTROL) => {
                (self.selected + count - 1) % count
            }
            (KeyCode::Down, KeyModifiers::NONE) | (KeyCode::Char('n'), KeyModifiers::CONTROL) => {
                (self.selected + 1) % count
            }
            _ => return false,
        };
        true
    }

    pub(super) fn render(&self, area: Rect, buffer: &mut Buffer, theme: &Theme) {
        let first = (self.selected + 1).saturating_sub(area.height.into());
        let widest = self.choices.iter().map(|choice| choice.label.width()).max().unwrap_or_default();
        for ((index, choice), row) in self.choices.iter().enumerate().skip(first).zip(area.rows()) {
            let (mark, style) =
                if index == self.selected { ("› ", theme.user) } else { ("  ", theme.text) };
            let gap =
                " ".repeat(widest.min(usize::from(area.width) / 2).saturating_sub(choice.label.width()) + 2);
            let label = Span::styled(format!("{mark}{}{gap}", choice.label), style);
            Line::from(vec![label, Span::styled(&choice.detail, theme.dim)]).render(row, buffer);
        }
        if self.choices.len() > area.height.into()
            && let Some(last) = area.rows().next_back()
        {
            let position = format!(" {} of {}", self.selected + 1, self.choices.len());
            Line::from(Span::styled(position, theme.dim)).right_aligned().render(last, buffer);
        }
    }
}

/// A question that takes the editor's place until it is answered.
#[derive(Debug)]
pub(super) struct Question {
    pub title: String,
    pub typed: Editor,
    pub menu: Menu,
    choices: Vec<Choice>,
}

impl Question {
    pub(super) fn new(title: impl Into<String>, choices: Vec<Choice>) -> Self {
        Self { title: title.into(), typed: Editor::default(), menu: Menu::new(choices.clone()), choices }
    }

    pub(super) fn on_key(&mut self, key: KeyEvent) {
        if !self.menu.on_key(key) {
            self.typed.on_key(key);
            self.filter();
        }
    }

    pub(super) fn paste(&mut self, text: &str) {
        self.typed.insert(text.trim());
        self.filter();
    }

    fn filter(&mut self) {
        let query = self.typed.text().to_lowercase();
        let fits = |choice: &&Choice| {
            let text = format!("{} {}", choice.label, choice.detail).to_lowercase();
            query.split_whitespace().all(|word| text.contains(word))
        };
        let mut choices: Vec<Choice> = self.choices.iter().filter(fits).cloned().collect();
        choices.sort_by_key(|choice| !choice.label.eq_ignore_ascii_case(query.trim()));
        self.menu = Menu::new(choices);
    }
}
