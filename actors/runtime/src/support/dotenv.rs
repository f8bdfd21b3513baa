//! The secrets in a project's `.env` files, which are blanked like those of the environment.

use std::{
    collections::{BTreeSet, HashMap},
    fs::DirEntry,
    path::{Path, PathBuf},
    sync::LazyLock,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use regex::Regex;
use troupe_config::{project_folders, project_top};
use troupe_kernel::Secret;

use super::{files, folder_search, secrets};

const FILE_BYTES: usize = 64 * 1024;
/// Findings are kept for this many times as long as their search took, which bounds its share of the processor.
const KEPT_FOR_SEARCH_TIMES: u32 = 20;
const LONGEST_KEPT: Duration = Duration::from_secs(1);
/// A password this long is hardly a word of the project's code.
const PASSPHRASE_BYTES: usize = 16;
/// A mix of letters and digits this long is hardly a setting.
const TOKEN_BYTES: usize = 20;
/// These hold placeholders.
const SAMPLES: [&str; 4] = ["example", "sample", "template", "dist"];

/// Not a dotenv library, which would expand `$` and escapes: a printed file shows the values as they are written.
static ENTRY: LazyLock<Regex> = LazyLock::new(|| {
    let entry = r#"(?m)^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=[ \t]*(?:"((?:\\.|[^"])*)"|'([^']*)'|(.*?)(?:[ \t]#.*)?$)"#;
    Regex::new(entry).expect("a valid pattern")
});

/// The latest findings, by working folder. Agents in one folder share them.
#[derive(Default)]
pub(crate) struct DotenvFiles(Mutex<HashMap<PathBuf, (Instant, Vec<Secret>)>>);

impl DotenvFiles {
    pub(crate) async fn secrets_around(&self, cwd: &Path) -> Vec<Secret> {
        if let Some((_, secrets)) = self.0.lock().get(cwd).filter(|(expires, _)| *expires > Instant::now()) {
            return secrets.clone();
        }
        let folder = cwd.to_owned();
        let (expires, secrets) = files::blocking(move || {
            let (began, secrets) = (Instant::now(), search(&folder));
            (began + (began.elapsed() * KEPT_FOR_SEARCH_TIMES).min(LONGEST_KEPT), secrets)
        })
        .await;
        let mut known = self.0.lock();
        known.retain(|_, (expires, _)| *expires > Instant::now());
        known.insert(cwd.to_owned(), (expires, secrets.clone()));
        secrets
    }
}

/// The search of a large project may not reach `cwd`, so that and the folders above it are listed too.
fn search(cwd: &Path) -> Vec<Secret> {
    let is_dotenv = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        (name.ends_with(".env") || name == ".envrc" || name.starts_with(".env."))
            && !SAMPLES.iter().any(|sample| name.trim_end_matches(".env").ends_with(sample))
    };
    let above = project_folders(cwd).flat_map(|folder| folder.read_dir().into_iter().flatten().flatten());
    let entries = above.chain(folder_search::entries_below(project_top(cwd)));
    let paths: BTreeSet<PathBuf> = entries.filter(is_dotenv).map(|entry| entry.path()).collect();
    paths
        .iter()
        .filter(|path| path.is_file())
        .filter_map(|path| files::read_text(path, FILE_BYTES).ok())
        .flat_map(|file| secrets_in(&file.text))
        .collect()
}

/// These files also hold settings such as `AUTH_USER_MODEL`, and plain words that the project's code repeats. So a value
/// is blanked everywhere only if it looks like a secret, and otherwise only after a name that ends like one's.
fn secrets_in(text: &str) -> Vec<Secret> {
    let of_entry = |(line, [name, value]): (&str, [&str; 2])| {
        let everywhere = secrets::appearances(name, value);
        let is_named = secrets::is_secret(name, "");
        let ends_so = is_named && name.rsplit('_').next().is_some_and(|word| secrets::is_secret(word, ""));
        let is_random =
            secrets::is_mixed(value) && !value.contains("://") && (ends_so || value.len() >= TOKEN_BYTES);
        let is_passphrase =
            ends_so && name.to_ascii_uppercase().contains("PASS") && value.len() >= PASSPHRASE_BYTES;
        if everywhere.is_empty() || value.starts_with("${") {
            Vec::new()
        } else if secrets::is_secret("", value) || (is_named && is_random) || is_passphrase {
            everywhere
        } else if ends_so {
            let label = line.rfind(value).map(|start| Secret::after(line[..start].trim_start(), value));
            secrets::after_name(name, value).into_iter().chain(label).collect()
        } else {
            Vec::new()
        }
    };
    ENTRY.captures_iter(text).flat_map(|found| of_entry(found.extract())).collect()
}
