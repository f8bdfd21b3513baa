//! A bounded look through a project's subfolders, for files that may be in any of them.

use std::{collections::VecDeque, fs::DirEntry, path::Path};

const SEARCHED_ENTRIES: usize = 5_000;
/// Other people's code.
const UNSEARCHED: [&str; 5] = ["node_modules", "site-packages", "target", "vendor", "__pycache__"];

/// The entries of `top` and of the folders below it, the shallowest first. It blocks.
pub(crate) fn entries_below(top: &Path) -> Vec<DirEntry> {
    let (mut folders, mut found) = (VecDeque::from([top.to_owned()]), Vec::new());
    while let Some(folder) = folders.pop_front().filter(|_| found.len() < SEARCHED_ENTRIES) {
        let start = found.len();
        found.extend(folder.read_dir().into_iter().flatten().flatten().take(SEARCHED_ENTRIES - start));
        found[start..].sort_by_cached_key(DirEntry::file_name);
        folders.extend(found[start..].iter().filter(|entry| is_searched(entry)).map(DirEntry::path));
    }
    found
}

/// Whether it is a folder of the project's own.
pub(crate) fn is_searched(entry: &DirEntry) -> bool {
    let name = entry.file_name();
    entry.file_type().is_ok_and(|kind| kind.is_dir())
        && !name.as_encoded_bytes().starts_with(b".")
        && !UNSEARCHED.iter().any(|skipped| name == *skipped)
}
