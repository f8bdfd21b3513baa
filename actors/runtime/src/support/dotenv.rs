//! The secrets in a project's `.env` files, which are blanked like those of the environment.

use std::{path::Path, sync::LazyLock};

use regex::Regex;
use troupe_config::project_folders;
use troupe_kernel::Secret;

use super::{files, secrets};

const FILE_BYTES: usize = 64 * 1024;
/// These hold placeholders.
const SAMPLES: [&str; 4] = ["example", "sample", "template", "dist"];

/// Not a dotenv library, which would expand `$` and escapes: a printed file shows the values as they are written.
static ENTRY: LazyLock<Regex> = LazyLock::new(|| {
    let entry = r#"(?m)^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=[ \t]*(?:"((?:\\.|[^"])*)"|'([^']*)'|(.*?)(?:[ \t]#.*)?$)"#;
    Regex::new(entry).expect("a valid pattern")
});

/// From `.env`, `.env.*` and `.envrc` in `cwd` and the project's folders above it. It blocks.
pub(crate) fn secrets_around(cwd: &Path) -> Vec<Secret> {
    let is_dotenv = |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        (name == ".env" || name == ".envrc" || name.starts_with(".env."))
            && !SAMPLES.iter().any(|sample| name.ends_with(sample))
            && path.is_file()
    };
    let paths = project_folders(cwd).flat_map(files::entries).filter(|path| is_dotenv(path));
    paths
        .filter_map(|path| files::read_text(&path, FILE_BYTES).ok())
        .flat_map(|file| secrets_in(&file.text))
        .collect()
}

fn secrets_in(text: &str) -> Vec<Secret> {
    let entries = ENTRY.captures_iter(text).map(|found| found.extract().1);
    // Code is full of references such as `${DB_PASSWORD}`, and they are no secret.
    let found = entries.filter(|[name, value]| !value.starts_with("${") && secrets::is_secret(name, value));
    found.flat_map(|[name, value]| secrets::appearances(name, value)).collect()
}
