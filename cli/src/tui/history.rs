//! What the user typed before, kept in the home as one JSON object a line.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::os;

const FILE: &str = "history.jsonl";
const VERSION: u32 = 1;
/// Past this size the older half of the file is dropped.
const FILE_BYTES: usize = 2 * 1024 * 1024;

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    text: String,
}

#[derive(Debug, Default)]
pub(super) struct History {
    entries: Vec<String>,
    /// The entry on show, and what the editor held before.
    browsing: Option<(usize, String)>,
}

impl History {
    /// Skips lines that are damaged or from a newer version.
    pub(super) fn load(home: &Path) -> Self {
        let bytes = fs::read(home.join(FILE)).unwrap_or_default();
        let lines = bytes.split(|byte| *byte == b'\n');
        let records = lines.filter_map(|line| serde_json::from_slice::<Record>(line).ok());
        let texts = records.filter(|record| record.version <= VERSION).map(|record| record.text);
        Self { entries: texts.dedup().collect(), browsing: None }
    }

    pub(super) fn store(home: &Path, text: String) -> io::Result<()> {
        let path = home.join(FILE);
        let mut file = os::open_private(&path)?;
        file.write_all((serde_json::to_string(&Record { version: VERSION, text })? + "\n").as_bytes())?;
        if file.metadata()?.len() > FILE_BYTES as u64 {
            let bytes = fs::read(&path)?;
            let newer = &bytes[bytes.len().saturating_sub(FILE_BYTES / 2)..];
            let mut shorter = NamedTempFile::new_in(home)?;
            shorter.write_all(newer.splitn(2, |byte| *byte == b'\n').nth(1).unwrap_or_default())?;
            shorter.persist(path)?;
        }
        Ok(())
    }

    pub(super) fn add(&mut self, text: &str) {
        self.browsing = None;
        if self.entries.last().is_none_or(|last| last != text) {
            self.entries.push(text.to_owned());
        }
    }

    pub(super) fn newest_first(&self) -> impl Iterator<Item = &String> {
        self.entries.iter().rev()
    }

    pub(super) fn older(&mut self, typed: &str) -> Option<String> {
        let index = self.browsing.as_ref().map_or(self.entries.len(), |(index, _)| *index).checked_sub(1)?;
        self.browsing.get_or_insert_with(|| (index, typed.to_owned())).0 = index;
        self.entries.get(index).cloned()
    }

    pub(super) fn newer(&mut self) -> Option<String> {
        let (index, _) = self.browsing.as_mut()?;
        *index += 1;
        self.entries.get(*index).cloned().or_else(|| self.browsing.take().map(|(_, typed)| typed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_outlasts_the_process_stays_bounded_and_gives_the_draft_back() {
        let home = tempfile::tempdir().unwrap();
        for text in ["old".to_owned(), "x".repeat(FILE_BYTES), "a\nb".to_owned(), "c".to_owned()] {
            History::store(home.path(), text).unwrap();
        }
        let mut history = History::load(home.path());
        let older = ["draft", "c", "a\nb"].map(|typed| history.older(typed));
        assert_eq!(older, [Some("c".into()), Some("a\nb".into()), None]);
        assert_eq!([(); 3].map(|()| history.newer()), [Some("c".into()), Some("draft".into()), None]);
    }
}
