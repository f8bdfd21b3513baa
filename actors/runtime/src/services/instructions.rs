//! The user's instructions for agents: `AGENTS.md` or `CLAUDE.md` in the home, the working folder and its parents.

use std::path::{Path, PathBuf};

use troupe_protocol::{Refusal, agent::PathList};

use super::sandbox::{self, Confinement};
use crate::{
    storage::home::Home,
    support::{files, folder_search},
};

const NAMES: [&str; 2] = ["AGENTS.md", "CLAUDE.md"];
const HEADING: &str = "## Instructions from ";
const FILE_BYTES: usize = 64 * 1024;

#[derive(Default)]
pub(crate) struct Instructions {
    /// One section of a system prompt, with the most general file first.
    pub(crate) text: String,
    /// For the user.
    pub(crate) warnings: Vec<String>,
}

pub(crate) async fn gather(
    home: &Home,
    cwd: PathBuf,
    confinement: Option<Confinement>,
) -> Result<Instructions, Refusal> {
    let home = home.path().to_owned();
    let folders: Vec<PathBuf> =
        cwd.ancestors().filter(|folder| *folder != home).map(Path::to_owned).collect();
    // The sandbox hides the home.
    let found = files::blocking(move || Instructions::default().and(&home)).await;
    sandbox::within(confinement, move || {
        folders.iter().rev().fold(found, |found, folder| found.and_project(folder))
    })
    .await
}

impl Instructions {
    /// A cloned repository may link its file to one of the user's, such as a key. Only other instructions may lie outside.
    fn and_project(mut self, folder: &Path) -> Self {
        let is_foreign = |path: &PathBuf| {
            let real = files::resolved(path);
            real.extension().is_none_or(|extension| extension != "md")
                && !real.starts_with(files::resolved(troupe_config::project_top(folder)))
        };
        let Some(path) = file_in(folder).filter(is_foreign) else { return self.and(folder) };
        self.warnings.push(format!(
            "the agent does not see {}, which links to a file outside the project that is not Markdown. Copy that file, if you trust it.",
            path.display()
        ));
        self
    }

    /// Adds the file of this folder, if it has one.
    fn and(mut self, folder: &Path) -> Self {
        let Some(path) = file_in(folder) else { return self };
        let shown = path.display();
        match files::read_text(&path, FILE_BYTES) {
            Err(error) => {
                self.warnings.push(format!("{shown} cannot be read, so the agent does not see it: {error}"))
            }
            Ok(read) => {
                self.warnings.extend(read.warning);
                if read.is_cut {
                    self.warnings
                        .push(format!("the agent sees only the first {} KiB of {shown}", FILE_BYTES / 1024));
                }
                if !read.text.trim().is_empty() {
                    let gap = if self.text.is_empty() { "" } else { "\n\n" };
                    self.text += &format!("{gap}{HEADING}{shown}\n{}", read.text.trim());
                }
            }
        }
        self
    }
}

/// `known`, with the files under `top` replaced by those in `fresh`. The others stay, since a copy lacks the folders
/// above the project and any file that git ignores.
pub(crate) fn renewed_under(top: &Path, known: &str, fresh: &str) -> String {
    let mut all = sections(known);
    for (path, text) in sections(fresh).into_iter().filter(|(path, _)| Path::new(path).starts_with(top)) {
        match all.iter_mut().find(|(other, _)| *other == path) {
            Some(section) => section.1 = text,
            None => all.push((path, text)),
        }
    }
    all.iter().map(|(path, text)| format!("{HEADING}{path}\n{text}")).collect::<Vec<_>>().join("\n\n")
}

/// Each file's path and text.
fn sections(text: &str) -> Vec<(String, String)> {
    let whole = format!("\n\n{text}");
    let split =
        |section: &str| section.split_once('\n').map(|(path, text)| (path.to_owned(), text.to_owned()));
    whole.split(&format!("\n\n{HEADING}")).skip(1).filter_map(split).collect()
}

fn file_in(folder: &Path) -> Option<PathBuf> {
    NAMES.iter().map(|name| folder.join(name)).find(|path| path.is_file())
}

/// The files in the subfolders of `cwd`, relative to it. It blocks.
pub(crate) fn below(cwd: &Path) -> PathList {
    folder_search::entries_below(cwd)
        .iter()
        .filter(|entry| folder_search::is_searched(entry))
        .filter_map(|entry| file_in(&entry.path()))
        .filter_map(|path| Some(path.strip_prefix(cwd).ok()?.to_string_lossy().into_owned()))
        .collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    async fn gathered(home: &Path, cwd: &Path) -> Instructions {
        gather(&Home::new(home), cwd.to_owned(), None).await.unwrap()
    }

    #[tokio::test]
    async fn general_files_come_first_however_they_were_saved() {
        let top = tempfile::tempdir().unwrap();
        let [home, inner] = ["home", "inner"].map(|name| top.path().join(name));
        [&home, &inner].into_iter().for_each(|folder| fs::create_dir(folder).unwrap());
        let utf16: Vec<u8> = "\u{feff}外 one\r\ntwo".encode_utf16().flat_map(u16::to_le_bytes).collect();
        fs::write(home.join("AGENTS.md"), "everywhere").unwrap();
        fs::write(top.path().join("CLAUDE.md"), utf16).unwrap();
        fs::write(inner.join("AGENTS.md"), "\u{feff}inner rule\r\n").unwrap();
        fs::write(inner.join("CLAUDE.md"), "shadowed").unwrap();

        let Instructions { text, warnings } = gathered(&home, &inner).await;
        assert_eq!(below(top.path()).first, ["home/AGENTS.md", "inner/AGENTS.md"]);
        let (top, home, inner) = (top.path().display(), home.display(), inner.display());
        let expected = format!(
            "## Instructions from {top}/CLAUDE.md\n外 one\ntwo\n\n## Instructions from {inner}/AGENTS.md\ninner rule"
        );
        assert!(text.starts_with(&format!("## Instructions from {home}/AGENTS.md\neverywhere")), "{text}");
        assert!(text.ends_with(&expected), "{text}");
        assert_eq!(warnings, [""; 0]);
    }

    #[tokio::test]
    async fn a_link_out_of_the_project_is_followed_only_to_markdown() {
        for (name, is_seen) in [("credentials", false), ("rules.md", true), ("project/.cursorrules", true)] {
            let top = tempfile::tempdir().unwrap();
            let project = top.path().join("project");
            fs::create_dir(&project).unwrap();
            fs::write(top.path().join(name), "the content").unwrap();
            std::os::unix::fs::symlink(Path::new("..").join(name), project.join("AGENTS.md")).unwrap();
            let Instructions { text, warnings } = gathered(&top.path().join("home"), &project).await;
            assert_eq!((text.contains("the content"), warnings.is_empty()), (is_seen, is_seen), "{name}");
        }
    }

    #[tokio::test]
    async fn a_huge_file_is_cut_with_one_warning() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("AGENTS.md"), "界".repeat(FILE_BYTES) + "tail").unwrap();
        let Instructions { text, warnings } = gathered(&folder.path().join("home"), folder.path()).await;
        assert!(text.ends_with('界'));
        assert!(matches!(&warnings[..], [only] if only.contains("first 64 KiB")), "{warnings:?}");
    }
}
