//! A full disk, a damaged journal and a damaged snapshot each give a clear error and lose nothing else.

use std::fs;

use crate::support::*;

#[test]
fn a_full_disk_gives_no_receipt_and_work_goes_on_when_there_is_room() {
    let stage = Stage::new();
    let Some(disk) = Disk::at(&stage.root.join("small")) else {
        return skip("the right to mount a tmpfs, or prlimit");
    };
    let home = stage.home("small/home");
    let node = disk.serve(&home);
    stage.model.script("writer", [held("g", say(&"a long answer ".repeat(10_000)))]);
    home.spawn("writer");
    stage.gates.reached("g");
    assert_eq!(home.send("writer", "with a receipt"), "queued");

    stage.model.script("ballast", [held("never", say("unsaid"))]);
    home.spawn("ballast");
    stage.gates.reached("never");

    disk.fill(&node);
    let message = "no receipt ".repeat(10_000);
    // The journal's log has room of its own, which goes first.
    until("the log is full", || home.run(&["send", "ballast", &message]).code != Some(0));
    home.run(&["send", "writer", &message]).fails(1).has("disk");
    stage.gates.open("g");
    home.until_blocked("writer", "disk");
    disk.make_room(&node);

    assert_eq!(home.wait("writer"), "with a receipt");
    home.ok(&["log", "writer", "--json"]).has("a long answer").lacks("no receipt");
    assert_eq!(stage.model.requests("writer").len(), 2);
    assert_eq!(home.node_pid(), node.node_pid());
}

/// Flips a bit wherever the journal holds these words, as a failing disk might. No node may be running.
fn corrupt_journal(home: &Home, words: &str) {
    let path = home.path.join("journal.db");
    rusqlite::Connection::open(&path).unwrap().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    let mut bytes = fs::read(&path).unwrap();
    while let Some(at) = bytes.windows(words.len()).position(|window| window == words.as_bytes()) {
        bytes[at] ^= 1;
    }
    write(path, bytes);
}

#[test]
fn a_damaged_record_fails_its_agent_alone_and_doctor_saves_what_it_can() {
    let stage = Stage::new();
    stage.ask("sound");
    stage.model.script("hurt", [say("early work"), say("doomed reply"), say("later work")]);
    stage.ask("hurt");
    stage.ok(&["-p", "-c", "second"]);
    stage.ok(&["-p", "-c", "third"]);
    stage.end_node(Signal::TERM);
    corrupt_journal(&stage, "doomed reply");

    stage.run(&["send", "hurt", "hello?"]).fails(1).has("damaged").has("troupe doctor --fix");
    assert_eq!(stage.agent("hurt")["status"], "failed");
    assert_eq!(stage.ok(&["-p", "unharmed", "--resume", "sound"]), "unharmed");
    stage.ok(&["shutdown"]);
    let examined = stage.run(&["doctor"]);
    examined.stdout.has("hurt");
    examined.fails(1);

    stage.ok(&["doctor", "--fix"]);

    stage.ok(&["doctor"]);
    assert!(
        files_under(&stage.path).iter().any(|file| read(file).contains("eoomed reply")),
        "the original is kept"
    );
    stage.model.script("hurt", []);
    stage.ok(&["-p", "mended", "--resume", "hurt"]).has("mended");
    stage.ok(&["log", "hurt"]).has("early work");
    stage.ok(&["log", "sound"]).has("unharmed");
}

#[test]
fn a_ruined_journal_never_loads_as_an_empty_one() {
    let stage = Stage::new();
    stage.ask("precious");
    stage.ok(&["shutdown"]);
    let journal = stage.path.join("journal.db");
    let _ = fs::remove_file(stage.path.join("journal.db-wal"));

    for ruin in ["not a database ".repeat(1000), String::new()] {
        write(&journal, &ruin);
        stage.run(&["list"]).fails(1).has("damaged").has("troupe doctor --fix");
        assert_eq!(read(&journal), ruin);
    }
}

#[test]
fn a_damaged_snapshot_is_set_aside_for_the_one_before_and_the_model_is_told() {
    let stage = Stage::new();
    let check = cell("print(older, 'newer' in dir())");
    stage.model.script("saver", [cell("older = 'safe'"), cell("newer = 'at risk'"), say("saved"), check]);
    stage.ask("saver");
    stage.ok(&["stop", "saver"]);
    let newest = stage.snapshots("saver").pop().unwrap();
    let bytes = fs::read(&newest).unwrap();
    write(&newest, &bytes[..bytes.len() / 2]);

    assert_eq!(stage.ok(&["-p", "-c", "what is left?"]), "safe False");

    stage.model.last("saver").heard().has("damaged").has("newer = 'at risk'");
    assert!(newest.with_extension("damaged").exists());
}

#[test]
fn a_parent_is_told_when_its_childs_records_are_damaged() {
    let stage = Stage::new();
    stage.model.script("lead", [cell("await rlm('hurt', name='hurt')"), say("waiting")]);
    stage.model.script("hurt", [cell("print('doomed', 'output')"), held("never", say("too late"))]);
    stage.spawn("lead");
    stage.gates.reached("never");
    stage.until_listed("lead", "status", "idle");
    stage.end_node(Signal::TERM);

    corrupt_journal(&stage, "doomed output");

    stage.wait("lead").has("It failed").has("damaged");
    stage.ok(&["delete", "hurt"]);
    assert_eq!(stage.names(), ["lead"]);
}
