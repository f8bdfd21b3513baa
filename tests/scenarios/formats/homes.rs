//! The stored homes, under the real binary. `tests/formats/README.md` says what is in them.

use std::{
    fs::{self, File},
    net::UdpSocket,
    os::unix::fs::symlink,
    path::Path,
    process::Command,
};

use troupe_fuzz::golden::assert_covers;

use crate::support::*;

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/formats/v1");
/// The homes hold paths below this, so it is a link to the one copy that is in use.
const MADE_IN: &str = "/tmp/troupe-v1";

/// The fields are dropped in this order.
struct Homes {
    oak: Home,
    ash: Home,
    stage: Stage,
    /// The addresses of the nodes that do not run, so that what is sent to them reaches no one else.
    ash_port: Option<UdpSocket>,
    _elm_port: UdpSocket,
    _lock: File,
}

impl Homes {
    fn unpack() -> Self {
        let stage = Stage::new();
        let lock = link(MADE_IN, &stage);
        let [oak, ash] = ["oak", "ash"].map(|name| stage.home(name));
        let mut tar = Command::new("tar");
        Process::run(tar.args(["-xzof", &format!("{STORED}/homes.tar.gz"), "-C"]).arg(&stage.root)).ok();
        for config in [&oak, &ash].map(|home| home.path.join("config.toml")) {
            let stored = read(&config);
            let old_url = stored.split('\'').find(|part| part.starts_with("http://")).unwrap();
            write(&config, stored.replace(old_url, &stage.model.url()));
        }
        let stored = say("this reply is in the journal already");
        stage
            .model
            .script("busy", [stored, say("turned left"), cell("await goal.complete()"), say("resting")]);
        let hold = |port| UdpSocket::bind(("127.0.0.1", port)).unwrap();
        Self { oak, ash, stage, ash_port: Some(hold(24612)), _elm_port: hold(24613), _lock: lock }
    }
}

/// Makes `made_in` lead to the stage, for as long as the returned lock is held.
fn link(made_in: &str, stage: &Stage) -> File {
    let lock_path = format!("{made_in}.lock");
    // Another user may have made it.
    let lock = File::create_new(&lock_path).or_else(|_| File::open(&lock_path)).unwrap();
    lock.lock().unwrap();
    let _ = fs::remove_file(made_in);
    symlink(&stage.root, made_in).unwrap();
    // The families' stored environment looks for the kernels' Python there.
    let command = stage.command(&[]);
    let cache = command.get_envs().find_map(|(name, value)| value.filter(|_| name == "XDG_CACHE_HOME"));
    symlink(cache.unwrap(), stage.root.join("cache")).unwrap();
    lock
}

impl Drop for Homes {
    fn drop(&mut self) {
        let _ = fs::remove_file(MADE_IN);
    }
}

/// What `troupe COMMAND --json` printed before the homes were stored.
fn shown(command: &str) -> Vec<Value> {
    let mut all: Value = serde_json::from_str(&read(Path::new(STORED).join("shown.json"))).unwrap();
    serde_json::from_value(all[command].take()).unwrap()
}

fn listing(home: &Home, command: &str) -> Value {
    home.run(&command.split(' ').chain(["--json"]).collect::<Vec<_>>()).json()
}

#[track_caller]
fn assert_log_goes_on(home: &Home, agent: &str) {
    let (stored, log) = (shown(&format!("log {agent}")), json_lines(&home.ok(&["log", agent, "--json"])));
    assert_covers(&log.get(..stored.len()), &stored.into());
}

#[test]
fn a_stored_home_shows_what_it_held() {
    let homes = Homes::unpack();
    let (oak, _node) = (&homes.oak, homes.oak.serve(&[]));
    for stored in shown("list --all") {
        let name = text(&stored["name"]);
        let lasting = ["id", "parent", "depth", "node", "model", "cwd", "session_dir", "created"];
        let at_rest = ["status", "usage", "budget", "context", "settled", "waiting", "activity", "updated"];
        let is_at_rest = ["lead", "scout", "elder"].contains(&name.as_str());
        let row = oak.agent(&name);
        for field in lasting.iter().chain(at_rest.iter().filter(|_| is_at_rest)) {
            assert_covers(&json!({ *field: row[field] }), &json!({ *field: stored[field] }));
        }
    }
    for agent in ["lead", "scout", "elder", "busy"] {
        assert_log_goes_on(oak, agent);
    }
    for command in ["review list", "harness list", "harness list --agent lead"] {
        assert_covers(&listing(oak, command), &shown(command).into());
    }
    let schedules = listing(oak, "schedule list --all");
    let stored = shown("schedule list");
    // The first is due on every leap day, and the third is overdue.
    assert_covers(&schedules[0], &json!({"when": "0 9 29 2 *", "zone": "Europe/Lisbon", "status": "active"}));
    assert_covers(&schedules[1], &stored[1]);
    assert_covers(&oak.node("oak"), &json!({"labels": {"soil": "clay"}, "address": "127.0.0.1:24611"}));
    assert!(["oak", "ash", "elm"].iter().all(|name| oak.node(name)["voter"] == true));

    let data = "print(ports, same is ports, table, day, repr(price), repr(context))";
    oak.exec("lead", data)
        .has(r"[80, 443] True {'é世': (1, 2.5, None), 'raw': b'\x00\xff', 'set': {3}} 2020-02-29 Decimal('1.10')")
        .has(r"'a long document\n'");
    // Code comes back only under the Python that saved it.
    let code = "import sys; double(21) == 42 if sys.version_info[:2] == (3, 11) else 'double' not in dir()";
    assert_eq!(oak.exec("lead", code), "True");
    assert_eq!(oak.exec("scout", "context"), "{'depth': 3}");
    assert_eq!(oak.exec("lead", "await greet('oak')"), "'hello, oak'");
    assert_eq!(oak.exec("lead", "await tools.step('dig', lambda: 'dug twice')"), "'dug once'");
    oak.exec("lead", "await tools.call('ledger', lambda: 1 / 0)").has("manual_review");
    assert_eq!(oak.exec("lead", "await scout.result()"), "'found a well'");
    assert_eq!(oak.exec("lead", "await scout.merge()"), "['found.txt']");
    assert_eq!(read(oak.work.join("found.txt")), "a well\n");
}

#[test]
fn the_agents_of_a_stored_home_go_on() {
    let homes = Homes::unpack();
    let (oak, model) = (&homes.oak, &homes.stage.model);
    let _node = oak.serve(&[]);

    assert_eq!(oak.wait("busy"), "resting");
    let requests = model.requests("busy");
    requests[0].news().has_in_order(&["interrupted", "steer left"]).lacks("then rest");
    requests[1].news().has("then rest");
    model.last("busy").heard().has_once("steer left").has_once("then rest");
    assert_covers(&oak.agent("busy")["goal"], &json!({"objective": "Fill the trough", "status": "complete"}));
    assert_eq!(read(oak.work.join("began")), "x", "the cell ran again");
    assert_eq!(requests[0].authorization.as_deref(), Some("Bearer a-throwaway-test-key"));

    until("the overdue schedule fires", || !model.requests("clock").is_empty());
    oak.wait("clock").has_once("ring once");

    oak.send("elder", "and now");
    oak.wait("elder").has("and now");
    model.last("elder").heard().has("the gist so far").has("Be brief.");
    model.last("elder").results().lacks("early-mark");
    assert_eq!(oak.exec("elder", "len(await history.search('early-mark'))"), "1");

    oak.send("scout", "look again");
    oak.wait("lead").has("look again");
    model.last("lead").heard().has("The well is north.");
}

#[test]
fn a_stored_replica_takes_over_from_a_lost_node() {
    let mut homes = Homes::unpack();
    homes.ash_port = None;
    let _nodes = [homes.oak.serve(&[]), homes.ash.serve(&[])];
    let oak = &homes.oak;
    oak.until_listed("twin", "node", "oak");
    let look = "print(count + 1, open('twin.txt').read().strip(), open('plan.txt').read())";
    assert_eq!(oak.exec("twin", look), "42 copied stay alive");
    assert_log_goes_on(oak, "twin");
    homes.ash.send("twin", "still there");
    homes.ash.wait("twin").has("still there");
}

#[test]
fn a_stored_export_is_resumed() {
    let stage = Stage::new();
    stage.ok(&["-p", "--resume", &format!("{STORED}/export.jsonl"), "and now"]).has("and now");
    let request = stage.model.last("elder");
    request.body.to_string().has_in_order(&["early-mark lorem", "first answer", "go on", "second answer"]);
}

#[test]
fn a_home_with_a_newer_file_is_refused_and_left_as_it_is() {
    // Where SQLite keeps `user_version`.
    let database: fn(&mut Vec<u8>) = |bytes| bytes[60..64].copy_from_slice(&99_u32.to_be_bytes());
    let json: fn(&mut Vec<u8>) = |bytes| *bytes = br#"{"format": 99, "all": "is different"}"#.into();
    let homes = Homes::unpack();
    let files =
        [("journal.db", database), ("cluster.db", database), ("replicas.db", database), ("node.json", json)];
    for (name, raise) in files {
        let path = homes.oak.path.join(name);
        let stored = fs::read(&path).unwrap();
        let mut newer = stored.clone();
        raise(&mut newer);
        write(&path, &newer);
        let refusal = homes.oak.run(&["serve"]).fails(1);
        refusal.has(name.trim_end_matches(".db")).has("has format 99").has("Upgrade Troupe");
        assert!(fs::read(&path).unwrap() == newer, "{name} was changed");
        write(&path, stored);
    }
    assert!(homes.stage.model.all_requests().is_empty());
}

#[test]
fn a_stored_home_works_at_another_path() {
    let homes = Homes::unpack();
    let moved = homes.stage.home("moved");
    fs::remove_dir_all(&moved.path).unwrap();
    fs::rename(&homes.oak.path, &moved.path).unwrap();
    let _node = moved.serve(&[]);

    assert_eq!(moved.exec("lead", "ports"), "[80, 443]");
    moved
        .exec("scout", "!git status --short && git log --oneline && echo sound")
        .has("found.txt")
        .has("sound");
    assert_eq!(moved.exec("lead", "await scout.merge()"), "['found.txt']");
}

#[test]
fn a_journal_of_format_1_is_examined_as_it_is_and_gains_a_shelf_at_the_start() {
    let homes = Homes::unpack();
    let oak = &homes.oak;
    let format = || -> u32 {
        let journal = rusqlite::Connection::open(oak.path.join("journal.db")).unwrap();
        journal.pragma_query_value(None, "user_version", |row| row.get(0)).unwrap()
    };
    oak.run(&["doctor"]).stdout.has("records").lacks("shelf");
    assert_eq!(format(), 1);
    let config = oak.path.join("config.toml");
    write(&config, read(&config).replace("[runtime]", "[runtime]\nsleepers_in_memory = 0"));

    let _node = oak.serve(&[]);

    until("a family is shelved", || oak.run(&["list"]).stderr.contains("slept longest"));
    assert_eq!((format(), oak.names().len()), (2, shown("list --all").len()));
    assert_log_goes_on(oak, "elder");
}

#[test]
fn a_stored_shelf_shows_what_it_held_and_its_agents_go_on() {
    let (stage, stored, made_in) = (Stage::new(), Path::new(STORED).with_file_name("v2"), "/tmp/troupe-v2");
    let (_lock, yew) = (link(made_in, &stage), stage.home("yew"));
    let mut tar = Command::new("tar");
    Process::run(tar.arg("-xzof").arg(stored.join("home.tar.gz")).arg("-C").arg(&stage.root)).ok();
    // Under any other name the home would count as moved, and its shelf would be emptied.
    let identity = yew.path.join("node.json");
    write(&identity, read(&identity).replace(made_in, &stage.root.to_string_lossy()));
    yew.configure("");
    let _node = yew.serve(&[]);

    yew.run(&["list"]).stderr.has("(3 agents)");
    let shown: Vec<Value> = serde_json::from_str(&read(stored.join("shown.json"))).unwrap();
    for (row, stored) in yew.agents().iter().zip(&shown) {
        for field in ["id", "name", "parent", "status", "kernel", "usage", "activity", "created", "updated"] {
            assert_covers(&json!({ field: row[field] }), &json!({ field: stored[field] }));
        }
    }
    assert_eq!(yew.run(&["status", "--json"]).json()["agents"], shown.len());
    assert_eq!(yew.exec("lead", "ports"), "[80, 443]");
    yew.send("scout", "look again");
    yew.wait("lead").has("look again");
    let _ = fs::remove_file(made_in);
}
