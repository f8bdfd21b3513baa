//! Lists a folder's files with their sizes and times. It starts no process, so an unchanged folder costs little.

use std::{
    collections::{BTreeSet, HashMap},
    ffi::OsString,
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::{Error, TREE_BYTES, TREE_FILES, Worktree, error::At, ignored::CACHES};

/// A file that changed this recently may change again and keep its time. Some file systems count whole seconds.
const CLOCK_TICK: Duration = Duration::from_millis(20);
const COARSE_CLOCK_TICK: Duration = Duration::from_secs(2);

/// Equal only if the file is certainly unchanged.
#[derive(Clone, Copy)]
pub(crate) struct Stamp(Option<[i64; 5]>);

impl Stamp {
    pub(crate) const UNKNOWN: Self = Self(None);

    pub(crate) fn new(file: &Metadata, now: SystemTime) -> Self {
        let tick = if file.ctime_nsec() == 0 { COARSE_CLOCK_TICK } else { CLOCK_TICK };
        let changed = SystemTime::UNIX_EPOCH
            + Duration::new(file.ctime().max(0).cast_unsigned(), file.ctime_nsec() as u32);
        Self((changed + tick < now).then(|| Self::fields(file)))
    }

    pub(crate) fn fields(file: &Metadata) -> [i64; 5] {
        [file.ino().cast_signed(), file.len().cast_signed(), file.mtime(), file.ctime(), file.ctime_nsec()]
    }
}

impl PartialEq for Stamp {
    fn eq(&self, other: &Self) -> bool {
        self.0.is_some() && self.0 == other.0
    }
}

/// Its paths start at the top.
#[derive(Default)]
pub(crate) struct Scan {
    pub(crate) files: HashMap<OsString, Stamp>,
    /// What was left out. A folder stands for all that is in it.
    pub(crate) ignored: BTreeSet<OsString>,
    /// The modes of the files and folders that other users cannot read.
    pub(crate) private: HashMap<OsString, u32>,
    bytes: u64,
    largest: (u64, PathBuf),
}

/// The ignore files that apply in a folder, weakest first.
type Rules = Vec<Arc<Gitignore>>;

impl Scan {
    /// `excludes` are the ignore files that apply everywhere, weakest first. It stops at once at the limits.
    pub(crate) fn of(
        top: &Path,
        excludes: &[PathBuf],
        hidden: &[PathBuf],
        expected: usize,
    ) -> Result<Self, Error> {
        let (mut scan, now) =
            (Self { files: HashMap::with_capacity(expected), ..Self::default() }, SystemTime::now());
        let everywhere: Rules = excludes.iter().filter_map(|file| rules_in(Path::new(""), file)).collect();
        let mut folders = vec![(PathBuf::new(), everywhere.clone())];
        while let Some((folder, mut rules)) = folders.pop() {
            let (whole, is_top) = (top.join(&folder), folder.as_os_str().is_empty());
            let entries: Vec<_> = match fs::read_dir(&whole) {
                Ok(entries) => entries.flatten().map(|entry| (entry.file_name(), entry)).collect(),
                Err(error) if is_top => return Err(error).at(top),
                Err(_) => {
                    scan.ignored.insert(folder.into());
                    continue;
                }
            };
            let has = |wanted: &str| entries.iter().any(|(name, _)| name == wanted);
            if !is_top && has(".git") {
                if Worktree::exists(&whole) {
                    continue;
                }
                // A nested repository has only its own rules.
                rules.clone_from(&everywhere);
                rules.extend(rules_in(&folder, &whole.join(".git/info/exclude")));
            }
            if has(".gitignore") {
                rules.extend(rules_in(&folder, &whole.join(".gitignore")));
            }
            for (name, entry) in entries.iter().filter(|(name, _)| name != ".git") {
                let (path, is_folder) =
                    (folder.join(name), entry.file_type().is_ok_and(|kind| kind.is_dir()));
                if CACHES.iter().any(|cache| name == cache) || is_ignored(&rules, &path, is_folder) {
                    scan.ignored.insert(path.into());
                } else if is_folder {
                    entry.metadata().iter().for_each(|found| scan.note_mode(&path, found));
                    folders.extend((!hidden.contains(&path)).then(|| (path, rules.clone())));
                } else if let Ok(file) = entry.metadata() {
                    scan.add(top, path, &file, now)?;
                }
            }
        }
        Ok(scan)
    }

    fn note_mode(&mut self, path: &Path, file: &Metadata) {
        if file.mode() & 0o004 == 0 {
            self.private.insert(path.into(), file.mode() & 0o777);
        }
    }

    pub(crate) fn add(
        &mut self,
        top: &Path,
        path: PathBuf,
        file: &Metadata,
        now: SystemTime,
    ) -> Result<(), Error> {
        if !(file.is_file() || file.is_symlink()) {
            return Ok(());
        }
        self.bytes = self.bytes.saturating_add(file.len());
        if file.len() > self.largest.0 {
            self.largest = (file.len(), path.clone());
        }
        self.note_mode(&path, file);
        self.files.insert(path.into(), Stamp::new(file, now));
        match self.bytes {
            _ if self.files.len() > TREE_FILES => Err(Error::TooManyFiles { top: top.to_owned() }),
            bytes if bytes > TREE_BYTES => {
                Err(Error::TooLarge { top: top.to_owned(), bytes, largest: self.largest.1.clone() })
            }
            _ => Ok(()),
        }
    }
}

/// As in git, a line that cannot be read is passed over.
fn rules_in(folder: &Path, file: &Path) -> Option<Arc<Gitignore>> {
    let mut builder = GitignoreBuilder::new(folder);
    // Reading a pipe would never end.
    let bytes = file.is_file().then(|| fs::read(file).ok()).flatten()?;
    for line in troupe_protocol::text::decode(&bytes).text.lines() {
        // Unlike git, this library would expand braces.
        let _ = builder.add_line(
            None,
            &line.replace(r"\{", "{").replace(r"\}", "}").replace('{', r"\{").replace('}', r"\}"),
        );
    }
    builder.build().ok().filter(|rules| !rules.is_empty()).map(Arc::new)
}

fn is_ignored(rules: &Rules, path: &Path, is_folder: bool) -> bool {
    let mut verdicts = rules.iter().rev().map(|rules| rules.matched(path, is_folder));
    verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
}
