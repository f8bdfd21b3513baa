//! Prompt templates: Markdown files that become slash commands.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
};

use troupe_config::project_top;
use troupe_core::command;
use troupe_protocol::{Refusal, RefusalKind, command::Template, limits::MESSAGE_BYTES, text};

use super::{front_matter, project_places};
use crate::{storage::home::Home, support::files};

/// In one folder.
const TEMPLATES: usize = 500;
const DESCRIPTION_BYTES: usize = 200;

/// A file that may hold a template.
pub(crate) struct Candidate {
    pub(crate) name: String,
    path: PathBuf,
    /// A repository must not be able to send the model a file from elsewhere, by a link.
    within: Option<PathBuf>,
}

/// Those of the project around `cwd`, the nearest first, and then the home's. It blocks.
pub(crate) fn find(home: &Home, cwd: Option<&Path>) -> Vec<Candidate> {
    let mut found = Vec::new();
    if let Some(cwd) = cwd.and_then(|cwd| cwd.canonicalize().ok()) {
        let top = project_top(&cwd);
        for folder in project_places::named(&cwd, &[".troupe"]) {
            found.extend(in_folder(&folder.join("prompts"), Some(top)));
        }
    }
    found.extend(in_folder(&home.path().join("prompts"), None));
    found
}

/// The templates of `--prompt-template`, which are stored with their root. It blocks.
pub(crate) fn given(paths: &[String]) -> Result<Vec<Template>, Refusal> {
    let mut templates = Vec::new();
    for path in paths.iter().map(Path::new) {
        let candidates = if path.is_dir() {
            in_folder(path, None)
        } else {
            Vec::from_iter(Candidate::at(path.into(), None))
        };
        if candidates.is_empty() {
            let message = format!(
                "--prompt-template {} has no template. Name a .md file, or a folder of them.",
                path.display()
            );
            return Err(RefusalKind::Usage.because(message));
        }
        for candidate in candidates {
            templates.push(candidate.read()?);
        }
    }
    if templates.iter().map(|template| template.body.len()).sum::<usize>() > MESSAGE_BYTES {
        let message = format!(
            "the templates of --prompt-template are past the limit of {} KiB. Put them in .troupe/prompts.",
            MESSAGE_BYTES >> 10
        );
        return Err(RefusalKind::Limit.because(message));
    }
    Ok(templates)
}

/// The template that `/name` means, if any.
pub(crate) async fn named(
    home: &Home,
    cwd: Option<PathBuf>,
    given: &[Template],
    name: &str,
) -> Result<Option<Template>, Refusal> {
    let (home, name) = (home.clone(), name.to_lowercase());
    match given.iter().find(|template| template.name == name) {
        Some(template) => Ok(Some(template.clone())),
        None if command::look_up(&name).is_ok() => Ok(None),
        None => {
            let read = move || {
                find(&home, cwd.as_deref()).into_iter().find(|it| it.name == name).map(|it| it.read())
            };
            files::blocking(read).await.transpose()
        }
    }
}

fn in_folder(folder: &Path, within: Option<&Path>) -> Vec<Candidate> {
    let paths = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut found: Vec<_> = paths.filter_map(|path| Candidate::at(path, within)).collect();
    found.sort_by(|a, b| a.path.cmp(&b.path));
    found.truncate(TEMPLATES);
    found
}

impl Candidate {
    fn at(path: PathBuf, within: Option<&Path>) -> Option<Self> {
        let name = path.file_name()?.to_str()?.to_lowercase();
        let name = name.strip_suffix(".md").filter(|name| !name.starts_with('.') && !name.is_empty())?;
        // Clients take `/a.b` for a path.
        let name = name.replace(|letter: char| letter.is_whitespace() || ".:".contains(letter), "-");
        path.is_file().then(|| Self { name, path, within: within.map(Path::to_owned) })
    }

    pub(crate) fn read(&self) -> Result<Template, Refusal> {
        let path = self.path.display();
        self.parse().map_err(|fault| {
            RefusalKind::Usage.because(format!("the template {path} cannot be used: {fault}."))
        })
    }

    fn parse(&self) -> Result<Template, String> {
        if command::look_up(&self.name).is_ok() {
            return Err(format!("/{} is built in. Rename the file", self.name));
        }
        let unreadable = |error: std::io::Error| match error.kind() {
            ErrorKind::PermissionDenied => format!("{error}. Make it readable"),
            _ => error.to_string(),
        };
        let real = self.path.canonicalize().map_err(unreadable)?;
        if self.within.as_ref().is_some_and(|top| !real.starts_with(top)) {
            return Err(
                "it links to a file outside the project. Copy that file, or link to it from the home".into(),
            );
        }
        let file = files::read_text(&real, MESSAGE_BYTES).map_err(unreadable)?;
        if file.is_cut {
            return Err(format!("it is past the limit of {} KiB. Shorten it", MESSAGE_BYTES >> 10));
        } else if file.warning.is_some() || file.text.contains('\0') {
            return Err("it is not UTF-8 text. Save it as UTF-8".into());
        }
        let (front, body) = front_matter::split(&file.text)?;
        let front = front.unwrap_or_default();
        let first_line =
            body.lines().next().ok_or("it has no text. Write the prompt below any front matter")?;
        let [description] = front_matter::values(&front, ["description"])?;
        let description = description.or_else(|| front_matter::one_line(first_line)).unwrap_or_default();
        // Read as written, since YAML would take `[file]` for a list.
        let hint = front
            .iter()
            .find_map(|line| line.split_once(':').filter(|(key, _)| key.trim() == "argument-hint"));
        let hint = hint.and_then(|(_, hint)| front_matter::one_line(hint)).unwrap_or_default();
        Ok(Template {
            name: self.name.clone(),
            description: text::head(&description, DESCRIPTION_BYTES).to_owned(),
            argument_hint: text::head(hint.trim_matches(['"', '\'']), DESCRIPTION_BYTES).to_owned(),
            body,
            path: self.path.display().to_string(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(name: &str, bytes: &[u8]) -> Result<[String; 4], String> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(name), bytes).unwrap();
        let template = in_folder(folder.path(), None)[0].parse()?;
        Ok([template.name, template.description, template.argument_hint, template.body])
    }

    #[test]
    fn a_template_is_read_as_people_save_it() {
        for front in [
            "description: Use: 表\nargument-hint: [a] [b]",
            "argument-hint: '[a] [b]'\ndescription: \"Use: 表\"",
        ] {
            let plain = format!("---\n{front}\n---\nOne $1\n---\nTwo\n");
            let windows = format!("\u{feff}{}", plain.replace('\n', "\r\n"));
            let wide: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
            for bytes in [plain.as_bytes(), windows.as_bytes(), &wide] {
                assert_eq!(
                    read("My Fix.MD", bytes).unwrap(),
                    ["my-fix", "Use: 表", "[a] [b]", "One $1\n---\nTwo"]
                );
            }
        }
        assert_eq!(read("a.md", b"\nFirst\nSecond").unwrap(), ["a", "First", "", "First\nSecond"]);
    }

    #[test]
    fn what_cannot_be_used_says_why() {
        for (name, bytes, cause) in [
            ("a.md", &b"---\ndescription: x\nText"[..], "no end"),
            ("a.md", b"---\ndescription: x\n---\n", "no text"),
            ("a.md", b"caf\xe9", "not UTF-8"),
            ("a.md", &[b'x'; MESSAGE_BYTES + 1], "256 KiB"),
            ("clear.md", b"Text", "built in"),
        ] {
            assert!(read(name, bytes).unwrap_err().contains(cause), "{cause}");
        }
    }
}
