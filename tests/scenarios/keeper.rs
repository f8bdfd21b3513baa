//! Kernels outlive their node, and end with their keeper.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::support::*;

fn gate(name: &str) -> String {
    format!("import gate; await gate.wait({name:?})")
}

#[test]
fn a_cell_goes_on_with_its_output_and_its_live_objects_through_a_restart_and_a_kill() {
    let stage = Stage::new();
    let serve = stage.serve(&[]);
    let code = format!(
        "live = iter(open('/dev/zero').read, 'never'); print('one'); {}; print('two'); {}; print('three')",
        gate("a"),
        gate("b")
    );
    stage.model.script("lead", [cell(&code), cell("type(live).__name__"), say("done")]);
    stage.spawn("lead");
    stage.gates.reached("a");
    stage.ok(&["restart"]);
    let node = stage.node_pid();
    assert_eq!(parent_of(node), serve.pid());
    signal(node, Signal::STOP);
    stage.gates.open("a");
    stage.gates.reached("b");
    signal(node, Signal::KILL);
    stage.gates.open("b");
    assert_eq!(stage.wait("lead"), "done");
    stage.model.last("lead").results().has("one\ntwo\nthree\n").has("callable_iterator");
    stage.model.last("lead").heard().lacks("replaced");
    assert_eq!((stage.gates.arrivals("a"), parent_of(stage.node_pid())), (1, serve.pid()));
}

#[test]
fn calls_wait_for_the_next_node_and_act_once() {
    let stage = Stage::new();
    let code = "
import asyncio, os
sink = await rlm('sink', name='sink')
rounds = 0
while not os.path.exists('enough'):
    sends = [agent_message.send(f'<{rounds}.{n}>', receiver_role='child', receiver_name='sink') for n in range(5)]
    beat, child, *_ = await asyncio.gather(rlm_heartbeat.create('x', interval='1h'), rlm('idle', context=[rounds]), *sends)
    await rlm_heartbeat.delete(beat['heartbeat']['id'])
    assert rlm.harness.delete_memory(rlm.harness.create_memory(f'lesson {rounds}', 'text').id)
    assert [each.id for each in await rlm.list_subagents()][1:] == [child.rlm_child_id]
    await rlm.delete_subagent(child)
    assert not [each for each in (await rlm_heartbeat.list())['heartbeats'] if each['status'] == 'active']
    rounds += 1
    open('rounds', 'a').write('.')
print('no call failed')";
    stage.model.script("lead", [cell(code), say("done")]);
    stage.spawn("lead");
    let rounds = || read(stage.work.join("rounds")).len();
    for turn in 0..12 {
        let before = rounds();
        until("it goes on", || rounds() > before || stage.model.requests("lead").len() > 1);
        if turn % 4 == 3 { drop(stage.ok(&["restart"])) } else { stage.end_node(Signal::KILL) }
    }
    write(stage.work.join("enough"), "");
    stage.wait("lead");
    stage.model.last("lead").results().has("no call failed");
    let heard = stage.model.last("sink").heard();
    for mark in (0..rounds()).flat_map(|round| (0..5).map(move |n| format!("<{round}.{n}>"))) {
        assert_eq!(heard.matches(&mark).count(), 1, "{mark}");
    }
}

#[test]
fn a_call_that_acted_before_the_kill_gets_its_first_answer() {
    let stage = Stage::new();
    let _near = stage.listen();
    let (_far, far) = stage.join("far");
    let send = "receipt = await agent_message.send('only-once', receiver_role='child', receiver_name='kid'); print('sent')";
    stage.model.script(
        "lead",
        [
            cell(&format!(
                "await (await rlm('kid', name='kid', node='far', workspace='empty')).result(); {}\n{send}",
                gate("a")
            )),
            say("done"),
        ],
    );
    stage.spawn("lead");
    stage.gates.reached("a");
    // The send is committed, and then waits for the frozen node's receipt.
    signal(far.node_pid(), Signal::STOP);
    stage.gates.open("a");
    until("the send is recorded", || {
        String::from_utf8_lossy(&fs::read(stage.path.join("journal.db-wal")).unwrap())
            .contains(r#""text":"only-once""#)
    });
    stage.end_node(Signal::KILL);
    signal(far.node_pid(), Signal::CONT);
    stage.wait("lead");
    stage.model.last("lead").results().has("sent");
    assert_eq!(stage.model.last("kid").heard().matches("only-once").count(), 1);
}

#[test]
fn a_kernel_keeps_the_secrets_that_its_node_has_lost_and_they_stay_blanked() {
    let stage = Stage::new();
    let _serve = stage.serve(&[]);
    stage.model.script("lead", [cell("import os"), say("ready")]);
    stage.run_with(&[("SHOP_TOKEN", "tok-0123456789abcdef")], &["-p", "--name", "lead", "lead"]).ok();
    stage.end_node(Signal::KILL);
    assert_eq!(
        stage.exec("lead", "print(len(os.environ['SHOP_TOKEN']), os.environ['SHOP_TOKEN'])"),
        "20 [key]"
    );
}

#[test]
fn whatever_signal_ends_the_keeper_ends_the_rest_and_frees_the_home() {
    let stage = Stage::new();
    stage.model.script("lead", [say("ready")]);
    let mut serve = stage.serve(&[]);
    stage.ask("lead");
    for with in [Signal::KILL, Signal::HUP, Signal::TERM, Signal::INT] {
        let job = stage
            .exec("lead", "bash('sleep 600', service=True).pid")
            .lines()
            .last()
            .unwrap()
            .parse()
            .unwrap();
        let others = [stage.node_pid(), stage.kernel_pid("lead"), job];
        stage.run(&["serve"]).fails(1).has("already running");
        signal(serve.pid(), with);
        let _ = serve.end();
        serve = stage.serve(&[]);
        others.into_iter().for_each(until_dead);
        stage.wait("lead");
    }
}

#[test]
fn a_release_that_cannot_speak_to_a_kernel_lets_its_cell_finish_and_restores_its_variables() {
    let stage = Stage::new();
    let installed = stage.root.join("troupe");
    fs::copy(BINARY, &installed).unwrap();
    let mut command = stage.program(&installed);
    // Another test's fork may hold the new file open for a moment.
    until("the copy runs", || command.arg("--version").output().is_ok());
    let serve = stage.until_serving(Process::start(stage.program(&installed).arg("serve")));
    let code = format!(
        "import os; kept = os.getpid(); {}\ntry: await rlm.list_subagents()\nexcept RuntimeError as error: print(error)",
        gate("a")
    );
    stage.model.script("lead", [cell(&code), cell("print('replaced:', kept != os.getpid())"), say("done")]);
    stage.spawn("lead");
    stage.gates.reached("a");

    // The upgrade: a binary whose node takes this keeper for one of another version.
    fs::remove_file(&installed).unwrap();
    write(
        &installed,
        format!("#!/bin/sh\n[ $1 = __node ] && set -- __node --keeper-version 0\nexec {BINARY} \"$@\"\n"),
    );
    fs::set_permissions(&installed, fs::Permissions::from_mode(0o755)).unwrap();
    let restart = stage.start(&["restart"]);
    until("the keeper retires", || serve.stderr().contains("cannot speak to these kernels"));
    stage.gates.open("a");
    restart.end().ok();
    assert_eq!(stage.wait("lead"), "done");
    stage.model.last("lead").results().has("being upgraded").has("replaced: True");
    assert_eq!((stage.gates.arrivals("a"), parent_of(stage.node_pid())), (1, serve.pid()));
}
