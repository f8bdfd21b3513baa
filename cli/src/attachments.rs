//! What `@path` adds to a message: a file, some of its lines, a folder's listing, or a picture.

use std::{
    cmp::Reverse,
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
};

use data_encoding::BASE64;
use itertools::Itertools;
use troupe_protocol::{conversation::Image, environment::expand_home};

use crate::{
    failure::{Exit, Failure, Result},
    prompt::{self, Prompt, READ_BYTES, file_block},
};

const LISTED: usize = 1_000;
/// As base64 a message's pictures must fit one frame to the node, which scales them.
const PICTURE_BYTES: usize = 20 << 20;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Attachment {
    pub path: PathBuf,
    /// The first and the last, from 1.
    lines: Option<(usize, usize)>,
}

pub(crate) enum Content {
    Text(String),
    Picture(Image),
}

/// Attaches what the text mentions as `@path` or `@"a path"`. Also returns a warning for each path that is not there.
/// The user did not write what is in `pastes`, and may not have read it, so it mentions nothing.
pub(crate) fn with_mentions(
    whole: String,
    pastes: &[Arc<str>],
    folder: &Path,
) -> Result<(Prompt, Vec<String>)> {
    // The longest first, since one may hold another.
    let pastes = pastes.iter().map(|paste| paste.trim()).filter(|paste| paste.contains(['@', '<']));
    let pastes = pastes.sorted_by_key(|paste| Reverse(paste.len()));
    let text = pastes.fold(whole.clone(), |text, paste| text.replace(paste, " "));
    // A message that has been put together before mentions only its pictures again.
    let has_files = text.contains("<file name=") || text.contains("<folder name=");
    let (mut found, mut warnings) = (Vec::new(), Vec::new());
    for (at, _) in text.match_indices('@') {
        let quoted = text[at + 1..].strip_prefix('"');
        let name = match quoted {
            _ if text[..at].ends_with(|letter: char| !letter.is_whitespace()) => continue,
            Some(quoted) => quoted.split('"').next(),
            None if has_files => continue,
            None => text[at + 1..].split(char::is_whitespace).next(),
        };
        let Some(name) = name.filter(|name| name.contains(char::is_alphanumeric) || name.ends_with("./"))
        else {
            continue;
        };
        let bare = name.trim_end_matches(['.', ',', ':', ';', '?', '!', ')']);
        match Attachment::find(name, folder).or_else(|| Attachment::find(bare, folder)) {
            Some(attachment) if !found.contains(&attachment) => found.push(attachment),
            // `@alice` is a person, and a line that begins with `@a.b(` is a decorator.
            None if !has_files && (quoted.is_some() || bare.contains(['/', '.'])) && !bare.contains('(') => {
                warnings
                    .push(format!("@{bare} is not in {}, so nothing was attached for it.", folder.display()));
            }
            _ => {}
        }
    }
    let (mut blocks, mut images) = (Vec::new(), Vec::new());
    for attachment in found {
        match attachment.read()? {
            Content::Text(block) => blocks.extend((!has_files).then_some(block)),
            Content::Picture(image) => images.push(image),
        }
    }
    let text = if blocks.is_empty() { whole } else { prompt::join([vec![whole], blocks].concat())? };
    Ok((Prompt { text, images }, warnings))
}

impl Attachment {
    pub(crate) fn file(path: PathBuf) -> Self {
        Self { path, lines: None }
    }

    /// What exists under this name, which may end in `:10` or `:10-20`.
    pub(crate) fn find(name: &str, folder: &Path) -> Option<Self> {
        let resolve = |name: &str| folder.join(expand_home(name, std::env::home_dir()));
        let path = resolve(name);
        if path.is_file() || path.is_dir() {
            return Some(Self::file(path));
        }
        let (name, range) = name.rsplit_once(':')?;
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let lines = Some((first.parse().ok()?, last.parse().ok()?));
        Some(Self { path: resolve(name), lines }).filter(|it| it.path.is_file())
    }

    pub(crate) fn read(&self) -> Result<Content> {
        let name = self.path.to_string_lossy();
        let unreadable = |error| -> Failure {
            Exit::Usage.because(format!(
                "cannot read {name} for the prompt: {error}; a word that starts with @ names a file"
            ))
        };
        if self.path.is_dir() {
            return Ok(Content::Text(format!(
                "<folder name={name:?}>\n{}\n</folder>",
                self.listing().map_err(unreadable)?
            )));
        }
        let most = READ_BYTES.max(PICTURE_BYTES) + 1;
        let bytes =
            File::open(&self.path).and_then(|file| prompt::read_at_most(file, most)).map_err(unreadable)?;
        if let Some(kind) = picture_kind(&bytes) {
            if bytes.len() > PICTURE_BYTES {
                return Err(Exit::Usage.because(format!(
                    "{name} is past the limit of 20 MiB; scale it down, or save it as JPEG"
                )));
            }
            return Ok(Content::Picture(Image {
                media_type: format!("image/{kind}"),
                data: BASE64.encode(&bytes).into(),
            }));
        }
        let text = prompt::decode(&bytes, &name)?;
        let Some((first, last)) = self.lines else { return Ok(Content::Text(file_block(&name, &text))) };
        let count = text.lines().count();
        if !(1..=last.min(count)).contains(&first) {
            return Err(Exit::Usage
                .because(format!("{name} has no lines {first}-{last}; give a range within 1-{count}")));
        }
        let lines = text.lines().take(last).skip(first - 1).join("\n");
        Ok(Content::Text(format!(
            "<file name={name:?} lines=\"{first}-{}\">\n{lines}\n</file>",
            last.min(count)
        )))
    }

    fn listing(&self) -> std::io::Result<String> {
        let name = |entry: std::fs::DirEntry| {
            format!("{}{}", entry.file_name().to_string_lossy(), if entry.path().is_dir() { "/" } else { "" })
        };
        let mut names: Vec<String> = self.path.read_dir()?.flatten().map(name).sorted().collect();
        if let more @ 1.. = names.len().saturating_sub(LISTED) {
            names.splice(LISTED.., [format!("[and {more} more]")]);
        }
        Ok(names.join("\n"))
    }
}

/// By its content, whatever the file is called.
fn picture_kind(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [0x89, b'P', b'N', b'G', ..] => Some("png"),
        [0xff, 0xd8, 0xff, ..] => Some("jpeg"),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("webp"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PASTE: &str = "see @src/a.txt in <file name=\"x\">\n@pytest.fixture @\"my 图\"\n";

    fn attach(text: &str) -> Result<(String, usize, Vec<String>)> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(folder.path().join("src/deep")).unwrap();
        std::fs::write(folder.path().join("src/a.txt"), "\u{feff}one\r\ntwo\r\nthree").unwrap();
        std::fs::write(folder.path().join("my 图"), "GIF89a").unwrap();
        let (prompt, warnings) = with_mentions(text.to_owned(), &[PASTE.into()], folder.path())?;
        let added =
            prompt.text.strip_prefix(text).unwrap().replace(&format!("{}/", folder.path().display()), "");
        Ok((added.trim().to_owned(), prompt.images.len(), warnings))
    }

    #[test]
    fn folders_lines_and_pictures_attach() {
        let added = |text| attach(text).unwrap().0;
        assert_eq!(added("see @src/."), "<folder name=\"src/.\">\na.txt\ndeep/\n</folder>");
        assert_eq!(added("@src/a.txt:2-9?"), "<file name=\"src/a.txt\" lines=\"2-3\">\ntwo\nthree\n</file>");
        assert_eq!(added("@src/a.txt:1"), "<file name=\"src/a.txt\" lines=\"1-1\">\none\n</file>");
        assert_eq!(attach("@\"my 图\" @\"my 图\"").unwrap(), (String::new(), 1, Vec::new()));
        for text in ["@src/a.txt:0-1", "@src/a.txt:4", "@src/a.txt:3-2"] {
            assert!(attach(text).unwrap_err().message.contains("within 1-3"));
        }
    }

    #[test]
    fn a_collapsed_paste_mentions_nothing() {
        assert_eq!(attach(PASTE.trim_end()).unwrap(), (String::new(), 0, Vec::new()));
        assert!(attach(&format!("{PASTE} and @src/deep")).unwrap().0.starts_with("<folder"));
    }

    #[test]
    fn only_what_looks_like_a_path_is_missed() {
        let (added, _, warnings) =
            attach("ask @alice @ 5, me@x.test, @app.route('/') and @src/b.txt, ok").unwrap();
        assert!(
            added.is_empty() && warnings.len() == 1 && warnings[0].starts_with("@src/b.txt is not"),
            "{warnings:?}"
        );
    }
}
