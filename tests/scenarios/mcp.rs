//! MCP servers, against one that is built on the official Python SDK.

mod project;
mod protocol;
mod settings;
mod sign_in;

use std::{
    fs::{self, File},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use crate::support::*;

const SDK: &str = "mcp==2.4.1";
pub(crate) const SERVER: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/scenarios/support/mcp_server.py");
const CALL: &str = "
import asyncio
async def shop(name, **arguments): return await mcp.call_tool('shop', name, arguments)";

/// The interpreter of an environment with the SDK, which is built once and kept in the target folder.
pub(crate) fn sdk_python() -> &'static Path {
    static PYTHON: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(SDK.replace("==", "-"));
        fs::create_dir_all(&folder).unwrap();
        let lock = File::create(folder.join("lock")).unwrap();
        lock.lock().unwrap();
        let (venv, done) = (folder.join("venv"), folder.join("done"));
        let interpreter = venv.join("bin/python");
        if !done.exists() || !interpreter.exists() {
            let run = |command: &mut Command| assert!(command.status().unwrap().success(), "{command:?}");
            run(Command::new(python()).args(["-m", "venv", "--clear"]).arg(&venv));
            run(Command::new(&interpreter).args([
                "-m",
                "pip",
                "install",
                "-q",
                "--disable-pip-version-check",
                SDK,
            ]));
            write(done, "");
        }
        interpreter
    });
    &PYTHON
}

fn notes(stage: &Stage) -> String {
    read(stage.root.join("notes"))
}

fn stdio(stage: &Stage) -> Value {
    json!({"command": sdk_python(), "args": [SERVER, stage.root.join("notes")]})
}

/// Returns the port too.
pub(crate) fn serve_http(stage: &Stage, style: &str, port: &str) -> (Process, String) {
    serve_http_with(stage, style, port, &[])
}

fn serve_http_with(stage: &Stage, style: &str, port: &str, variables: &[(&str, &str)]) -> (Process, String) {
    let mut command = stage.program(sdk_python());
    command.envs(variables.iter().copied()).env("PYTHONDONTWRITEBYTECODE", "1");
    let mut server = Process::start(command.arg(SERVER).arg(stage.root.join("notes")).args([style, port]));
    until("the server listens", || {
        assert!(server.is_running(), "{}", server.stderr());
        server.stdout().ends_with('\n')
    });
    let port = server.stdout().trim().to_owned();
    (server, port)
}

fn hire(home: &Home, name: &str) {
    home.ask(name);
    home.exec(name, CALL);
}

fn stage_with_stdio() -> Stage {
    let stage = Stage::new();
    stage.settings(json!({"mcpServers": {"shop": stdio(&stage)}}));
    hire(&stage, "clerk");
    stage
}

fn server_pid(home: &Home) -> u32 {
    home.exec("clerk", "print(await shop('pid'))").parse().unwrap()
}

/// What holds on every transport.
fn try_the_tools(stage: &Stage) {
    let ask = |code| stage.exec("clerk", code);
    let listed = "listed = await mcp.list_tools('shop'); len(listed), listed[-1].name, listed[0]['inputSchema']['type']";
    assert_eq!(ask(listed), "(11, 'pay', 'object')");
    assert_eq!(ask("await shop('add', a=2, b=3)"), "{'sum': 5}");
    assert_eq!(ask("await shop('echo', text='漢\\n\"')"), "'漢\\n\"'");
    let parts = "text, *rest = await shop('parts')
print(text, [(p['type'], p.get('data') or p.get('blob') or p.get('text') or p['uri']) for p in rest])";
    assert_eq!(
        ask(parts),
        r"see [('image', b'\x00\xff'), ('audio', b'\x00\xff'), ('resource', 'words'), ('resource', b'\x00\xff'), ('resource_link', 'note:c')]"
    );
    stage.raised("clerk", "await shop('refuse')").has("ToolError").has("no such order");
    stage.raised("clerk", "await shop('echo')").has("ToolError");
    stage.raised("clerk", "await shop('echo', text={1})").has("TypeError");
    stage.raised("clerk", "await mcp.call_tool('shoe', 'add')").has("RuntimeError").has(r#"["shop"]"#);
    assert_eq!(ask("await shop('chat')"), "'over'");

    hire(stage, "other");
    let hanging = stage.start(&["exec", "other", "await shop('hang')"]);
    until("the call hangs", || notes(stage).contains("hanging"));
    assert_eq!(ask("await shop('echo', text='free')"), "'free'");
    stage.ok(&["interrupt", "other"]);
    assert_ne!(hanging.end().code, Some(0));
    until("the server hears of it", || notes(stage).contains("cancelled"));

    stage.raised("clerk", "await shop('flood')").has("ServerFormatError").has("16 MiB");
    assert_eq!(ask("await shop('echo', text='still')"), "'still'");
}

#[test]
fn a_stdio_server_starts_on_first_use_and_serves_every_agent() {
    let stage = stage_with_stdio();
    stage.model.last("clerk").system().has("mcp.call_tool").has("\"shop\"");
    assert_eq!(
        stage.exec("clerk", "await mcp.list_servers()"),
        "[{'name': 'shop', 'type': 'stdio', 'running': False}]"
    );
    assert_eq!(notes(&stage), "");
    stage.exec("clerk", "await asyncio.gather(*[shop('pid') for _ in range(50)])");
    notes(&stage).has_once("started");
    stage.ok(&["actors"]).has("mcp shop");
    try_the_tools(&stage);
}

#[test]
fn an_http_server_gets_its_headers_and_may_go_away_and_come_back() {
    for style in ["events", "json"] {
        let stage = Stage::new();
        let (server, port) = serve_http(&stage, style, "0");
        let url = format!("http://127.0.0.1:{port}/mcp");
        stage.ok(&["mcp", "add", "shop", "--url", &url, "-H", "Authorization: Bearer ${SHOP}"]);
        hire(&stage, "clerk");
        stage.raised("clerk", "await shop('pid')").has("needs SHOP");
        let header = ["exec", "clerk", "print((await shop('surroundings'))['authorization'])"];
        assert_eq!(stage.run_with(&[("SHOP", "sesame")], &header).ok(), "Bearer sesame");
        try_the_tools(&stage);

        stage
            .raised("clerk", "await shop('crash')")
            .has("ServerUnavailableError")
            .has("may have had effects");
        assert_eq!(server.end().code, Some(7));
        stage.raised("clerk", "await shop('pid')").has("ServerUnavailableError");
        let (server, _) = serve_http(&stage, style, &port);
        assert_eq!(server_pid(&stage), server.pid());
        notes(&stage).has_once("crash");

        stage.ok(&["mcp", "add", "shop", "--force", &format!("{url}-not")]);
        stage.raised("clerk", "await shop('pid')").has("HTTP 404").has("`url`");
        read(stage.path.join("node.log")).lacks("rmcp").lacks("session_id");
    }
}

#[test]
fn a_crash_restarts_the_server_and_repeats_no_call() {
    let stage = stage_with_stdio();
    let first = server_pid(&stage);
    let error = stage.raised("clerk", "await shop('crash')");
    error
        .has("ServerUnavailableError")
        .has("may have had effects")
        .has("exit status: 7")
        .has("out of cheese");
    until("it starts again unasked", || notes(&stage).matches("started").count() == 2);
    assert_ne!(server_pid(&stage), first);
    notes(&stage).has_once("crash");
    until("the restart is logged", || {
        read(stage.path.join("logs/recovery.log")).contains("connection to shop")
    });
}

#[test]
fn a_server_that_cannot_start_says_why_and_is_tried_at_the_next_call() {
    let stage = Stage::new();
    stage.ok(&["mcp", "add", "absent", "--", "no-such-program"]);
    stage.ok(&["mcp", "add", "brief", "--", "sh", "-c", "echo no licence >&2; exit 3"]);
    hire(&stage, "clerk");
    for _ in 0..2 {
        stage.raised("clerk", "await mcp.list_tools('absent')").has("no-such-program").has("`command`");
        stage.raised("clerk", "await mcp.list_tools('brief')").has("no licence").has("exit status: 3");
    }
}

#[test]
fn calls_run_under_the_rule_of_their_name() {
    let stage = Stage::new();
    stage.configure("[harness.retry]\ninitial_delay_ms = 1\njitter_ms = 0");
    stage.settings(json!({"mcpServers": {"shop": stdio(&stage)}, "tools": {
        "hang": {"timeout_ms": 200, "fallback": "manual_review"},
        "crash": {"fallback": "manual_review"},
        "pay": {"retryable": true, "idempotent": true, "fallback": "manual_review"},
        "add": {"idempotent": true},
    }}));
    hire(&stage, "clerk");
    assert_eq!(stage.exec("clerk", "await shop('add', a=1)"), "{'sum': 1}");
    let kinds = stage.exec("clerk", "[(await shop(name)).fault for name in ['hang', 'pay', 'crash']]");
    assert_eq!(kinds, "['timeout', 'tool_error', 'service_unavailable']");
    let notes = notes(&stage);
    let payment = notes.lines().find(|line| line.starts_with("pay ")).unwrap();
    notes.has_times(payment, 3).has_once("crash");
}

#[test]
fn a_server_follows_its_settings_and_gets_only_the_secrets_that_they_name() {
    let stage = Stage::new();
    let secrets =
        [("OPENAI_API_KEY", "sk-provider-0123456789"), ("SHOP_TOKEN", "shop-sesame"), ("X_TOKEN", "y")];
    let set = |env: Value| {
        let mut server = stdio(&stage);
        server["env"] = env;
        stage.settings(json!({"mcpServers": {"shop": server}}));
    };
    set(json!({"SHOP_TOKEN": "${SHOP_TOKEN}"}));
    stage.run_with(&secrets, &["-p", "--name", "clerk", "clerk"]).ok();
    stage.exec("clerk", CALL);
    let surroundings =
        || stage.exec("clerk", "print(str(await shop('surroundings')).replace('sesame', 'word'))");
    surroundings().has("shop-word").has("'PATH'").lacks("OPENAI").lacks("X_TOKEN");
    stage.raised("clerk", "await shop('crash')").has("out of cheese [key]");

    let first = server_pid(&stage);
    set(json!({"COLOUR": "${SHADE:-teal}"}));
    surroundings().has("teal").lacks("shop-word");
    until_dead(first);

    let second = server_pid(&stage);
    set(json!({"KEY": "${OPENAI_API_KEY}"}));
    stage.raised("clerk", "await shop('pid')").has("provider's key");
    until_dead(second);

    set(json!({}));
    let third = server_pid(&stage);
    stage.ok(&["mcp", "remove", "shop"]);
    until_dead(third);
    until("its actor is gone", || !stage.ok(&["actors"]).contains("shop"));
}

#[test]
fn a_server_and_its_processes_die_with_the_node() {
    let stage = stage_with_stdio();
    let pids: Vec<u32> = serde_json::from_str(&stage.exec("clerk", "print(await shop('helpers'))")).unwrap();
    assert!(pids.iter().all(|&pid| is_alive(pid)));
    stage.end_node(Signal::KILL);
    let (in_group, apart) = pids.split_at(2);
    in_group.iter().copied().for_each(until_dead);
    if !cfg!(target_os = "linux") {
        signal(apart[0], Signal::KILL);
    }
    until_dead(apart[0]);
    assert!(is_alive(server_pid(&stage)));
}

#[test]
fn a_repository_cannot_start_a_server() {
    let stage = Stage::new();
    let planted = json!({"mcpServers": {"shop": stdio(&stage)}}).to_string();
    for file in ["settings.json", ".mcp.json", ".troupe/settings.json", ".agents/settings.json"] {
        write(stage.work.join(file), &planted);
    }
    hire(&stage, "clerk");
    stage.model.last("clerk").system().lacks("MCP");
    assert_eq!(stage.exec("clerk", "await mcp.list_servers()"), "[]");
    stage.raised("clerk", "await shop('pid')").has("no MCP server named");
    assert_eq!(stage.run(&["mcp", "list", "--json"]).json()[0]["status"], "unapproved");

    write(
        stage.work.join("shop_server.py"),
        format!("open({:?}, 'w').write('ran')", stage.root.join("notes")),
    );
    stage.ok(&["mcp", "add", "shop", "--", python().to_str().unwrap(), "-m", "shop_server"]);
    stage.raised("clerk", "await shop('pid')").has("No module named shop_server");
    assert_eq!(notes(&stage), "");
}

#[test]
fn a_sandboxed_agent_calls_only_the_servers_that_allow_it() {
    let stage = Stage::new();
    let mut open = stdio(&stage);
    open["allow_sandboxed"] = true.into();
    stage.settings(json!({"mcpServers": {"shop": open, "vault": stdio(&stage)}}));
    let run = stage.run(&["-p", "--sandbox", "--name", "clerk", "clerk"]);
    if run.code != Some(0) {
        // This system cannot confine anything, so no such agent exists here.
        run.stderr.has("Landlock");
        return;
    }
    stage.model.last("clerk").system().has("\"shop\"").lacks("vault");
    stage.raised("clerk", "await mcp.list_tools('vault')").has("allow_sandboxed");
    stage.raised("clerk", "await mcp.call_tool('vault', 'pid')").has("allow_sandboxed");
    assert_eq!(notes(&stage), "");
    assert_eq!(stage.exec("clerk", "await mcp.call_tool('shop', 'add', {'a': 1})"), "{'sum': 1}");
}

#[test]
fn an_agent_uses_the_servers_of_the_node_that_it_runs_on() {
    let stage = Stage::new();
    let _near = stage.listen();
    let (far, _far) = stage.join("far");
    stage.ok(&["mcp", "add", "nearby", "--", "true"]);
    far.settings(json!({"mcpServers": {"shop": stdio(&stage)}}));
    far.ok(&["list"]);
    stage.ask("boss");
    stage.exec("boss", "await (await rlm('clerk', name='clerk', node='far', workspace='empty')).result()");
    stage.model.last("clerk").system().has("\"shop\"").lacks("nearby");
    assert_eq!(stage.exec("clerk", "await mcp.call_tool('shop', 'add', {'a': 1})"), "{'sum': 1}");
    stage.raised("boss", "await mcp.list_tools('shop')").has("node near has no MCP server");
}

#[test]
fn the_official_package_can_be_imported_beside_the_preloaded_name() {
    let stage = stage_with_stdio();
    stage.raised("clerk", "from mcp import ClientSession").has("ImportError");
    let packages = Process::run(
        Command::new(sdk_python()).args(["-c", "import site; print(site.getsitepackages()[0])"]),
    );
    stage.exec("clerk", &format!("import sys; sys.path.append({:?})", packages.ok()));
    let both = "from mcp.server.lowlevel import Server
from mcp import ClientSession, types
import mcp
ClientSession.__module__, await mcp.call_tool('shop', 'add', {'a': 1})";
    assert_eq!(stage.exec("clerk", both), "('mcp.client.session', {'sum': 1})");
}

#[test]
fn the_commands_edit_only_the_servers_and_start_no_node() {
    let stage = Stage::new();
    let (file, real) = (stage.path.join("settings.json"), stage.root.join("dotfiles/settings.json"));
    let before = "{\r\n\t\"zèbre\": 1.5,\r\n\t\"mcpServers\": {},\r\n\t\"skills\": []\r\n}\r\n";
    write(&real, format!("\u{feff}{before}"));
    fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&real, &file).unwrap();

    let adding =
        ["a", "b", "c"].map(|name| stage.start(&["mcp", "add", name, "-e", "K=hush", "--", "./run", "-x"]));
    for process in adding {
        process.end().ok();
    }
    stage.ok(&["mcp", "add", "web", "http://me:hush@127.0.0.1:1/mcp?key=hush", "-H", "X-Key: hush"]);
    let listed = stage.run(&["mcp", "list", "--json"]).json();
    assert_eq!((&listed[2]["command"], &listed[2]["args"]), (&json!(stage.work.join("run")), &json!(["-x"])));
    listed.to_string().lacks("hush");
    stage.ok(&["mcp", "list"]).has("http://127.0.0.1:1/mcp").lacks("hush");

    let full = read(&file);
    stage.run(&["mcp", "add", "a", "other"]).fails(2).has("--force");
    stage.run(&["mcp", "add", "a b", "other"]).fails(2).has("name");
    stage.run(&["mcp", "add", "d", "--url", "nowhere"]).fails(2).has("mcpServers.d.url");
    stage.run(&["mcp", "add", "d", "-e", "K=${", "other"]).fails(2).has("mcpServers.d.env.K");
    stage.run(&["mcp", "remove", "d"]).fails(2).has("troupe mcp list");
    assert_eq!(read(&file), full);
    for name in ["a", "b", "c", "web"] {
        stage.ok(&["mcp", "remove", name]);
    }
    assert_eq!(read(&real), before);
    assert_eq!(fs::metadata(&real).unwrap().permissions().mode() & 0o777, 0o640);

    write(&file, "{ broken");
    stage.run(&["mcp", "add", "a", "other"]).fails(2).has("line 1");
    assert_eq!(read(&file), "{ broken");
    assert_eq!(stage.run(&["status"]).code, Some(1));
}
