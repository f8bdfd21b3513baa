//! Looks for the first line of a job's output that matches a pattern.

use regex::Regex;
use troupe_protocol::text;

/// The rest of a longer line is not searched.
const LINE_BYTES: usize = 16 * 1024;

pub(super) struct WakeOn {
    pattern: Regex,
    line: String,
}

impl WakeOn {
    pub(super) fn new(pattern: &str) -> Result<Self, String> {
        let pattern = Regex::new(pattern).map_err(|error| format!("wake_on cannot be used: {error}"))?;
        Ok(Self { pattern, line: String::new() })
    }

    /// Only whole lines count, so the result does not depend on where reads split the text.
    pub(super) fn feed(&mut self, text: &str) -> Option<String> {
        text.split_inclusive('\n').find_map(|piece| {
            let content = piece.strip_suffix('\n');
            self.line += text::head(content.unwrap_or(piece), LINE_BYTES.saturating_sub(self.line.len()));
            content.map(|_| std::mem::take(&mut self.line)).filter(|line| self.pattern.is_match(line))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_matches_wherever_the_output_is_split() {
        let output: Vec<char> = "port 80 is taken\nécoute: port 8080\nport 9090\n".chars().collect();
        for size in 1..=output.len() {
            let mut wake_on = WakeOn::new(r"port \d+$").unwrap();
            let found = output.chunks(size).find_map(|piece| wake_on.feed(&String::from_iter(piece)));
            assert_eq!(found.as_deref(), Some("écoute: port 8080"), "in pieces of {size}");
        }
    }
}
