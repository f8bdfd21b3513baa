use std::{fs, path::Path, time::Duration};

use troupe_protocol::environment::Environment;

use super::{assert_mentions, load};
use crate::{ChildResultMode, Children, Config, Harness, Repl, ResumeStrategy, Retry, Runtime, Session};

#[test]
fn a_home_with_no_files_has_the_defaults() {
    let home = tempfile::tempdir().unwrap();
    let config = Config::load(home.path(), &Environment::default()).unwrap();
    assert_eq!(config.runtime, Runtime { session_dir: home.path().join("sessions"), ..Runtime::default() });
    assert_eq!((config.repl, config.retry), (Repl::default(), Retry::default()));
    assert_eq!(config.warnings, [""; 0]);
}

#[test]
fn every_key_is_read() {
    let config = r#"
        runtime = { session_dir = "~/work", max_rlm_depth = 4, child_timeout = 1.5, child_model = "mini" }
        repl = { persistent = false, save_history = false, cell_timeout = 7, idle_seconds = 0.25 }
        [harness]
        name = "shop"
        llm.fallback_model = "small"
        max_steps = 9
        snapshot_ttl_seconds = 60
        llm.request_timeout = 11
        retry = { max_attempts = 5, initial_delay_ms = 0, max_delay_ms = 70, jitter_ms = 2 }
    "#;
    let settings = r#"{
        "session": {"resume_strategy": "latest", "artifact_retention_days": 2, "auto_save_interval_seconds": 3},
        "rlm": {"child_result_mode": "file", "admission": {"max_concurrent_children": 2.0}},
        "runtime": {"enable_snapshot": false}
    }"#;
    let config = load(config, settings, &[("HOME", "/users/ada")]).unwrap();
    let (s, ms) = (Duration::from_secs, Duration::from_millis);
    let expected = Config {
        warnings: Vec::new(),
        runtime: Runtime {
            session_dir: "/users/ada/work".into(),
            max_message_hops: 200,
            max_rlm_depth: 4,
            child_timeout: Some(ms(1500)),
            child_model: Some("mini".into()),
            auto_attach: false,
            sleepers_in_memory: 2000,
        },
        repl: Repl {
            persistent: false,
            save_history: false,
            cell_timeout: s(7),
            idle: Some(ms(250)),
            max_idle_kernels: 64,
            memory_limit_mb: None,
        },
        harness: Harness {
            name: Some("shop".into()),
            fallback_model: Some("small".into()),
            max_steps: 9,
            snapshot_ttl: Some(s(60)),
            request_timeout: s(11),
        },
        retry: Retry { max_attempts: 5, initial_delay: ms(0), max_delay: ms(70), jitter: ms(2) },
        session: Session {
            resume_strategy: ResumeStrategy::Latest,
            artifact_retention: Some(s(172_800)),
            auto_save_interval: s(3),
            checkpoints: 100,
            enable_snapshot: false,
        },
        children: Children { result_mode: ChildResultMode::File, max_concurrent: 2 },
        ..config.clone()
    };
    assert_eq!(config, expected);
}

#[test]
fn a_relative_folder_starts_at_the_home() {
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("config.toml"), "runtime.session_dir = '会话'").unwrap();
    let config = Config::load(home.path(), &Environment::default()).unwrap();
    assert_eq!(config.runtime.session_dir, home.path().join(Path::new("会话")));
}

#[test]
fn files_load_however_they_were_saved() {
    let encodings: [fn(&str) -> Vec<u8>; 5] = [
        |text| format!("\u{feff}{text}").into(),
        |text| text.replace('\n', "\r\n").into(),
        |text| text.replace('\n', "\r").into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    let unmarked: Vec<u8> = "[runtime]".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(load(unmarked, Vec::new(), &[]).unwrap_err().to_string().contains("no byte-order mark"));
    for encode in encodings {
        let settings = encode("{\n\"runtime\": {\"enable_snapshot\": false}}\n");
        let config = load(encode("[runtime] # é\nchild_model = 'модель'\n"), settings, &[]).unwrap();
        assert_eq!(config.runtime.child_model.as_deref(), Some("модель"));
        assert!(!config.session.enable_snapshot);
        assert_eq!(load(encode(""), encode(" \n"), &[]).unwrap().warnings, [""; 0]);
    }
}

#[test]
fn a_legacy_encoding_is_refused_only_in_a_value() {
    assert_eq!(load(b"# caf\xe9\nharness.max_steps = 2", "", &[]).unwrap().harness.max_steps, 2);
    assert_mentions(
        load(b"runtime.session_dir = 'caf\xe9'", "", &[]).unwrap_err(),
        &["session_dir", "UTF-8"],
    );
}

#[test]
fn a_wrong_value_names_file_key_and_what_is_expected() {
    for (key, value, expected) in [
        ("runtime.max_rlm_depth", "'deep'", "a whole number from 0 to 100, not text"),
        ("runtime.max_rlm_depth", "-1", "not -1"),
        ("runtime.max_rlm_depth", "1.5", "whole number"),
        ("runtime.child_timeout", "0", "seconds from 0.001"),
        ("runtime.child_timeout", "1e300", "seconds"),
        ("runtime.child_timeout", "inf", "seconds"),
        ("runtime.child_timeout", "nan", "seconds"),
        ("runtime.session_dir", "''", "filled in"),
        ("runtime.session_dir", "'~/x'", "HOME"),
        ("runtime.session_dir", "'~ada/x'", "not expanded"),
        ("repl.persistent", "'yes'", "true or false"),
        ("harness.max_steps", "0", "from 1"),
        ("harness.retry.jitter_ms", "[1]", "not a list"),
        ("harness.retry", "3", "a section"),
        ("provider.base_url", "'localhost:8080'", "http://"),
        ("provider.name", "'a/b'", "no `/`"),
        ("provider.proxy", "'socks5://localhost:1'", "HTTP or HTTPS proxy"),
        ("provider.price.input", "-1", "US dollars"),
        ("provider.models.big.max_output_tokens", "0", "from 1"),
        ("harness.circuit_breaker.half_open_probes", "0", "from 1"),
        ("harness.degrade.llm_fallback_order", "'fallback_model'", "a list"),
        ("harness.retry.retry_on", "['timeout', 'weather']", "item 2 is one of"),
        ("cluster.failover_after_seconds", "0", "seconds"),
        ("provider.api", "'grpc'", "openai-chat"),
        ("providers.two.context_window", "0", "from 1"),
    ] {
        let error = load(format!("{key} = {value}"), "", &[]).unwrap_err();
        assert_mentions(error, &["config.toml", &format!("`{key}`"), expected]);
    }
    let error = load("", r#"{"session": {"resume_strategy": "first"}}"#, &[]).unwrap_err();
    assert_mentions(error, &["settings.json", "session.resume_strategy", r#""pick", "latest""#]);
}

#[test]
fn a_pasted_key_is_never_repeated() {
    for line in [
        "api_key_env = 'sk-SECRET'",
        "api_key_env = 'gsk_SECRETa1b2c3d4e5f6g7h8i9'",
        "api_key_env = sk-SECRET",
        "base_url = 'https://me:SECRET@example.org'",
        "context_window = 'SECRET'",
        "proxy = 'ftp://me:SECRET@example.org'",
    ] {
        let error = load(format!("[provider]\n{line}"), "", &[]).unwrap_err();
        assert!(!format!("{error} {error:?}").contains("SECRET"), "{error}");
    }
}

#[test]
fn a_syntax_error_gives_its_line() {
    assert_mentions(load("[repl]\n\nidle_seconds 3", "", &[]).unwrap_err(), &["config.toml, line 3"]);
    assert_mentions(load("\nprovider.model = “x”", "", &[]).unwrap_err(), &["line 2", "straight quotes"]);
    assert_mentions(load("", "{\n// why\n}", &[]).unwrap_err(), &["settings.json, line 2", "comment"]);
    assert_mentions(load("```toml\n```", "", &[]).unwrap_err(), &["line 1", "Markdown fence"]);
    assert_mentions(load("", "[]", &[]).unwrap_err(), &["one JSON object"]);
    assert_mentions(load(format!("a = {}", "[".repeat(100_000)), "", &[]).unwrap_err(), &["line 1"]);
}

#[test]
fn what_cannot_be_a_configuration_is_not_read() {
    assert_mentions(load("#".repeat(2 << 20), "", &[]).unwrap_err(), &["config.toml", "1 MiB"]);
    let home = tempfile::tempdir().unwrap();
    fs::create_dir(home.path().join("settings.json")).unwrap();
    let error = Config::load(home.path(), &Environment::default()).unwrap_err();
    assert_mentions(error, &["settings.json", "regular file"]);
}

#[test]
fn an_unknown_key_is_a_warning_with_the_nearest_known_one() {
    for (key, nearest) in [
        ("runtime.max_rlm_dept", "runtime.max_rlm_depth"),
        ("runtime.cell_timeout", "repl.cell_timeout"),
        ("max_steps", "harness.max_steps"),
        ("provder.model", "provider.model"),
        ("provider.api_key", "provider.api_key_env"),
        ("harness.alow_refine", "harness.allow_refine"),
    ] {
        let warnings = load(format!("{key} = 1"), "", &[]).unwrap().warnings;
        assert_eq!(warnings.len(), 1);
        assert_mentions(&warnings[0], &[&format!("unknown key `{key}`"), &format!("is `{nearest}`")]);
    }
}

#[test]
fn warnings_are_few_and_safe_to_print() {
    let many: String = (0..500).map(|n| format!("\"\\u001b[2J{n}\" = 1\n")).collect();
    let warnings = load(many, "", &[]).unwrap().warnings;
    assert_eq!(warnings.len(), 21);
    assert!(!warnings.concat().contains(char::is_control));
}

#[test]
fn spawning_stays_explicit() {
    let settings = |flag| format!(r#"{{"rlm": {{"admission": {{"require_explicit_spawn": {flag}}}}}}}"#);
    assert_eq!(load("", settings(true), &[]).unwrap().warnings, [""; 0]);
    assert_mentions(load("", settings(false), &[]).unwrap().warnings.concat(), &["nothing but `rlm`"]);
}
