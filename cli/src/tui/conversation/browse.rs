//! The keys of the pane while it has the focus.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::{
    Action, Conversation,
    block::Block,
    pages::Position,
    search::{Direction, Search},
};
use crate::tui::fit;

impl Conversation {
    /// Selects the last block in view. Keys go to `on_key` from now on, until it says `Leave`.
    pub(crate) fn start_browsing(&mut self) {
        self.browsing = true;
        let (view, blocks) = (self.in_view(), &self.transcript.blocks);
        let in_view = || view.iter().rev().map(|at| at.block);
        self.selected = in_view().find(|block| is_stop(&blocks[*block])).or_else(|| in_view().next());
    }

    pub(crate) fn on_key(&mut self, key: KeyEvent) -> Option<Action> {
        if !self.browsing {
            self.start_browsing();
        }
        let page = i32::try_from(self.height.saturating_sub(2).max(1)).unwrap_or(1);
        let is_typing = self.search.as_ref().is_some_and(|search| search.is_typing);
        let with_control = key.modifiers.contains(KeyModifiers::CONTROL);
        match key.code {
            KeyCode::Char('c') if with_control => return self.leave(),
            KeyCode::Char('o') if with_control => self.toggle_details(),
            KeyCode::Char('f' | 's') if with_control && is_typing => self.find(Direction::Older),
            KeyCode::Char('f' | 's') if with_control => self.start_search(),
            KeyCode::Char('u') if with_control && is_typing => self.start_search(),
            KeyCode::Char(_) if with_control => {}
            KeyCode::PageUp => self.scroll(-page),
            KeyCode::PageDown => self.scroll(page),
            code if is_typing => return self.on_query_key(code),
            code => return self.on_browsing_key(code),
        }
        None
    }

    fn on_query_key(&mut self, code: KeyCode) -> Option<Action> {
        let Search { query, is_typing, hit, .. } = self.search.as_mut()?;
        match code {
            KeyCode::Esc if hit.is_none() => return self.leave(),
            KeyCode::Esc | KeyCode::Enter => *is_typing = false,
            KeyCode::Up => self.find(Direction::Older),
            KeyCode::Down => self.find(Direction::Newer),
            KeyCode::Backspace => {
                fit::pop_grapheme(query);
                self.search_anew();
            }
            KeyCode::Char(character) => self.paste(&character.to_string()),
            _ => {}
        }
        None
    }

    fn on_browsing_key(&mut self, code: KeyCode) -> Option<Action> {
        let selected = self.selected.map(|index| &self.transcript.blocks[index]);
        let copy = |text: String| (!text.is_empty()).then_some(Action::Copy(text));
        match code {
            KeyCode::Esc | KeyCode::Char('q' | 'i') => return self.leave(),
            KeyCode::Char('y') => return copy(selected?.copy().to_owned()),
            KeyCode::Char('c') => return copy(selected?.code()),
            KeyCode::Char('a') => return copy(self.last_answer()?),
            KeyCode::Up => self.select_next(Direction::Older),
            KeyCode::Down => self.select_next(Direction::Newer),
            KeyCode::Char('k') => self.scroll(-1),
            KeyCode::Char('j') => self.scroll(1),
            KeyCode::Home | KeyCode::Char('g') => {
                self.top = Some(Position::default());
                self.selected = self.transcript.blocks.iter().position(is_stop);
            }
            KeyCode::End | KeyCode::Char('G') => {
                self.follow();
                self.start_browsing();
            }
            KeyCode::Enter | KeyCode::Char(' ') => self.set_open(|is_open| !is_open),
            KeyCode::Right => self.set_open(|_| true),
            KeyCode::Left => self.set_open(|_| false),
            KeyCode::Char('/') => self.start_search(),
            KeyCode::Char('n') => self.find(Direction::Older),
            KeyCode::Char('N') => self.find(Direction::Newer),
            _ => {}
        }
        None
    }

    fn leave(&mut self) -> Option<Action> {
        (self.browsing, self.selected, self.search, self.pages.revealed) = (false, None, None, None);
        self.follow();
        Some(Action::Leave)
    }

    pub(super) fn in_view(&mut self) -> Vec<Position> {
        let top = self.first_in_view();
        top.map(|top| self.pages.walk(&self.transcript.blocks, top, self.height)).unwrap_or_default()
    }

    fn select_next(&mut self, direction: Direction) {
        let view = self.in_view();
        let Some(from) = self.selected.filter(|block| view.iter().any(|at| at.block == *block)) else {
            return self.start_browsing();
        };
        let blocks = &self.transcript.blocks;
        let next = match direction {
            Direction::Older => blocks[..from].iter().rposition(is_stop),
            Direction::Newer => (from + 1..blocks.len()).find(|block| is_stop(&blocks[*block])),
        };
        match next {
            Some(block) => self.select(block),
            None => self.scroll(if direction == Direction::Older { -1 } else { 1 }),
        }
    }

    /// Scrolls just enough to show the whole block, or its start if it is too tall.
    fn select(&mut self, block: usize) {
        self.selected = Some(block);
        let Some(top) = self.first_in_view() else { return };
        let start = Position::start_of(block);
        let showing_end = self.pages.page_before(&self.transcript.blocks, block + 1, self.height);
        self.top = Some(showing_end.map_or(top, |least| top.max(least)).min(start));
    }

    fn set_open(&mut self, choose: impl Fn(bool) -> bool) {
        let Some(block) = self.selected else { return };
        let top = self.first_in_view();
        self.transcript.blocks[block].open = Some(choose(self.pages.is_open(&self.transcript.blocks, block)));
        self.pages.revealed.take_if(|revealed| *revealed == block);
        self.top = top;
        self.select(block);
    }
}

/// Whether the selection stops at the block.
fn is_stop(block: &Block) -> bool {
    block.cell().is_some() || !block.text().trim_start().is_empty()
}
