mod files;
mod logins;
mod models;
mod recovery;

use std::fs;

use troupe_protocol::environment::Environment;

use crate::{Config, ConfigError};

fn load(
    config: impl AsRef<[u8]>,
    settings: impl AsRef<[u8]>,
    variables: &[(&str, &str)],
) -> Result<Config, ConfigError> {
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("config.toml"), config).unwrap();
    fs::write(home.path().join("settings.json"), settings).unwrap();
    Config::load(home.path(), &variables.iter().copied().collect::<Environment>())
}

#[track_caller]
fn assert_mentions(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in {text:?}");
    }
}
