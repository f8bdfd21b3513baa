//! What an agent's session folder holds, and what the clean-up may take from it.

use std::fs;

use crate::support::*;

#[test]
fn session_folders_go_where_the_configuration_says() {
    let stage = Stage::new();
    stage.configure("[runtime]\nsession_dir = '~/my sessions'");
    stage.model.script(
        "lead",
        [cell("child = await rlm('kid', name='kid'); await child.result(); print(child.session_dir)")],
    );

    let told = stage.ask("lead");

    assert_eq!(stage.session_dir("kid").to_str().unwrap(), told);
    for name in ["lead", "kid"] {
        assert!(stage.session_dir(name).starts_with(stage.root.join("user/my sessions")));
        read(stage.session_dir(name).join("transcript.jsonl")).has(name);
    }
    assert!(files_under(&stage.work).is_empty());
}

#[test]
fn the_transcript_file_follows_the_journal_and_mends_itself() {
    let stage = Stage::new();
    stage.ask("diarist");
    let file = stage.session_dir("diarist").join("transcript.jsonl");
    let log = || json_lines(&stage.ok(&["log", "diarist", "--json"]));
    assert_eq!(json_lines(&read(&file)), log());

    stage.ok(&["shutdown"]);
    write(&file, &read(&file)[..50]);
    stage.ok(&["-p", "-c", "after a torn write"]);
    assert_eq!(json_lines(&read(&file)), log());

    fs::remove_file(&file).unwrap();
    stage.ok(&["-p", "-c", "after a removal"]);
    assert_eq!(json_lines(&read(&file)), log());
}

#[test]
fn save_history_decides_whether_cells_are_written_down() {
    let stage = Stage::new();

    for saved in [true, false] {
        let name = format!("history-{saved}");
        stage.configure(&format!("[repl]\nsave_history = {saved}"));
        stage.model.script(&name, [cell("memorable = 1")]);
        stage.ask(&name);

        assert_eq!(read(stage.session_dir(&name).join("history.py")).contains("memorable = 1"), saved);
    }
}

#[test]
fn retention_takes_a_finished_familys_artifacts_and_spares_a_working_ones() {
    let stage = Stage::new();
    let loud = || cell("kept = 'still here'; print('x' * 100_000)");
    stage.model.script("working", [loud(), gated("g")]);
    stage.model.script("finished", [loud(), say("done")]);
    stage.spawn("working");
    stage.gates.reached("g");
    stage.ask("finished");
    stage.ok(&["stop", "finished"]);
    let [working, finished] = ["working", "finished"].map(|name| stage.session_dir(name));
    assert!(finished.join("output/cell-1.txt").exists());

    stage.settings(json!({ "session": { "artifact_retention_days": 0.000_001 } }));
    stage.ok(&["list"]);

    until("the old output is gone", || !finished.join("output").exists());
    assert!(working.join("output/cell-1.txt").exists());
    assert!(finished.join("transcript.jsonl").exists());
    assert_eq!(stage.exec("finished", "print(kept)"), "still here");
}

#[test]
fn the_snapshot_ttl_never_takes_the_newest() {
    let stage = Stage::new();
    stage.model.script("hoarder", [cell("version = 1"), cell("version = 2")]);
    stage.ask("hoarder");
    stage.ok(&["stop", "hoarder"]);
    let saved = stage.snapshots("hoarder");
    assert_eq!(saved.len(), 2);

    stage.configure("[harness]\nsnapshot_ttl_seconds = 0.001");

    until("only the newest is left", || stage.snapshots("hoarder") == saved[1..]);
    assert_eq!(stage.exec("hoarder", "version"), "2");
}
