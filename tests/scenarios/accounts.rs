//! Headers, keys that a command prints, and signing in with OAuth.

use std::{
    collections::HashMap,
    io::{Read, Write},
    net::TcpStream,
    sync::{Arc, Mutex},
};

use url::Url;

use crate::support::*;

type Form = HashMap<String, String>;

/// The model takes only this key.
fn wanting(key: &'static str) -> Step {
    chosen(move |request| match request.authorization == Some(format!("Bearer {key}")) {
        true => cell("!cat $TROUPE_HOME/credentials.json $TROUPE_HOME/key"),
        false => Step::Refuse(401, "expired"),
    })
}

/// Its tokens are numbered, and the first is as good as expired. Returns the forms that it is sent.
fn sign_in_server(stage: &Stage) -> Arc<Mutex<Vec<Form>>> {
    let (forms, host) = (Arc::<Mutex<Vec<Form>>>::default(), stage.model.url().replace("/v1", ""));
    stage.configure(&format!(
        "[provider.oauth]\nclient_id = 'ours'\nscopes = ['models']\ntoken_url = '{host}/token'
authorization_url = '{host}/authorize'\ndevice_authorization_url = '{host}/device'"
    ));
    let code = json!({"device_code": "d", "user_code": "AB-CD", "verification_uri": host, "expires_in": 60, "interval": 0});
    stage.model.route("/device", move |_| (200, code.clone()));
    let seen = forms.clone();
    stage.model.route("/token", move |body| {
        let mut forms = seen.lock().unwrap();
        forms.push(url::form_urlencoded::parse(body.as_bytes()).into_owned().collect());
        let (number, life) = (forms.len(), if forms.len() == 1 { 1 } else { 3600 });
        let [access, refresh] = ["access", "refresh"].map(|kind| format!("{kind}-token-{number}"));
        (200, json!({"token_type": "Bearer", "access_token": access, "refresh_token": refresh, "expires_in": life}))
    });
    forms
}

/// The fields of the page that `login` asks the user to open.
fn page_of(login: &Process) -> Form {
    until("it names a page", || login.stderr().contains("paste here"));
    let page = login.stderr().lines().find_map(|line| Url::parse(line).ok().filter(Url::has_host)).unwrap();
    page.query_pairs().into_owned().collect()
}

fn visit(address: &str) -> String {
    let url = Url::parse(address).unwrap();
    let mut stream = TcpStream::connect(("127.0.0.1", url.port().unwrap())).unwrap();
    write!(stream, "GET {} HTTP/1.1\r\nhost: here\r\n\r\n", &url[url::Position::BeforePath..]).unwrap();
    let mut page = String::new();
    stream.read_to_string(&mut page).unwrap();
    page
}

#[test]
fn a_commands_key_is_kept_until_it_is_refused_and_is_blanked() {
    let stage = Stage::new();
    stage.configure("api_key_command = 'echo >> runs; cat key'\nheaders = { X-Team = 'team ${TEAM}', X-Key = 'header-key-0123' }");
    stage.model.script("show", [cell("!cat $TROUPE_HOME/config.toml")]);
    let ask = |task| stage.run_with(&[("TEAM", "seven")], &["-p", task]);
    stage.run(&["-p", "first"]).fails(2).has("X-Team").has("TEAM");
    ask("first").fails(1).has("api_key_command").has("No such file");

    for (task, key) in [("first", "printed-key-one"), ("second", "printed-key-two")] {
        write(stage.path.join("key"), format!("{key}\r\n"));
        stage.model.script(task, [wanting(key)]);
        ask(task).ok().has("[key]").lacks(key);
    }
    assert_eq!(stage.model.last("second").headers["x-team"], "team seven");
    ask("show").ok().has("X-Key = '[key]'");
    let runs = read(stage.path.join("runs"));
    ask("second").ok();
    assert_eq!(read(stage.path.join("runs")), runs);
}

#[test]
fn a_browser_sign_in_is_renewed_when_it_expires_and_when_it_is_refused() {
    let stage = Stage::new();
    let forms = sign_in_server(&stage);
    stage.run(&["-p", "lead"]).fails(2).has("troupe login scripted");
    let login = stage.start(&["login", "scripted"]);
    let page = page_of(&login);
    assert_eq!(
        [&page["client_id"], &page["scope"], &page["code_challenge_method"]],
        ["ours", "models", "S256"]
    );
    visit(&format!("{}?code=forged&state=other", page["redirect_uri"])).has("404");
    visit(&format!("{}?code=right&state={}", page["redirect_uri"], page["state"])).has("close this page");
    login.end().ok().has("logged in to scripted");

    for (task, key) in [("first", "access-token-2"), ("second", "access-token-3")] {
        stage.model.script(task, [wanting(key)]);
        stage.ask(task).has("[key]").lacks("-token-");
    }
    let forms = forms.lock().unwrap();
    assert!(forms[0]["code"] == "right" && forms[0].contains_key("code_verifier"));
    assert_eq!(
        forms[1..].iter().map(|form| &form["refresh_token"]).collect::<Vec<_>>(),
        ["refresh-token-1", "refresh-token-2"]
    );
}

#[test]
fn a_device_code_signs_in_and_a_grant_that_is_revoked_says_what_to_do() {
    let stage = Stage::new();
    sign_in_server(&stage);
    stage.run(&["login", "scripted", "--device-code"]).remarks().has("AB-CD");
    stage.model.route("/token", |_| (400, json!({"error": "invalid_grant"})));
    stage.run(&["-p", "lead"]).fails(1).has("invalid_grant").has("troupe login scripted");
}

#[test]
fn openrouter_trades_its_code_for_a_key() {
    let stage = Stage::new();
    stage.configure(&format!("[providers.openrouter]\nbase_url = '{}'", stage.model.url()));
    stage.model.route("/v1/auth/keys", |body| {
        (200, json!({"key": body.contains(r#""code":"right""#).then_some("traded-key")}))
    });
    let login = stage.start(&["login", "openrouter", "--browser"]);
    visit(&format!("{}?code=right", page_of(&login)["callback_url"]));
    login.end().ok();
    stage.ok(&["-p", "--model", "openrouter/m", "lead"]);
    assert_eq!(stage.model.last("lead").authorization.unwrap(), "Bearer traded-key");
}
