//! A skill's files as one tar archive, whose bytes depend on nothing but names, contents and execute bits.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use data_encoding::HEXLOWER;
use ring::digest::SHA256;

pub(super) const MANIFEST: &str = "SKILL.md";
const CONTENT_BYTES: u64 = 64 * 1024 * 1024;
const ENTRIES: usize = 10_000;
const DEPTH: usize = 32;
/// It leaves room for the headers.
pub(super) const ARCHIVE_BYTES: u64 = 2 * CONTENT_BYTES;
const LEFT_OUT: [&str; 8] =
    [".git", ".env", ".venv", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".DS_Store"];

/// Links are replaced by what they lead to.
pub(super) struct Bundle<'a> {
    files: BTreeMap<PathBuf, (u32, Vec<u8>)>,
    bytes: u64,
    entries: usize,
    /// Links must not point outside this folder.
    confinement: Option<&'a Path>,
}

impl<'a> Bundle<'a> {
    /// A Markdown file of another name than `SKILL.md` is a skill by itself.
    pub(super) fn read(manifest: &Path, confinement: Option<&'a Path>) -> io::Result<Self> {
        let mut bundle = Self { files: BTreeMap::new(), bytes: 0, entries: 0, confinement };
        if let Some(folder) = manifest.parent().filter(|_| is_manifest(manifest)) {
            bundle.add(folder, PathBuf::new(), &[])?;
        }
        if bundle.file(MANIFEST).is_none() {
            bundle.add(manifest, MANIFEST.into(), &[])?;
        }
        Ok(bundle)
    }

    fn add(&mut self, path: &Path, name: PathBuf, above: &[&Path]) -> io::Result<()> {
        let named = |error: io::Error| io::Error::other(format!("cannot read {}: {error}", path.display()));
        let real = match path.canonicalize() {
            // A dangling link, such as an editor's lock file.
            Err(error) if error.kind() == io::ErrorKind::NotFound && name != Path::new(MANIFEST) => {
                return Ok(());
            }
            real => real.map_err(named)?,
        };
        if self.confinement.is_some_and(|confinement| !real.starts_with(confinement)) {
            return Err(named(io::Error::other("under --sandbox, no link may leave the project's skills")));
        }
        let found = real.metadata().map_err(named)?;
        self.entries += 1;
        self.bytes += if found.is_file() { found.len() } else { 0 };
        if self.entries > ENTRIES || self.bytes > CONTENT_BYTES || above.len() > DEPTH {
            return Err(io::Error::other(format!(
                "its folder is past the limit of {} MiB, {ENTRIES} files or {DEPTH} levels. Keep large data elsewhere",
                CONTENT_BYTES >> 20
            )));
        }
        if found.is_file() {
            let mut content = Vec::new();
            File::open(&real)
                .and_then(|file| file.take(found.len()).read_to_end(&mut content))
                .map_err(named)?;
            let mode = if found.permissions().mode() & 0o111 == 0 { 0o644 } else { 0o755 };
            self.files.insert(name, (mode, content));
        } else if found.is_dir() && !above.contains(&real.as_path()) {
            let above = [above, &[real.as_path()]].concat();
            for entry in fs::read_dir(&real).map_err(named)? {
                let inner = entry.map_err(named)?.file_name();
                if !LEFT_OUT.iter().any(|unwanted| inner == *unwanted) {
                    self.add(&path.join(&inner), name.join(&inner), &above)?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn file(&self, name: &str) -> Option<&[u8]> {
        self.files.get(Path::new(name)).map(|(_, content)| content.as_slice())
    }

    pub(super) fn has_folder(&self, name: &str) -> bool {
        self.files.keys().any(|path| path.starts_with(name))
    }

    pub(super) fn into_archive(self) -> io::Result<Vec<u8>> {
        let mut archive = tar::Builder::new(Vec::new());
        for (name, (mode, content)) in self.files {
            let mut header = tar::Header::new_gnu();
            header.set_mode(mode);
            header.set_size(content.len() as u64);
            archive.append_data(&mut header, name, content.as_slice())?;
        }
        archive.into_inner()
    }
}

pub(super) fn is_manifest(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(MANIFEST))
}

pub(super) fn digest(bytes: &[u8]) -> String {
    HEXLOWER.encode(ring::digest::digest(&SHA256, bytes).as_ref())
}

pub(super) fn unpack(archive: &[u8], folder: &Path) -> io::Result<()> {
    fs::create_dir(folder)?;
    let mut archive = tar::Archive::new(archive);
    archive.set_preserve_mtime(false);
    for entry in archive.entries()? {
        let mut entry = entry?;
        if !entry.header().entry_type().is_file() || !entry.unpack_in(folder)? {
            return Err(io::Error::other("the bundle holds more than plain files"));
        }
    }
    Ok(())
}
