//! Keeps the last bytes of a stream of text.

use troupe_protocol::text;

#[derive(Default)]
pub(crate) struct Tail {
    limit: usize,
    text: String,
    total: u64,
}

impl Tail {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, text: String::new(), total: 0 }
    }

    pub(crate) fn push(&mut self, text: &str) {
        self.total += text.len() as u64;
        self.text.push_str(text);
        // Trimming only at twice the limit keeps the cost of a push constant on average.
        if self.text.len() / 2 > self.limit {
            self.text.drain(..self.text.len() - self.text().len());
        }
    }

    pub(crate) fn text(&self) -> &str {
        text::tail(&self.text, self.limit)
    }

    pub(crate) fn dropped(&self) -> u64 {
        self.total - self.text().len() as u64
    }
}
