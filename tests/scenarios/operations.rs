//! Caring for a cluster: lost voters, laptops, drains, and what the listings and metrics say of it.

use crate::support::*;

fn join_with(stage: &Stage, name: &str, options: &[&str]) -> (Home, Process) {
    let (home, invite) = (stage.home(name), stage.ok(&["node", "invite"]));
    let node =
        home.serve(&[&["--name", name, "--listen", "127.0.0.1:0", "--join", &invite], options].concat());
    stage.until_node(name, "up");
    (home, node)
}

#[test]
fn survivors_go_on_after_most_voters_are_lost_and_the_lost_cannot_come_back() {
    let stage = Stage::new();
    let _near = stage.listen();
    let [(b, b_node), (c, c_node)] = ["b", "c"].map(|name| stage.join(name));
    until("all three vote", || ["b", "c"].iter().all(|name| stage.node(name)["voter"] == true));
    let (d, _d) = stage.join("d");
    drop((b_node, c_node));
    ["b", "c"].iter().for_each(|name| stage.until_node(name, "down"));

    stage.ok(&["doctor"]).has("no quorum").has("node remove");
    stage.run(&["review", "list"]).remarks().has("node b are left out").has("node c are left out");
    stage.run(&["list"]).remarks().has("these nodes are down");
    stage.ok(&["node", "remove", "b", "c", "--force"]);

    stage.ok(&["doctor"]).lacks("quorum");
    let _e = stage.join("e");
    d.until_node("e", "up");
    let _returned = [b.serve(&[]), c.serve(&[])];
    for home in [&b, &c] {
        until("it knows of its removal", || home.run(&["node", "invite"]).stderr.contains("was removed"));
    }
    d.ok(&["node", "drain", "e"]);
}

#[test]
fn a_live_node_with_agents_is_removed_only_by_force() {
    let stage = Stage::new();
    let _near = stage.listen();
    let (far, _far) = stage.join("far");
    far.ask("lead");
    stage.until_listed("lead", "node", "far");

    stage.run(&["node", "remove", "far"]).fails(2).has("troupe node drain far");
    stage.ok(&["node", "remove", "far", "--force"]);
}

#[test]
fn a_client_neither_votes_nor_is_chosen() {
    let stage = Stage::new();
    let _near = stage.listen();
    let _far = stage.join("far");
    let (laptop, _laptop) = join_with(&stage, "laptop", &["--role", "client", "--label", "gpu=yes"]);
    laptop.until_node("far", "up");
    laptop.ask("lead");

    let code = "print(sorted({(await rlm('part', node='any')).node for _ in range(5)}))";
    assert_eq!(laptop.exec("lead", code), "['far', 'near']");
    laptop.raised("lead", "await rlm('part', node={'gpu': 'yes'})").has("is a client");
    let listed = stage.node("laptop");
    assert!(listed["voter"] == false && listed["version"] == env!("CARGO_PKG_VERSION"), "{listed}");
}

#[test]
fn a_drain_waits_for_a_cell_says_so_and_keeps_to_the_labels() {
    let stage = Stage::new();
    let _near = stage.listen();
    let _nodes = ["b", "c"].map(|name| join_with(&stage, name, &["--label", "gpu=yes"]));
    stage.model.script("build", [gated("g"), say("built")]);
    stage.ok(&["spawn", "--node", "gpu=yes", "--name", "build", "build"]);
    stage.gates.reached("g");
    let first = text(&stage.agent("build")["node"]);

    let drain = stage.start(&["node", "drain", &first]);
    until("the wait is shown", || drain.stderr().contains("waiting for build: "));
    stage.gates.open("g");
    drain.end().ok();

    assert_eq!(stage.agent("build")["node"], if first == "b" { "c" } else { "b" });
    stage.wait("build");
    stage.model.last("build").results().lacks("interrupted");
}

#[test]
fn a_drain_interrupts_a_cell_at_its_timeout() {
    let stage = Stage::new();
    let _nodes = (stage.listen(), stage.join("far"));
    stage.model.script("build", [gated("never")]);
    stage.spawn("build");
    stage.gates.reached("never");

    stage.ok(&["node", "drain", "near", "--timeout", "0.2"]);

    assert_eq!(stage.agent("build")["node"], "far");
}

#[test]
fn a_move_takes_files_that_are_being_rewritten_and_keeps_the_times_of_the_rest() {
    let stage = Stage::new();
    let _nodes = (stage.listen(), stage.join("far"));
    stage.ask("lead");
    let session = stage.session_dir("lead");
    write(session.join("still"), "as it was");
    let modified = std::fs::metadata(session.join("still")).unwrap().modified().unwrap();
    let rewrite = "import os\nfile = os.open('busy', os.O_CREAT | os.O_WRONLY)\nwhile True: os.pwrite(file, os.urandom(300_000), 0)";
    let _writer = Process::start(stage.program(python()).args(["-c", rewrite]).current_dir(&session));
    until("it writes", || session.join("busy").metadata().is_ok_and(|file| file.len() > 0));

    stage.ok(&["move", "lead", "--to", "far"]);

    let arrived = |name| stage.session_dir("lead").join(name).metadata().unwrap();
    assert_eq!((arrived("busy").len(), arrived("still").modified().unwrap()), (300_000, modified));
}

#[test]
fn the_global_harness_is_read_while_its_node_is_down_and_outlives_it() {
    let stage = Stage::new();
    let _near = stage.listen();
    let (laptop, node) = stage.join("laptop");
    laptop.ok(&["-p", "--node", "near", "--name", "lead", "lead"]);
    stage.exec("lead", "rlm.harness.create_memory(title='Build', content='use just', global_=True)");
    let journal = rusqlite::Connection::open(stage.path.join("journal.db")).unwrap();
    until("the copy has come", || {
        journal.prepare("SELECT 1 FROM facts WHERE kind = 'harness replica'").unwrap().exists([]).unwrap()
    });

    node.kill();
    stage.until_node("laptop", "down");
    stage.exec("lead", "print(rlm.harness.list(global_=True))").has("use just");
    stage.ok(&["node", "remove", "laptop"]);

    until("it is adopted", || stage.ok(&["harness", "list"]).contains("Build"));
}

#[test]
fn serve_names_the_process_to_end() {
    let stage = Stage::new();
    stage.ok(&["list"]);
    stage.run(&["serve"]).fails(1).has(&format!("kill {}", stage.node_pid())).lacks("shutdown");
}

#[test]
fn a_cancelled_drain_leaves_a_running_cell_alone() {
    let stage = Stage::new();
    let _nodes = (stage.listen(), stage.join("far"));
    stage.model.script("build", [gated("g"), say("built")]);
    stage.spawn("build");
    stage.gates.reached("g");
    let drain = stage.start(&["node", "drain", "near"]);
    until("the wait is shown", || drain.stderr().contains("waiting for build"));

    stage.ok(&["node", "drain", "near", "--cancel"]);

    drain.end().fails(1).has("was cancelled");
    stage.gates.open("g");
    assert_eq!(stage.wait("build"), "built");
    assert_eq!(stage.agent("build")["node"], "near");
}

#[test]
fn a_root_on_a_node_without_the_key_comes_with_a_warning() {
    let stage = Stage::new();
    let _near = stage.listen();
    let (far, _far) = stage.join("far");
    stage.run(&["spawn", "--node", "far", "one"]).remarks().lacks("has no key");

    write(far.path.join("config.toml"), "");

    stage.run(&["spawn", "--node", "far", "two"]).remarks().has("far has no key").has("sleeps");
}
