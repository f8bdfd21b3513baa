//! Mail on one node: modes, receipts, the roster, broadcasts and limits.

use crate::support::*;

/// An idle root, `lead`, and its child `worker`, which waits for its first reply at the gate `busy`.
fn stage_with_busy_worker() -> Stage {
    let stage = Stage::new();
    stage.model.script("worker", [held("busy", say("done"))]);
    stage.ask("lead");
    stage.exec("lead", "await rlm('worker', name='worker')");
    stage.gates.reached("busy");
    stage
}

const SEND: &str =
    "receipt = await agent_message.send('psst', receiver_role='child'); print(receipt.deliveryStatus)";
const STATUS: &str = "print((await agent_message.status(receipt['id']))['deliveryStatus'])";

#[test]
fn every_mode_starts_a_turn_in_an_idle_agent() {
    let stage = Stage::new();
    stage.ask("idle");

    for mode in ["auto", "steer", "follow_up"] {
        let receipt = stage.run(&["send", "idle", mode, "--mode", mode, "--json"]).json();
        assert_eq!(receipt["deliveryStatus"], "delivered");
        assert_eq!(stage.wait("idle"), mode);
    }
}

#[test]
fn a_busy_agent_hears_a_steer_after_its_cell_and_a_follow_up_after_its_answer() {
    let stage = Stage::new();
    stage.model.script("busy", [cell("await gate('g'); print('cell over')"), cell("1"), say("first answer")]);
    stage.spawn("busy");
    stage.gates.reached("g");

    for (message, mode) in
        [("later", "follow_up"), ("now", "steer"), ("also now", "auto"), ("last", "follow_up")]
    {
        assert_eq!(
            stage.run(&["send", "busy", message, "--mode", mode, "--json"]).json()["deliveryStatus"],
            "queued"
        );
    }
    stage.gates.open("g");

    assert_eq!(stage.wait("busy"), "later\nlast");
    let requests = stage.model.requests("busy");
    requests[1].news().has_in_order(&["cell over", "now", "also now"]);
    requests[2].heard().lacks("later");
    assert_eq!(requests.len(), 4);
}

#[test]
fn mail_that_lands_as_a_turn_ends_is_never_stranded() {
    let stage = Stage::new();
    stage.model.script("racer", [held("g", say("too early to know"))]);
    stage.spawn("racer");
    stage.gates.reached("g");
    stage.send("racer", "after the last look");
    stage.gates.open("g");
    assert_eq!(stage.wait("racer"), "after the last look");

    stage.ask("pitcher");
    stage.exec("pitcher", "for n in range(100): await agent_message.send(f'<{n}>', receiver_role='sibling', receiver_name='racer')");
    stage.wait("racer");

    let heard = stage.model.last("racer").heard();
    let balls: Vec<&str> = heard.lines().filter(|line| line.starts_with('<')).collect();
    assert_eq!(balls, (0..100).map(|n| format!("<{n}>")).collect::<Vec<_>>());
}

#[test]
fn a_receipt_turns_from_queued_to_delivered() {
    let stage = stage_with_busy_worker();

    assert_eq!(stage.exec("lead", SEND), "queued");
    assert_eq!(stage.exec("lead", STATUS), "queued");
    stage.gates.open("busy");
    stage.wait("lead");

    assert_eq!(stage.exec("lead", STATUS), "delivered");
    stage.model.last("worker").heard().has_once("[mail from parent lead]\npsst");
    stage.raised("lead", "await agent_message.status('made-up')").has("you sent no message");
}

#[test]
fn the_sender_is_told_when_the_receiver_is_deleted_first() {
    let stage = stage_with_busy_worker();
    assert_eq!(stage.exec("lead", SEND), "queued");

    stage.ok(&["delete", "worker"]);
    stage.wait("lead");

    assert_eq!(stage.exec("lead", STATUS), "failed");
    stage.model.last("lead").heard().has_once("the receiver was deleted");
    stage.raised("lead", SEND).has("RuntimeError").has("deleted");
}

#[test]
fn mail_to_a_stopped_agent_is_refused_and_what_waited_is_kept() {
    let stage = stage_with_busy_worker();
    assert_eq!(stage.exec("lead", SEND), "queued");

    stage.ok(&["stop", "worker"]);
    stage.raised("lead", SEND).has("RuntimeError").has("worker is stopped");

    stage.gates.open("busy");
    stage.send("worker", "carry on");
    stage.wait("worker");
    stage.model.last("worker").heard().has_once("psst").has_in_order(&["psst", "carry on"]);
}

#[test]
fn a_message_and_an_inbox_have_limits() {
    let stage = stage_with_busy_worker();
    let send = |text: &str| format!("await agent_message.send({text}, receiver_role='child')");

    stage.raised("lead", &send("'x' * (256 * 1024 + 1)")).has("RuntimeError").has("256 KiB");
    Process::run_with_input(&mut stage.command(&["send", "worker", "-"]), &"x".repeat(256 * 1024 + 1))
        .fails(1)
        .has("256 KiB");
    stage.exec("lead", &send("'x' * 256 * 1024"));
    let fill = "import asyncio; await asyncio.gather(*(agent_message.send('filler', receiver_role='child') for _ in range(999)));";
    stage.exec("lead", fill);
    stage.raised("lead", &send("'one too many'")).has("RuntimeError").has("1000 waiting");

    stage.gates.open("busy");
    stage.wait("lead");
    stage.model.last("worker").heard().has_times("filler", 999).lacks("one too many");
}

#[test]
fn senders_that_race_fill_an_inbox_exactly_and_keep_their_order() {
    let stage = stage_with_busy_worker();
    let flood = "
        import asyncio
        await gate('flood')
        send = lambda n: agent_message.send(f'<{context} {n}>', receiver_role='sibling', receiver_name='worker')
        sent = await asyncio.gather(*map(send, range(600)), return_exceptions=True)
        print(sum(isinstance(receipt, dict) for receipt in sent))";
    stage.model.script("flood", [cell(flood)]);
    stage.exec("lead", "floods = [await rlm('flood', context=number) for number in range(4)]");
    stage.gates.reached_by("flood", 4);
    stage.gates.open("flood");

    assert_eq!(stage.exec("lead", "sum(map(int, await rlm.collect(floods)))"), "1000");
    stage.gates.open("busy");
    stage.wait("lead");
    let heard = stage.model.last("worker").heard();
    for sender in 0..4 {
        let prefix = format!("<{sender} ");
        let numbers = heard.lines().filter_map(|line| line.strip_prefix(&prefix)?.strip_suffix('>'));
        assert!(numbers.map(|number| number.parse::<u32>().unwrap()).is_sorted());
    }
}

#[test]
fn mail_reaches_the_roster_and_no_further() {
    let stage = stage_with_busy_worker();
    stage.ask("stranger");
    let send = |role: &str, name: &str| {
        format!("await agent_message.send('hi', receiver_role='{role}', receiver_name='{name}')")
    };

    let roster = "[(e.name, e.relationship) for e in (await agent_message.list_agents())['entries']]";
    assert_eq!(stage.exec("lead", roster), "[('stranger', 'sibling'), ('worker', 'child')]");
    stage.raised("stranger", &send("child", "worker")).has("you have no child");
    stage
        .raised("stranger", &send("sibling", &text(&stage.agent("worker")["id"])))
        .has("you have no sibling");
    stage.raised("worker", &send("sibling", "stranger")).has("you have no sibling");

    stage.exec("lead", &send("sibling", "stranger"));
    stage.wait("stranger");
    stage.model.last("stranger").heard().has_once("[mail from sibling lead]\nhi");
}

#[test]
fn a_broadcast_stays_in_the_family_and_one_failure_spoils_no_other() {
    let stage = stage_with_busy_worker();
    stage.ask("stranger");
    stage.exec("lead", "for name in ('idle', 'halted'): await (await rlm(name, name=name)).result()");
    stage.ok(&["stop", "halted"]);

    let broadcast = "sent = await agent_message.send('all', 'hear ye'); print(*sorted(f'{r.receiver}:{r.deliveryStatus}' for r in sent['receipts']))";
    assert_eq!(stage.exec("lead", broadcast), "halted:failed idle:delivered worker:queued");
    stage.gates.open("busy");
    stage.wait("lead");

    for (task, times) in [("idle", 1), ("worker", 1), ("halted", 0), ("stranger", 0)] {
        stage.model.last(task).heard().has_times("hear ye", times);
    }
}

#[test]
fn send_all_reaches_an_agent_and_all_its_descendants() {
    let stage = stage_with_busy_worker();
    stage.configure("[runtime]\nmax_rlm_depth = 2");
    stage.exec("worker", "await rlm('leaf', name='leaf')");

    let sent = stage.run(&["send", "lead", "wrap up", "--all", "--json"]).json();
    stage.gates.open("busy");
    stage.wait("lead");

    assert_eq!(sent["receipts"].as_array().unwrap().len(), 3);
    for task in ["lead", "worker", "leaf"] {
        stage.model.last(task).heard().has_once("[mail from user]\nwrap up");
    }
}

#[test]
fn agents_that_keep_each_other_going_are_held_until_the_user_writes() {
    let stage = Stage::new();
    stage.configure("[runtime]\nmax_message_hops = 6");
    let bounce = |role: &str| cell(&format!("await agent_message.send('again', receiver_role='{role}')"));
    // Mail may come in the middle of a turn, and is answered then too.
    let volley = move |role| {
        chosen(move |request| if request.news().contains(" from ") { bounce(role) } else { say("sent") })
    };
    let volleys = |role| (0..40).map(move |_| volley(role));
    stage.model.script("pong", volleys("parent"));
    stage.model.script("ping", [cell("await rlm('pong')")].into_iter().chain(volleys("child")));

    stage.run(&["-p", "--name", "ping", "ping"]).fails(3).has("max_message_hops");
    let before = stage.model.all_requests().len();
    stage.send("ping", "carry on");
    stage.run(&["wait", "ping"]).fails(3);
    assert!(before < 20 && stage.model.all_requests().len() > before + 6);
}
