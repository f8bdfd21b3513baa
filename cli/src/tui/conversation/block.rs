//! One thing in the conversation that can be selected, expanded and copied.

use std::cell::{Ref, RefCell};

use troupe_protocol::{Timestamp, agent::Outcome, mail::LetterKind};

use super::{
    cell::Cell,
    markdown,
    pieces::{self, Piece},
};

pub(super) enum Kind {
    Prompt { at: Timestamp, is_task: bool },
    Letter { at: Timestamp, kind: LetterKind, heading: String, is_markdown: bool },
    Reasoning { streaming: bool },
    Answer,
    Cell(Box<Cell>),
    Compaction { heading: String },
    Ending { outcome: Outcome, millis: Option<u64> },
    Notice,
    Error,
}

pub(super) struct Block {
    pub kind: Kind,
    /// Whether the user expanded or collapsed this block. `None` follows the pane's setting.
    pub open: Option<bool>,
    /// Goes up with every change except appended text.
    pub revision: u64,
    /// For a cell, its code.
    text: String,
    /// Computed lazily.
    pieces: RefCell<Vec<Piece>>,
}

impl Block {
    pub(super) fn new(kind: Kind, text: String) -> Self {
        Self { kind, open: None, revision: 0, text, pieces: RefCell::default() }
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }

    pub(super) fn append(&mut self, text: &str) {
        self.text += text;
    }

    /// Returns the old text.
    pub(super) fn replace(&mut self, text: String) -> String {
        self.revision += 1;
        self.pieces.get_mut().clear();
        std::mem::replace(&mut self.text, text)
    }

    pub(super) fn pieces(&self) -> Ref<'_, Vec<Piece>> {
        if self.pieces.borrow().last().is_none_or(|last| last.range.end < self.text.len()) {
            pieces::extend(&mut self.pieces.borrow_mut(), &self.text);
        }
        self.pieces.borrow()
    }

    pub(super) fn cell(&self) -> Option<&Cell> {
        if let Kind::Cell(cell) = &self.kind { Some(cell) } else { None }
    }

    pub(super) fn cell_mut(&mut self) -> Option<&mut Cell> {
        self.revision += 1;
        if let Kind::Cell(cell) = &mut self.kind { Some(cell) } else { None }
    }

    /// A discarded draft is hidden, not removed, so that block indexes stay valid.
    pub(super) fn is_hidden(&self) -> bool {
        matches!(self.kind, Kind::Answer | Kind::Reasoning { .. }) && self.text.trim_start().is_empty()
    }

    pub(super) fn can_collapse(&self) -> bool {
        !matches!(self.kind, Kind::Answer | Kind::Ending { .. } | Kind::Notice | Kind::Error)
    }

    /// Its text, or for a cell its output.
    pub(super) fn copy(&self) -> &str {
        self.cell().map(|cell| &cell.output).filter(|output| !output.is_empty()).unwrap_or(&self.text)
    }

    pub(super) fn code(&self) -> String {
        if self.cell().is_some() { self.text.clone() } else { markdown::code_blocks(&self.text).join("\n") }
    }
}
