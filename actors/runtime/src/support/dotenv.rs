//! The secrets in a project's `.env` files, which are blanked like those of the environment.

use std::{path::Path, sync::LazyLock};

use regex::Regex;
use troupe_config::project_folders;
use troupe_kernel::Secret;

use super::{files, secrets};

const FILE_BYTES: usize = 64 * 1024;
/// A mix of letters and digits this long is hardly a setting.
const TOKEN_BYTES: usize = 20;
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

/// These files also hold settings such as `AUTH_USER_MODEL`, and plain words that the project's code repeats. So a value
/// is blanked everywhere only if it looks like a secret, and otherwise only after a name that ends like one's.
fn secrets_in(text: &str) -> Vec<Secret> {
    let of_entry = |(line, [name, value]): (&str, [&str; 2])| {
        let everywhere = secrets::appearances(name, value);
        let is_named = secrets::is_secret(name, "");
        let ends_so = is_named && name.rsplit('_').next().is_some_and(|word| secrets::is_secret(word, ""));
        let is_random =
            secrets::is_mixed(value) && !value.contains("://") && (ends_so || value.len() >= TOKEN_BYTES);
        if everywhere.is_empty() || value.starts_with("${") {
            Vec::new()
        } else if secrets::is_secret("", value) || (is_named && is_random) {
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
