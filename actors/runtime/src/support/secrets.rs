//! Telling which environment variables must never reach a disk or a model.

use troupe_kernel::Secret;
use troupe_protocol::environment::Environment;

/// Anywhere in the name.
const SECRET_PARTS: [&str; 8] =
    ["SECRET", "TOKEN", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL", "APIKEY", "WEBHOOK"];
/// Between underscores, since these are also parts of harmless words such as `KEYBOARD` and `PATH`.
const SECRET_WORDS: [&str; 10] =
    ["KEY", "KEYS", "PASS", "PW", "PAT", "AUTH", "AUTHORIZATION", "COOKIE", "DSN", "JWT"];
/// These name a place or a switch, whatever the rest of the name says.
const HARMLESS_ENDINGS: &[&str] = &[
    "_SOCK",
    "_FILE",
    "_PATH",
    "_DIR",
    "_HELPER",
    "_PARALLELISM",
    "_MODULE",
    "_CLASS",
    "_BACKEND",
    "_PROVIDER",
    "_TYPE",
    "_METHOD",
    "_MODE",
    "_ENABLED",
    "HOTKEY",
    "SORT_KEY",
    "PARTITION_KEY",
    "FOREIGN_KEY",
    "CACHE_KEY",
];
/// Each is followed by a secret, in a connection string or a URL's query.
const SECRET_FIELDS: [&str; 6] = ["password=", "passwd=", "pwd=", "token=", "secret=", "key="];
/// Settings, and the passwords of development set-ups. Code and output are full of them.
const COMMON_WORDS: &[&str] = &[
    "disabled",
    "required",
    "optional",
    "anonymous",
    "internal",
    "external",
    "postgres",
    "password",
    "changeme",
    "localhost",
    "rabbitmq",
    "keycloak",
    "minioadmin",
    "clickhouse",
];
const SECRET_PREFIXES: [&str; 11] = [
    "sk-",
    "sk_live_",
    "ghp_",
    "gho_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "xoxp-",
    "AKIA",
    "AIza",
    "-----BEGIN",
];

const DISTINCTIVE_BYTES: usize = 8;
/// The minimum length for a value that mixes letters and digits.
const DISTINCTIVE_MIXED_BYTES: usize = 7;

/// A guess from the name and the value's shape. It is wrong for a secret that looks like neither.
pub fn is_secret(name: &str, value: &str) -> bool {
    let name = name.to_ascii_uppercase().replace("TOKENIZER", "");
    let by_name = SECRET_PARTS.iter().any(|part| name.contains(part))
        || name.split('_').any(|word| SECRET_WORDS.contains(&word))
        || name.ends_with("KEY")
        || (name.ends_with("_PWD") && !value.starts_with('/'));
    let by_value = SECRET_PREFIXES.iter().any(|prefix| value.starts_with(prefix))
        || has_password_in_url(value)
        || is_webhook_url(value)
        || secret_fields(value).next().is_some();
    by_value || (by_name && !HARMLESS_ENDINGS.iter().any(|ending| name.ends_with(ending)))
}

pub(crate) fn names(environment: &Environment) -> Vec<String> {
    environment
        .0
        .iter()
        .filter(|(name, value)| is_secret(name, value))
        .map(|(name, _)| name.clone())
        .collect()
}

/// The forms in which a secret shows in output. A short one may be a plain word such as `postgres`, so it is
/// blanked only where it follows its name.
pub(crate) fn appearances(name: &str, value: &str) -> Vec<Secret> {
    let value = value.trim();
    let is_a_setting = ["", "true", "false", "yes", "no", "on", "off", "none"]
        .contains(&&*value.to_ascii_lowercase())
        || value.len() < 2
        || (name.ends_with("TOKENS") && value.parse::<u64>().is_ok());
    if is_a_setting {
        return Vec::new();
    }
    let password = url::Url::parse(value).ok().and_then(|url| url.password().map(str::to_owned));
    // A `repr` shows a key of several lines with its line ends escaped.
    let lines = value.lines().filter(|line| *line != value && !line.starts_with("-----"));
    // As `repr`, JSON and a shell's `export -p` write it.
    let doubled = value.replace('\\', r"\\");
    let quoted = doubled.replace('"', "\\\"");
    let escaped =
        [doubled.replace('\'', r"\'"), quoted.replace('$', r"\$").replace('`', r"\`"), quoted, doubled];
    let mut parts: Vec<&str> = lines.chain(password.as_deref()).chain(secret_fields(value)).collect();
    parts.extend(escaped.iter().map(String::as_str).chain([value]));
    parts.retain(|part| is_distinctive(part));
    parts.dedup();
    let labelled = if is_distinctive(value) { Vec::new() } else { after_name(name, value).into() };
    parts.into_iter().map(|part| Secret::after("", part)).chain(labelled).collect()
}

/// As `env`, `repr` and JSON show a variable.
pub(super) fn after_name(name: &str, value: &str) -> [Secret; 5] {
    ["NAME=", "NAME=\"", "'NAME': '", "'NAME', '", "\"NAME\": \""]
        .map(|label| Secret::after(&label.replace("NAME", name), value))
}

pub(super) fn is_mixed(text: &str) -> bool {
    text.contains(char::is_alphabetic) && text.contains(|letter: char| letter.is_ascii_digit())
}

/// Whether the value is unlikely to appear in other text by chance.
fn is_distinctive(text: &str) -> bool {
    let is_word = COMMON_WORDS.iter().any(|word| word.eq_ignore_ascii_case(text));
    (text.len() >= DISTINCTIVE_BYTES && !is_word) || (is_mixed(text) && text.len() >= DISTINCTIVE_MIXED_BYTES)
}

fn secret_fields(value: &str) -> impl Iterator<Item = &str> {
    let lower = value.to_ascii_lowercase();
    let starts =
        SECRET_FIELDS.iter().flat_map(|field| lower.match_indices(field).map(|(at, _)| at + field.len()));
    let starts: Vec<_> = starts.collect();
    starts.into_iter().filter_map(|start| {
        value[start..].trim_start_matches(['\'', '"']).split([' ', ';', '&', '\'', '"']).next()
    })
}

/// Chat services put the token in the path.
fn is_webhook_url(value: &str) -> bool {
    let is_token = |part: &str| part.len() >= 20 && part.contains(|letter: char| letter.is_ascii_digit());
    value.starts_with("https://") && value.contains("hook") && value.split('/').skip(3).any(is_token)
}

fn has_password_in_url(value: &str) -> bool {
    value
        .split("://")
        .skip(1)
        .any(|rest| rest.split('/').next().is_some_and(|authority| authority.contains('@')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_known_by_name_or_by_shape() {
        let secret = [
            ("GITHUB_TOKEN", "x"),
            ("aws_secret_access_key", "x"),
            ("PGPASSWORD", "x"),
            ("MYSQL_PWD", "x"),
            ("DATABASE_URL", "postgres://me:pw@db/app"),
            ("DB_CONN", "host=db Password=pw"),
            ("OPENAI_PRIVATEKEY", "x"),
            ("ANYTHING", "sk-123"),
            ("CHAT_URL", "https://hooks.example.com/services/T0/B0/aB3dE5fG7hI9jK1lM3nO5pQ7"),
        ];
        let harmless = [
            ("PATH", "/bin"),
            ("PWD", "/work"),
            ("SSH_AUTH_SOCK", "/run/agent"),
            ("GIT_AUTHOR_NAME", "x"),
            ("KEYBOARD", "us"),
            ("SORT_KEY", "customer_name"),
            ("AUTH_MODULE", "authentication"),
            ("INDEX_URL", "https://example.com/@scope"),
        ];
        assert_eq!(secret.map(|(name, value)| is_secret(name, value)), [true; 9]);
        assert_eq!(harmless.map(|(name, value)| is_secret(name, value)), [false; 8]);
    }
}
