//! Finding text, from the newest block back, also where it is collapsed or not yet fetched.

use std::ops::Range;

use regex::{Regex, RegexBuilder};

use super::{
    Conversation,
    block::{Block, Kind},
    pages::Position,
    row::{self, Row},
};

const LONGEST_QUERY: usize = 200;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Older,
    Newer,
}

/// Where a match starts: its row, and the byte in that row's body.
pub(super) type Hit = (Position, usize);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Finding {
    #[default]
    Settled,
    AwaitsEarlier,
    NoMore(Direction),
}

#[derive(Default)]
pub(super) struct Search {
    pub query: String,
    pub is_typing: bool,
    pub hit: Option<Hit>,
    pub finding: Finding,
    pub pattern: Option<Pattern>,
}

#[derive(Clone)]
pub(super) struct Pattern {
    shown: Regex,
    /// Matches the Markdown source, allowing markup between letters. Text that fails it need not be laid out.
    source: Regex,
}

impl Pattern {
    /// Case matters only if the query has a capital.
    fn new(query: &str) -> Option<Self> {
        let ignores_case = !query.chars().any(char::is_uppercase);
        let build = |gap: &str| {
            let literal = |character: char| match character {
                ' ' => r"\s+".to_owned(),
                _ => regex::escape(&character.to_string()),
            };
            let pattern = query.chars().map(literal).collect::<Vec<_>>().join(gap);
            RegexBuilder::new(&pattern).case_insensitive(ignores_case).build().ok()
        };
        (!query.trim().is_empty())
            .then(|| Some(Self { shown: build("")?, source: build(r"[*_`~\\\[]*")? }))?
    }

    fn may_match(&self, block: &Block) -> bool {
        let other = match &block.kind {
            Kind::Cell(cell) => &cell.output,
            Kind::Letter { heading, .. } | Kind::Compaction { heading } => heading,
            _ => "",
        };
        self.source.is_match(block.text()) || self.source.is_match(other)
    }

    /// For each match, its byte range in each row that it spans. A wrapped line is searched as one.
    pub(super) fn matches(&self, rows: &[Row]) -> Vec<Vec<(usize, Range<usize>)>> {
        let (mut matches, mut first) = (Vec::new(), 0);
        for line in rows.chunk_by(|_, below| below.continues) {
            let (mut text, mut bounds) = (String::new(), Vec::new());
            for row in line {
                let start = text.len();
                text += &row.text();
                bounds.push(start..text.len());
            }
            for found in self.shown.find_iter(&text) {
                let above = bounds.partition_point(|row| row.end <= found.start());
                let touched =
                    bounds.iter().enumerate().skip(above).take_while(|(_, row)| row.start < found.end());
                let bytes = |row: &Range<usize>| {
                    found.start().max(row.start) - row.start..found.end().min(row.end) - row.start
                };
                matches.push(touched.map(|(index, row)| (first + index, bytes(row))).collect());
            }
            first += line.len();
        }
        matches
    }
}

impl Conversation {
    /// Keys go to `on_key` from now on, until it says `Leave`.
    pub(crate) fn start_search(&mut self) {
        self.browsing = true;
        self.search = Some(Search { is_typing: true, ..Search::default() });
    }

    /// Adds typed or pasted text to the query, if one is being typed.
    pub(crate) fn paste(&mut self, text: &str) {
        let Some(search) = self.search.as_mut().filter(|search| search.is_typing) else { return };
        let text = row::sanitize(text).replace(['\n', '\t'], " ");
        search.query = search.query.chars().chain(text.chars()).take(LONGEST_QUERY).collect();
        self.search_anew();
    }

    pub(super) fn search_anew(&mut self) {
        let Some(search) = &mut self.search else { return };
        (search.pattern, search.hit, search.finding) = (Pattern::new(&search.query), None, Finding::Settled);
        self.pages.revealed = None;
        self.find(Direction::Older);
    }

    pub(super) fn find(&mut self, direction: Direction) {
        let (hit, end) = (self.search.as_ref().and_then(|search| search.hit), self.transcript.blocks.len());
        let blocks = match (hit, direction) {
            (None, _) => 0..end,
            (Some((at, _)), Direction::Older) => 0..at.block + 1,
            (Some((at, _)), Direction::Newer) => at.block..end,
        };
        self.find_among(blocks, direction);
    }

    /// Continues the search after `added` blocks were prepended.
    pub(super) fn resume_search(&mut self, added: usize) {
        let Some(search) = &mut self.search else { return };
        search.hit.iter_mut().for_each(|(at, _)| at.block += added);
        if search.finding == Finding::AwaitsEarlier {
            // The cells after the new blocks may only now have got their code.
            let cells =
                self.transcript.blocks[added..].iter().take_while(|block| block.cell().is_some()).count();
            self.find_among(0..added + cells, Direction::Older);
        }
    }

    fn find_among(&mut self, blocks: Range<usize>, direction: Direction) {
        let Some(Search { pattern: Some(pattern), hit: from, .. }) = &self.search else { return };
        let (pattern, from, revealed) = (pattern.clone(), *from, self.pages.revealed);
        let found =
            in_order(blocks, direction).find_map(|block| self.find_in(block, &pattern, from, direction));
        let Some(search) = &mut self.search else { return };
        let Some((at, _)) = found else {
            let has_earlier = direction == Direction::Older && self.transcript.earlier().is_some();
            search.finding = if has_earlier { Finding::AwaitsEarlier } else { Finding::NoMore(direction) };
            self.pages.revealed = revealed;
            return;
        };
        (search.hit, search.finding, self.selected) = (found, Finding::Settled, Some(at.block));
        if !self.in_view().contains(&at) {
            self.top = Some(self.pages.moved(&self.transcript.blocks, at, -(self.height as isize / 2)));
        }
    }

    fn find_in(&mut self, index: usize, pattern: &Pattern, from: Option<Hit>, way: Direction) -> Option<Hit> {
        let blocks = &self.transcript.blocks;
        let block = &blocks[index];
        if !pattern.may_match(block) {
            return None;
        }
        self.pages.revealed = Some(index);
        let is_beyond = |hit: &Hit| {
            from.is_none_or(|from| if way == Direction::Older { *hit < from } else { *hit > from })
        };
        in_order(0..self.pages.parts(blocks, index), way).find_map(|part| {
            if part > 0 && !pattern.source.is_match(&block.text()[block.pieces()[part].range.clone()]) {
                return None;
            }
            let at = Position { block: index, part, row: 0 };
            let matches = pattern.matches(&self.pages.rows(blocks, at));
            let starts = matches.iter().filter_map(|touched| touched.first());
            let hits = starts.map(|(row, bytes)| (Position { row: *row, ..at }, bytes.start));
            // A cell's summary only repeats its code.
            let mut hits = hits.filter(|hit| is_beyond(hit) && (block.cell().is_none() || hit.0.row > 1));
            if way == Direction::Older { hits.next_back() } else { hits.next() }
        })
    }
}

fn in_order(mut range: Range<usize>, direction: Direction) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || if direction == Direction::Older { range.next_back() } else { range.next() })
}
