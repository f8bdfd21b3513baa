//! Lays out parts lazily, caches their rows, and moves a position through them.

use std::{collections::HashMap, sync::Arc};

use super::{
    block::Block,
    layout::{self, RenderOptions},
    row::Row,
};

const MOST_CACHED_PARTS: usize = 1_024;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    pub block: usize,
    pub part: usize,
    pub row: usize,
}

impl Position {
    pub(super) fn start_of(block: usize) -> Self {
        Self { block, part: 0, row: 0 }
    }
}

/// All that a part's rows depend on, besides the width and the theme.
#[derive(PartialEq)]
pub(super) struct CacheKey {
    revision: u64,
    end: usize,
    is_open: bool,
    clock: Option<u64>,
}

type LaidOut = (CacheKey, Arc<[Row]>);

#[derive(Default)]
pub(super) struct Pages {
    /// Blocks are expanded unless the user chose otherwise.
    pub details: bool,
    /// The block that is expanded to show a match.
    pub revealed: Option<usize>,
    options: RenderOptions,
    pub cache: HashMap<(usize, usize), LaidOut>,
}

impl Pages {
    pub(super) fn set_options(&mut self, options: RenderOptions) {
        if (options.columns, options.theme) != (self.options.columns, self.options.theme) {
            self.cache.clear();
        }
        self.options = options;
    }

    pub(super) fn is_open(&self, blocks: &[Block], index: usize) -> bool {
        let block = &blocks[index];
        !block.can_collapse() || self.revealed == Some(index) || block.open.unwrap_or(self.details)
    }

    pub(super) fn parts(&self, blocks: &[Block], index: usize) -> usize {
        match &blocks[index] {
            block if block.is_hidden() => 0,
            block if block.cell().is_none() && self.is_open(blocks, index) => block.pieces().len(),
            _ => 1,
        }
    }

    /// The rows of the part in which `at` lies.
    pub(super) fn rows(&mut self, blocks: &[Block], at: Position) -> Arc<[Row]> {
        let (block, is_open) = (&blocks[at.block], self.is_open(blocks, at.block));
        let end = is_open.then(|| block.pieces().get(at.part).map(|piece| piece.range.end)).flatten();
        let clock = block.cell().and_then(|cell| cell.clock(self.options.now));
        let key =
            CacheKey { revision: block.revision, end: end.unwrap_or(block.text().len()), is_open, clock };
        if let Some((_, rows)) = self.cache.get(&(at.block, at.part)).filter(|(old, _)| *old == key) {
            return rows.clone();
        }
        if self.cache.len() >= MOST_CACHED_PARTS {
            self.cache.clear();
        }
        let rows: Arc<[Row]> = layout::rows(block, at.part, is_open, &self.options).into();
        self.cache.insert((at.block, at.part), (key, rows.clone()));
        rows
    }

    /// `at` itself, unless its block has shrunk or gone.
    pub(super) fn nearest(&mut self, blocks: &[Block], at: Position) -> Option<Position> {
        let block = (at.block..blocks.len()).find(|block| !blocks[*block].is_hidden())?;
        if block != at.block || at.part >= self.parts(blocks, block) {
            return Some(Position::start_of(block));
        }
        Some(Position { row: at.row.min(self.rows(blocks, at).len() - 1), ..at })
    }

    fn next(&mut self, blocks: &[Block], at: Position) -> Option<Position> {
        if at.row + 1 < self.rows(blocks, at).len() {
            Some(Position { row: at.row + 1, ..at })
        } else if at.part + 1 < self.parts(blocks, at.block) {
            Some(Position { part: at.part + 1, row: 0, ..at })
        } else {
            self.nearest(blocks, Position::start_of(at.block + 1))
        }
    }

    fn previous(&mut self, blocks: &[Block], at: Position) -> Option<Position> {
        let above = match at {
            Position { row: 1.., .. } => return Some(Position { row: at.row - 1, ..at }),
            Position { part: 1.., .. } => Position { part: at.part - 1, ..at },
            _ => {
                let block = blocks[..at.block].iter().rposition(|block| !block.is_hidden())?;
                Position { block, part: self.parts(blocks, block) - 1, row: 0 }
            }
        };
        Some(Position { row: self.rows(blocks, above).len() - 1, ..above })
    }

    /// Moves `at` by that many rows, stopping at either end.
    pub(super) fn moved(&mut self, blocks: &[Block], mut at: Position, rows: isize) -> Position {
        for _ in 0..rows.unsigned_abs() {
            let step = if rows < 0 { self.previous(blocks, at) } else { self.next(blocks, at) };
            let Some(step) = step else { break };
            at = step;
        }
        at
    }

    pub(super) fn walk(&mut self, blocks: &[Block], from: Position, most: usize) -> Vec<Position> {
        std::iter::successors(Some(from), |at| self.next(blocks, *at)).take(most).collect()
    }

    /// The top of a view that ends just before the block `end`.
    pub(super) fn page_before(&mut self, blocks: &[Block], end: usize, height: usize) -> Option<Position> {
        let last = self.previous(blocks, Position::start_of(end))?;
        Some(self.moved(blocks, last, -(height.saturating_sub(1) as isize)))
    }
}
