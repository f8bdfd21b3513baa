//! The shell scripts in `examples/`, with the scripted model as the user's provider.

use std::{env, fs, path::Path};

use crate::support::*;

/// Returns what it printed, once it has cleaned up after itself.
#[track_caller]
fn run_example(stage: &Stage, script: &str, arguments: &[&str]) -> String {
    let path = env::var_os("PATH").unwrap();
    let path = Path::new(BINARY).parent().map(Path::to_owned).into_iter().chain(env::split_paths(&path));
    let mut command = stage.program(Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples").join(script));
    command.env("PATH", env::join_paths(path).unwrap());
    command.env("OPENAI_BASE_URL", stage.model.url()).env("OPENAI_MODEL", "main");

    let printed = Process::run(command.args(arguments)).ok();
    let left: Vec<_> = fs::read_dir(stage.root.join("tmp")).unwrap().collect();
    assert!(left.is_empty(), "{left:?}");
    printed
}

#[test]
fn several_hosts_runs_one_family_on_three_nodes() {
    let stage = Stage::new();
    write(stage.work.join("notes.txt"), "copied along");
    let spawn = "
        for node in ['east', 'west']:
            await rlm('read', name=f'reader-{node}', node=node)
        print(await rlm.collect())";
    stage.model.script("survey", [cell(spawn)]);
    stage.model.script("read", [cell("print(open('notes.txt').read())")]);

    run_example(&stage, "several-hosts.sh", &["survey"])
        .has_in_order(&["east", "laptop (this node)", "west", "['copied along', 'copied along']", "lead"])
        .has("reader-east")
        .has("reader-west");
}

#[test]
fn broadcast_reaches_every_child_from_the_parent_and_from_the_user() {
    let stage = Stage::new();

    let printed = run_example(&stage, "broadcast.sh", &[]);

    printed.has("3 receipts").has_times("Write it again in five words.", 3);
    for poet in ["rain", "salt", "iron"] {
        printed.has(&format!("{poet}: Now put your last answer into French."));
        let heard = stage.model.last(&format!("Write one line of verse on {poet}.")).heard();
        heard.has_once("five words").has_once("French");
    }
}

#[test]
fn flaky_tools_retries_one_tool_and_degrades_the_dead_ones() {
    run_example(&Stage::new(), "flaky-tools.sh", &[])
        .has_in_order(&[
            "\n{'status': 'shipped'}\n",
            "'source': 'cache', 'tool': 'order_query', 'value': {'status': 'shipped'}",
            "I heard: [notice from Troupe]",
            "Paid by bank transfer.",
        ])
        .has_times(r#""event":"retry""#, 4)
        .has_times(r#""event":"degrade""#, 2);
}

#[test]
fn overnight_mends_what_its_gate_finds_and_completes_its_goal() {
    run_example(&Stage::new(), "overnight.sh", &[]).has_in_order(&[
        "AssertionError: wrong for an even length",
        "median() is written",
        "Goal (complete)",
        "They last passed",
        "2000000 tokens",
    ]);
}
