//! The last bytes of a text of any length.

pub(super) struct Tail {
    limit: usize,
    text: String,
    total: u64,
}

impl Tail {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, text: String::new(), total: 0 }
    }

    pub(super) fn push(&mut self, text: &str) {
        self.total += text.len() as u64;
        self.text.push_str(text);
        // Trimming only at twice the limit keeps the cost of a push constant on average.
        if self.text.len() / 2 > self.limit {
            self.text.drain(..self.text.len() - self.text().len());
        }
    }

    pub(super) fn text(&self) -> &str {
        last_bytes(&self.text, self.limit)
    }

    pub(super) fn dropped(&self) -> u64 {
        self.total - self.text().len() as u64
    }
}

/// The longest end of `text` within `limit` bytes.
pub(super) fn last_bytes(text: &str, limit: usize) -> &str {
    (text.len().saturating_sub(limit)..).find_map(|start| text.get(start..)).unwrap_or_default()
}

/// The longest start of `text` within `limit` bytes.
pub(super) fn first_bytes(text: &str, limit: usize) -> &str {
    (0..=limit.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}
