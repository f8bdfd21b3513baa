//! Logging in and out, and choosing a model from the command line.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::support::*;

const KEY: &str = "sk-stored-0123456789abcdef";

/// Types `keys` once the prompt is on the screen, then says whether the terminal echoes again.
const TYPIST: &str = "
import os, pty, sys, termios
pid, terminal = pty.fork()
if pid == 0:
    os.execv(sys.argv[2], sys.argv[2:])
screen = b''
for prompt, keys in eval(sys.argv[1]):
    while prompt not in screen:
        screen += os.read(terminal, 1024)
    os.write(terminal, keys)
try:
    while piece := os.read(terminal, 1024):
        screen += piece
except OSError:
    pass
code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
print(screen.decode(), f'exit={code} echo={bool(termios.tcgetattr(terminal)[3] & termios.ECHO)}')
";

fn log_in(home: &Home, arguments: &[&str], key: &str) -> String {
    Process::run_with_input(home.command(&["login"]).args(arguments), key).ok()
}

#[test]
fn a_login_alone_sets_up_a_gateway_and_its_key_is_in_one_file() {
    let stage = Stage::new();
    fs::remove_dir_all(&stage.path).unwrap();
    stage.model.script("hello", [cell("!env"), say("hi")]);
    let arguments = ["work", "--base-url", &stage.model.url(), "--model", "main"];
    log_in(&stage, &arguments, &format!("\u{feff}{KEY} \r\n")).has("logged in to work").lacks(KEY);
    assert_eq!(stage.run(&["status"]).code, Some(1));

    assert_eq!(stage.ask("hello"), "hi");
    assert_eq!(stage.model.last("hello").authorization, Some(format!("Bearer {KEY}")));
    stage.ok(&["shutdown"]);
    let mut holders = files_under(&stage.root);
    holders.retain(|file| fs::read(file).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(KEY)));
    assert_eq!(holders, [stage.path.join("credentials.json")]);
    assert_eq!(holders[0].metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_stored_key_wins_over_the_environment_until_logout_with_no_restart() {
    let stage = Stage::new();
    stage.configure("api_key_env = 'WORK_KEY'");
    let key_of = |task: &str| {
        stage.model.script(task, [say("done")]);
        stage.run_with(&[("WORK_KEY", "exported")], &["-p", task]).ok();
        stage.model.last(task).authorization.unwrap()
    };
    assert_eq!(key_of("before"), "Bearer exported");
    let node = stage.node_pid();
    log_in(&stage, &[], KEY);
    assert_eq!(key_of("during"), format!("Bearer {KEY}"));
    assert_eq!(stage.ok(&["logout"]), "logged out of scripted");
    assert_eq!(key_of("after"), "Bearer exported");
    assert_eq!(stage.node_pid(), node);
}

#[test]
fn logins_count_while_the_configuration_is_wrong_or_unreadable() {
    let stage = Stage::new();
    stage.configure("api_key_env = 'WORK_KEY'");
    log_in(&stage, &[], KEY);
    stage.model.script("lead", [held("g", cell("pass")), held("h", cell("pass")), held("i", say("done"))]);
    stage.spawn("lead");
    stage.gates.reached("g");

    let config = stage.path.join("config.toml");
    fs::remove_file(&config).unwrap();
    fs::create_dir(&config).unwrap();
    stage.end_node(Signal::KILL);
    stage.gates.open("g");
    stage.gates.reached("h");
    assert_eq!(stage.model.last("lead").authorization, Some(format!("Bearer {KEY}")));

    fs::remove_dir(&config).unwrap();
    write(&config, "[provider");
    stage.run_with(&[("WORK_KEY", "exported")], &["logout"]).ok();
    stage.gates.open("h");
    stage.gates.reached("i");
    assert_eq!(stage.model.last("lead").authorization.unwrap(), "Bearer exported");
}

#[test]
fn a_terminal_hides_the_key_and_echoes_again_even_after_ctrl_c() {
    let stage = Stage::new();
    let typed = |keys: &str| {
        let script = format!(r"[(b'which provider', b'1\n'), (b'API key for scripted', b'{keys}')]");
        Process::run(stage.program(python()).args(["-c", TYPIST, &script, BINARY, "login"])).ok()
    };
    typed(r"half\x03").has("exit=130 echo=True").lacks("half");
    assert!(!stage.path.join("credentials.json").exists());
    typed(&format!(r"{KEY}\n")).has("logged in to scripted").has("exit=0 echo=True").lacks(KEY);
    read(stage.path.join("credentials.json")).has(KEY);
}

#[test]
fn a_wrong_login_or_logout_names_the_remedy_and_changes_nothing() {
    let stage = Stage::new();
    stage.run(&["logout"]).remarks().has("no login");
    log_in(&stage, &["scripted"], KEY);
    log_in(&stage, &["open", "--base-url", &stage.model.url(), "--no-key"], "");
    let before = read(stage.path.join("credentials.json"));

    stage.run(&["login", "scripted"]).fails(2).has("empty").has("--no-key");
    stage.run(&["login"]).fails(2).has("name the provider");
    stage.run(&["login", "nowhere"]).fails(2).has("anthropic").has("--base-url");
    stage.run(&["login", "new", "--base-url", "localhost"]).fails(2).has("http://");
    stage.run(&["login", "scripted", "--model", "other"]).fails(2).has("config.toml");
    stage.run(&["login", "deepseek", "--no-key"]).fails(2).has("needs a key");
    stage.run(&["logout"]).fails(2).has("scripted, open").has("--all");
    stage.run(&["logout", "nowhere"]).fails(1).has("scripted, open");
    assert_eq!(read(stage.path.join("credentials.json")), before);

    stage.ok(&["logout", "--all"]).has("scripted").has("open");
    assert!(!stage.path.join("credentials.json").exists());
}

#[test]
fn model_list_joins_the_configuration_and_the_server() {
    let stage = Stage::new();
    stage.configure("[provider.models.main]\ncontext_window = 9000\nprice = { input = 3, output = 0.25 }");
    stage.model.list(json!([{ "id": "main" }, { "id": "tiny-chat" }]));
    stage
        .ok(&["model", "list"])
        .has_in_order(&["scripted/main", "9.0k", "3", "0.25"])
        .has("scripted/tiny-chat");
    let found = stage.run(&["model", "list", "chat", "tiny", "--json"]).json();
    assert_eq!((found.as_array().unwrap().len(), &found[0]["selector"]), (1, &json!("scripted/tiny-chat")));
    stage.run(&["model", "list", "absent"]).remarks().has("no model matches");
}

#[test]
fn continuing_can_change_the_provider_and_the_thinking_level() {
    let stage = Stage::new();
    let url = stage.model.url();
    stage.configure(&format!(
        "[providers.second]\nbase_url = '{url}'\nmodel = 'deep'\nprice = {{ input = 1000, output = 1000 }}"
    ));
    stage.model.script("talk", [say("one"), say("two"), say("three")]);
    let asked = || {
        let body = stage.model.last("talk").body;
        [text(&body["model"]), text(&body["reasoning_effort"])]
    };
    stage.ok(&["-p", "talk", "--name", "talk", "--thinking", "LOW"]);
    assert_eq!(asked(), ["main", "low"]);
    stage.ok(&["list"]).lacks("COST");

    assert_eq!(stage.ok(&["-p", "-c", "more", "--provider", "second"]), "two");
    assert_eq!(asked(), ["deep", "low"]);
    assert_eq!(stage.ok(&["-p", "--resume", "talk", "more", "--thinking", "high"]), "three");
    assert_eq!(asked(), ["deep", "high"]);
    stage.ok(&["list"]).has_in_order(&["COST", "second/deep", "$"]);

    stage.run(&["-p", "-c", "more", "--thinking", "deep"]).fails(2).has("minimal");
    stage.run(&["-p", "-c", "more", "--provider", "third"]).fails(2).has("no provider");
    assert_eq!(stage.model.requests("talk").len(), 3);
}

#[test]
fn a_parked_turn_is_reported_once() {
    let stage = Stage::new();
    stage.configure("[harness]\nretry = { max_attempts = 1 }\ncircuit_breaker.fail_threshold = 1");
    stage.model.script("patient", [Step::Refuse(503, "down for now")]);
    let run = stage.start(&["-p", "patient", "--name", "patient"]);
    until("the user is told", || run.stderr().contains("parked"));
    stage.ok(&["stop", "patient"]);
    run.end().fails(1).has_once("patient: parked").has("down for now");
}
