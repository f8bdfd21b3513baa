//! Turns unified diffs into the editor's own: the old and new text of each changed part of a file.

use std::path::{Path, PathBuf};

use agent_client_protocol::v1::schema::{Diff, ToolCallContent, ToolCallLocation};

/// For one tool call.
pub(super) const HUNKS: usize = 200;
const CUT_BY_EDIT: &str = "[the rest of the diff is left out]";
const NO_FILE: &str = "/dev/null";

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Hunk {
    path: PathBuf,
    /// Where it starts in the new file.
    line: u32,
    /// `None` for a new file.
    old: Option<String>,
    new: String,
}

impl Hunk {
    pub(super) fn content(&self) -> ToolCallContent {
        ToolCallContent::Diff(Diff::new(&self.path, &self.new).old_text(self.old.clone()))
    }

    pub(super) fn location(&self) -> ToolCallLocation {
        ToolCallLocation::new(&self.path).line(self.line)
    }
}

/// Of a patch that git wrote for the repository at `top`.
pub(super) fn of_patch(patch: &str, top: &Path) -> Vec<Hunk> {
    hunks(patch, |old, new| {
        let name = if new == NO_FILE { old } else { new }.trim_end_matches('\t');
        // Git quotes an unusual name much as JSON does.
        let name = serde_json::from_str(name).unwrap_or_else(|_| name.to_owned());
        Some(top.join(name.split_once('/')?.1))
    })
}

/// Of what `edit` has printed. It names the file twice alike, as no other diff does. A cell may have changed its
/// folder, so a path counts only if it leads to a file.
pub(super) fn of_output(output: &str, folder: &Path) -> Vec<Hunk> {
    let mut found =
        hunks(output, |old, new| Some(folder.join(new)).filter(|path| old == new && path.is_file()));
    found.truncate(HUNKS);
    found
}

/// `locate` is given the two names in a file's heading.
fn hunks(text: &str, locate: impl Fn(&str, &str) -> Option<PathBuf>) -> Vec<Hunk> {
    let (mut lines, mut found, mut file) = (text.split_inclusive('\n').peekable(), Vec::new(), None);
    while let Some(line) = lines.next() {
        if let Some(old) = line.strip_prefix("--- ").map(|name| name.trim_end_matches('\n')) {
            let new =
                lines.next_if(|next| next.starts_with("+++ ")).map(|next| next[4..].trim_end_matches('\n'));
            file = new.and_then(|new| locate(old, new)).map(|path| (path, old == NO_FILE));
        }
        let Some(((path, is_new), (line, mut left))) =
            file.as_ref().zip(crate::terminal::changes::hunk_heading(line))
        else {
            continue;
        };
        let mut sides = [String::new(), String::new()];
        while left != [0, 0]
            && let Some(row) = lines.next_if(|row| row.starts_with([' ', '-', '+']))
        {
            let lacks_line_end = lines.next_if(|next| next.starts_with('\\')).is_some();
            let (sign, text) = if lacks_line_end { row.trim_end_matches('\n') } else { row }.split_at(1);
            for side in [0, 1].into_iter().filter(|&side| sign != ["+", "-"][side]) {
                sides[side] += text;
                left[side] = left[side].saturating_sub(1);
            }
        }
        // One that was cut short would show lines as removed that are not.
        if left == [0, 0] && !lines.peek().is_some_and(|next| next.starts_with(CUT_BY_EDIT)) {
            let [old, new] = sides;
            found.push(Hunk { path: path.clone(), line, old: (!is_new).then_some(old), new });
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_side_is_the_files_own_text() {
        let patch = "--- a/x y\t\n+++ b/x y\t\n@@ -3,2 +3,2 @@ fn\n a\r\n--- b\n\\ No newline at end of file\n+++ c\n\
                     --- /dev/null\n+++ \"b/q\\\"\"\n@@ -0,0 +1 @@\n+new\n\
                     --- a/gone\n+++ /dev/null\n@@ -1 +0,0 @@\n-old\n\
                     --- a/long\n+++ b/long\n@@ -1 +0,0 @@\n-one\n[the rest of the diff is left out]\n\
                     --- a/cut\n+++ b/cut\n@@ -1,2 +1,2 @@\n-one\n";
        let hunk = |path: &str, line, old: Option<&str>, new: &str| Hunk {
            path: path.into(),
            line,
            old: old.map(str::to_owned),
            new: new.to_owned(),
        };
        let expected = [
            hunk("/top/x y", 3, Some("a\r\n-- b"), "a\r\n++ c\n"),
            hunk("/top/q\"", 1, None, "new\n"),
            hunk("/top/gone", 1, Some("old\n"), ""),
        ];
        assert_eq!(of_patch(patch, Path::new("/top")), expected);
        assert_eq!(of_output(patch, Path::new("/")), []);
    }
}
