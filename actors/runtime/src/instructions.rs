//! The project's instructions for agents: `AGENTS.md` or `CLAUDE.md` in the working folder and its parents.

use std::{fs::File, io::Read, path::Path};

const NAMES: [&str; 2] = ["AGENTS.md", "CLAUDE.md"];
const FILE_BYTES: usize = 64 * 1024;

/// The files as one section of a system prompt, outermost first, and warnings for the user.
pub(crate) fn gather(cwd: &Path) -> (String, Vec<String>) {
    let (mut sections, mut warnings) = (Vec::new(), Vec::new());
    for folder in cwd.ancestors() {
        let Some(path) = NAMES.iter().map(|name| folder.join(name)).find(|path| path.is_file()) else {
            continue;
        };
        let mut bytes = Vec::new();
        let read =
            File::open(&path).and_then(|file| file.take(FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
        let path = path.display();
        match read {
            Err(error) => {
                warnings.push(format!("{path} cannot be read, so the agent does not see it: {error}"))
            }
            Ok(length) if length > FILE_BYTES => {
                bytes.truncate(FILE_BYTES);
                warnings.push(format!("the agent sees only the first {} KiB of {path}", FILE_BYTES / 1024));
            }
            Ok(_) => {}
        }
        let text = decode(&bytes).replace("\r\n", "\n");
        if !text.trim().is_empty() {
            sections.push(format!("## Instructions from {path}\n{}", text.trim()));
        }
    }
    sections.reverse();
    (sections.join("\n\n"), warnings)
}

pub(crate) fn decode(bytes: &[u8]) -> String {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn outer_files_come_first_however_they_were_saved() {
        let top = tempfile::tempdir().unwrap();
        let inner = top.path().join("inner");
        fs::create_dir(&inner).unwrap();
        let utf16: Vec<u8> = "\u{feff}外 one\r\ntwo".encode_utf16().flat_map(u16::to_le_bytes).collect();
        fs::write(top.path().join("CLAUDE.md"), utf16).unwrap();
        fs::write(inner.join("AGENTS.md"), "\u{feff}inner rule\r\n").unwrap();
        fs::write(inner.join("CLAUDE.md"), "shadowed").unwrap();

        let (text, warnings) = gather(&inner);
        let (top, inner) = (top.path().display(), inner.display());
        let expected = format!(
            "## Instructions from {top}/CLAUDE.md\n外 one\ntwo\n\n## Instructions from {inner}/AGENTS.md\ninner rule"
        );
        assert!(text.ends_with(&expected), "{text}");
        assert_eq!(warnings, [""; 0]);
    }

    #[test]
    fn a_huge_file_is_cut_with_a_warning() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("AGENTS.md"), "x".repeat(FILE_BYTES) + "tail").unwrap();
        let (text, warnings) = gather(folder.path());
        assert!(text.ends_with('x'));
        assert!(warnings[0].contains("first 64 KiB"));
    }
}
