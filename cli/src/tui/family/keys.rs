//! What keys do, in the tree and in the line at its foot.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use troupe_protocol::{AgentId, agent::Status, limits::MESSAGE_BYTES};

use super::{Action, Tree, rows::Row, styles};
use crate::tui::fit;

const FILTER_BYTES: usize = 256;

/// The input line at the bottom. It holds an agent's id, so reordered rows cannot change its target.
pub(super) enum Prompt {
    Filter,
    Message { to: AgentId, all: bool, text: String },
    Stop(AgentId),
}

impl Tree {
    pub(crate) fn on_key(&mut self, key: KeyEvent) -> Option<Action> {
        (self.notice, self.awaited) = (None, None);
        let code = match key.code {
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => KeyCode::Esc,
            KeyCode::Char('u') if key.modifiers.contains(KeyModifiers::CONTROL) => {
                self.edit(String::clear);
                return None;
            }
            KeyCode::Char(_) if key.modifiers.intersects(KeyModifiers::CONTROL | KeyModifiers::ALT) => {
                return None;
            }
            code => code,
        };
        match (&self.prompt, code) {
            (None, _) => return self.on_tree_key(code),
            (Some(Prompt::Stop(id)), _) => {
                let confirmed = matches!(code, KeyCode::Char('y' | 'Y')).then_some(Action::Stop(*id));
                self.prompt = None;
                return confirmed;
            }
            (_, KeyCode::Enter) => return self.submit(),
            (Some(Prompt::Filter), KeyCode::Esc) => {
                self.edit(String::clear);
                self.prompt = None;
            }
            (_, KeyCode::Esc) => self.prompt = None,
            (_, KeyCode::Char(character)) => self.on_paste(character.encode_utf8(&mut [0; 4])),
            (_, KeyCode::Backspace) => self.edit(fit::pop_grapheme),
            (Some(Prompt::Filter), _) => return self.on_tree_key(code),
            (Some(Prompt::Message { text, .. }), KeyCode::Up) if text.is_empty() => {
                self.on_paste(&self.last_message.clone())
            }
            _ => {}
        }
        None
    }

    /// Goes into the filter or the message being typed, and is never taken for keys.
    pub(crate) fn on_paste(&mut self, pasted: &str) {
        let limit = if matches!(self.prompt, Some(Prompt::Filter)) { FILTER_BYTES } else { MESSAGE_BYTES };
        self.edit(|text| {
            if text.len() + pasted.len() <= limit {
                text.push_str(&pasted.replace("\r\n", "\n").replace('\r', "\n"));
            }
        });
    }

    fn edit(&mut self, change: impl FnOnce(&mut String)) {
        match &mut self.prompt {
            Some(Prompt::Message { text, .. }) => change(text),
            Some(Prompt::Filter) => {
                change(&mut self.filter);
                self.arrange();
                if self.current().is_some_and(|row| !row.matches) {
                    self.go_to_next(|_, row| row.matches);
                }
            }
            Some(Prompt::Stop(_)) | None => {}
        }
    }

    fn submit(&mut self) -> Option<Action> {
        let Some(Prompt::Message { to, all, text }) = self.prompt.take() else { return None };
        if text.trim().is_empty() {
            return None;
        }
        self.last_message.clone_from(&text);
        Some(Action::Message { to, text, all })
    }

    fn on_tree_key(&mut self, code: KeyCode) -> Option<Action> {
        let selected = self.current().map(|row| row.id);
        let last = self.outline.rows.len().saturating_sub(1);
        match code {
            KeyCode::Esc if !self.filter.is_empty() => {
                self.filter.clear();
                self.awaited = selected;
                self.arrange();
            }
            KeyCode::Esc | KeyCode::Char('q') => return Some(Action::Leave),
            KeyCode::Enter => return selected.map(Action::Open),
            KeyCode::Char('i') => return selected.map(Action::Interrupt),
            KeyCode::Char('s') => self.prompt = selected.map(Prompt::Stop),
            KeyCode::Char(key @ ('m' | 'b')) => {
                self.prompt = selected.map(|to| Prompt::Message { to, all: key == 'b', text: String::new() });
            }
            KeyCode::Char('/') => self.prompt = Some(Prompt::Filter),
            KeyCode::Char('a') => {
                self.shows_stopped = !self.shows_stopped;
                self.arrange();
            }
            KeyCode::Char('n') => self.go_to_next(Self::has_a_problem),
            KeyCode::Up | KeyCode::Char('k') => self.cursor = self.cursor.saturating_sub(1),
            KeyCode::Down | KeyCode::Char('j') => self.cursor = last.min(self.cursor + 1),
            KeyCode::PageUp => self.cursor = self.cursor.saturating_sub(self.page),
            KeyCode::PageDown => self.cursor = last.min(self.cursor + self.page),
            KeyCode::Home | KeyCode::Char('g') => self.cursor = 0,
            KeyCode::End | KeyCode::Char('G') => self.cursor = last,
            KeyCode::Left | KeyCode::Char('h') => self.fold_or_climb(),
            KeyCode::Right | KeyCode::Char('l') => self.fold(false),
            KeyCode::Char(' ') => self.fold(self.current().is_some_and(|row| !row.is_folded)),
            _ => {}
        }
        None
    }

    fn has_a_problem(&self, row: &Row) -> bool {
        let agent = &self.agents[&row.id];
        styles::is_blocked(agent)
            || matches!(agent.status, Status::Failed | Status::Unreachable)
            || (row.is_folded && row.family.blocked + row.family.failed + row.family.unreachable > 0)
    }

    /// Moves to the next wanted row, wrapping around.
    fn go_to_next(&mut self, is_wanted: impl Fn(&Self, &Row) -> bool) {
        let rows = &self.outline.rows;
        let mut onward = (1..=rows.len()).map(|step| (self.cursor + step) % rows.len());
        self.cursor = onward.find(|&index| is_wanted(self, &rows[index])).unwrap_or(self.cursor);
    }

    fn fold(&mut self, folded: bool) {
        let Some(id) = self.current().filter(|row| row.family.agents > 1).map(|row| row.id) else { return };
        if folded {
            self.folded.insert(id);
        } else {
            self.folded.remove(&id);
        }
        self.arrange();
    }

    fn fold_or_climb(&mut self) {
        let Some(row) = self.current() else { return };
        if row.family.agents > 1 && !row.is_folded && self.filter.is_empty() {
            return self.fold(true);
        }
        let parent = self.agents[&row.id].parent;
        self.go_to_next(|_, row| Some(row.id) == parent);
    }
}
