use std::{fs, os::unix::fs::PermissionsExt, path::Path, thread};

use troupe_protocol::{environment::Environment, models::Api};

use super::assert_mentions;
use crate::{Config, ConfigError, Login, Provider, Sources};

fn login(provider: &str, key: &str) -> Login {
    Login { provider: provider.into(), key: Some(key.into()), ..Login::default() }
}

fn gateway(name: &str, url: &str) -> Login {
    Login { base_url: Some(url.into()), model: Some("m".into()), ..login(name, "SECRET") }
}

fn store(home: &Path, login: Login) -> Result<Provider, ConfigError> {
    login.store(home, &Environment::default())
}

fn config(home: &Path) -> Config {
    Config::load(home, &Environment::default()).unwrap()
}

#[test]
fn the_latest_login_is_the_default_unless_the_file_names_one() {
    let folder = tempfile::tempdir().unwrap();
    let home = &folder.path().join("new");
    store(home, login("DeepSeek", "one")).unwrap();
    store(home, Login { api: Some(Api::Anthropic), ..gateway("work", "http://a.test") }).unwrap();
    let exported = Config::load(home, &[("OPENAI_API_KEY", "k")].into_iter().collect()).unwrap();
    assert_eq!(exported.providers().map(|p| &p.name).collect::<Vec<_>>(), ["work", "deepseek", "openai"]);
    assert_eq!(exported.stored_keys().collect::<Vec<_>>(), ["one", "SECRET"]);

    let renewed = store(home, login("work", "two")).unwrap();
    assert_eq!((renewed.api, &*renewed.base_url), (Api::Anthropic, "http://a.test/v1"));
    fs::write(home.join("config.toml"), "provider.name = 'deepseek'").unwrap();
    assert_eq!(config(home).model(None).unwrap().provider.stored_key.as_deref(), Some("one"));

    assert!(Login::remove(home, "work").unwrap() && !Login::remove(home, "work").unwrap());
    assert!(Login::remove(home, "DeepSeek").unwrap());
    assert!(!home.join("credentials.json").exists());
}

#[test]
fn a_key_is_private_and_never_printed_or_copied() {
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("config.toml"), "provider.proxy = 'me:SECRET@p.test:1'").unwrap();
    store(home.path(), gateway("work", "http://a.test")).unwrap();
    let mode = fs::metadata(home.path().join("credentials.json")).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    assert!(!format!("{:?}", config(home.path())).contains("SECRET"));

    fs::remove_file(home.path().join("config.toml")).unwrap();
    let sources = Sources::new("harness.max_steps = 3", "").with_logins_in(home.path());
    assert!(!format!("{sources:?} {:?}", sources.files()).contains("SECRET"));
    let joined = Config::parse(home.path(), &sources, &Environment::default()).unwrap();
    assert_eq!((joined.harness.max_steps, joined.stored_keys().count()), (3, 1));
}

#[test]
fn a_pasted_key_is_tidied_or_refused_without_being_repeated() {
    let home = tempfile::tempdir().unwrap();
    for pasted in ["sk-a==\r\n", "\u{feff} sk-a==\u{a0}", "\"sk-a==\"", "“sk-a==”"] {
        assert_eq!(store(home.path(), login("openai", pasted)).unwrap().stored_key.unwrap(), "sk-a==");
    }
    for pasted in
        [" ", "Bearer SECRET", "SECRET\nmore", "OPENAI_API_KEY=SECRET", "SECRET…", &"SECRET".repeat(2000)]
    {
        let error = store(home.path(), login("openai", pasted)).unwrap_err().to_string();
        assert!(error.starts_with("the key") && !error.contains("SECRET"), "{error}");
    }
    assert!(!store(home.path(), login("sk-SECRET", "k")).unwrap_err().to_string().contains("SECRET"));
    assert_eq!(config(home.path()).stored_keys().collect::<Vec<_>>(), ["sk-a=="]);
}

#[test]
fn a_key_that_was_given_with_an_address_goes_to_no_other() {
    let home = tempfile::tempdir().unwrap();
    store(home.path(), gateway("work", "http://a.test")).unwrap();
    fs::write(home.path().join("config.toml"), "providers.work.base_url = 'http://b.test'").unwrap();
    let moved = config(home.path());
    assert_eq!(moved.provider("work").unwrap().stored_key, None);
    assert_mentions(moved.warnings.concat(), &["another `base_url`"]);
    assert_mentions(store(home.path(), gateway("work", "http://c.test")).unwrap_err(), &["config.toml"]);
}

#[test]
fn a_damaged_or_newer_file_is_a_warning_and_is_never_overwritten() {
    for (text, problem) in [
        (r#"{"version": 2, "logins": "SECRET"}"#, "Upgrade"),
        (r#"{"version": 1, "logins": "SECRET"}"#, "damaged"),
        (r#"{"version": 1, "logins": [{"key": "SECRET"#, "line 1"),
    ] {
        let home = tempfile::tempdir().unwrap();
        let file = home.path().join("credentials.json");
        fs::write(&file, text).unwrap();
        let refusal = store(home.path(), login("openai", "k")).unwrap_err().to_string();
        for message in [config(home.path()).warnings.concat(), refusal] {
            assert_mentions(&message, &["credentials.json", problem]);
            assert!(!message.contains("SECRET"), "{message}");
        }
        assert_eq!(fs::read_to_string(file).unwrap(), text);
    }
}

#[test]
fn logins_at_the_same_time_are_all_kept() {
    let folder = tempfile::tempdir().unwrap();
    let home = folder.path();
    thread::scope(|scope| {
        for number in 0..8 {
            scope.spawn(move || store(home, gateway(&format!("g{number}"), "http://a.test")).unwrap());
        }
    });
    assert_eq!(Login::stored(home).unwrap().len(), 8);
}

#[test]
fn a_variable_does_not_send_a_stored_key_to_another_server() {
    let home = tempfile::tempdir().unwrap();
    for (name, variable) in [("openai", "OPENAI_BASE_URL"), ("anthropic", "ANTHROPIC_BASE_URL")] {
        store(home.path(), login(name, "sk-stored")).unwrap();
        let key_at = |url: &str| {
            let environment = Environment([(variable.to_owned(), url.to_owned())].into());
            Config::load(home.path(), &environment).unwrap().provider(name).unwrap().stored_key.clone()
        };
        assert_eq!(key_at("http://elsewhere.test/v1"), None);
        assert_eq!(key_at(&config(home.path()).provider(name).unwrap().base_url).unwrap(), "sk-stored");
    }
}

#[test]
fn a_key_for_the_address_in_a_variable_is_never_sent_to_the_vendor() {
    let home = tempfile::tempdir().unwrap();
    let environment = [("OPENAI_BASE_URL", "http://gateway.test/v1")].into_iter().collect();
    login("openai", "for-the-gateway").store(home.path(), &environment).unwrap();
    assert_eq!(config(home.path()).provider("openai").unwrap().base_url, "http://gateway.test/v1");
}
