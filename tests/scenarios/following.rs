//! What a screen asks of a node: a transcript's end, the text in flight, the inbox and the cluster.

use crate::support::*;

fn ask(home: &Home, request: Value) -> Socket {
    let mut socket = Socket::greet(home, 1);
    socket.write(&request);
    socket
}

/// The replies up to the first that is wanted, which is the last of them.
fn read_until(socket: &mut Socket, is_wanted: impl Fn(&Value) -> bool) -> Vec<Value> {
    let mut replies = vec![socket.read()];
    while let Some(reply) = replies.last().filter(|reply| !is_wanted(reply)) {
        assert_ne!(reply["type"], "refused", "{reply}");
        replies.push(socket.read());
    }
    replies
}

fn next(socket: &mut Socket, kind: &str) -> Value {
    read_until(socket, |reply| reply["type"] == kind).pop().unwrap()
}

/// The entries up to the next `kind` of reply, and that reply.
fn entries_until(socket: &mut Socket, kind: &str) -> (Vec<Value>, Value) {
    let mut replies = read_until(socket, |reply| reply["type"] == kind);
    let end = replies.pop().unwrap();
    (replies.iter().filter_map(|reply| reply.get("entry").cloned()).collect(), end)
}

fn tail(home: &Home, agent: &str) -> Socket {
    ask(home, json!({ "type": "tail", "agent": agent, "last": 50 }))
}

#[test]
fn a_tail_and_the_pages_before_it_make_up_the_log_on_any_node() {
    let stage = Stage::new();
    let _near = stage.listen();
    let (far, _node) = stage.join("far");
    let bulky = cell(&format!("# {}\nprint(1)", "x".repeat(400_000)));
    stage.configure("context_window = 10000000");
    stage.model.script("long", [cell("1"), bulky.clone(), bulky.clone(), bulky.clone(), bulky, say("done")]);
    stage.ask("long");
    far.until_listed("long", "settled", true);
    let (whole, _) = entries_until(
        &mut ask(&far, json!({ "type": "log", "agent": "long", "after": 0, "follow": false })),
        "done",
    );

    let (mut entries, mut end) = entries_until(&mut tail(&far, "long"), "caught_up");
    assert!(end["earlier"] == true && entries.len() < whole.len(), "a tail is limited in bytes");
    while end["earlier"] == true {
        end =
            ask(&far, json!({ "type": "earlier", "agent": "long", "before": entries[0]["seq"], "last": 2 }))
                .read();
        let page = end["entries"].as_array().unwrap();
        assert!((1..=2).contains(&page.len()));
        entries.splice(..0, page.clone());
    }
    assert!(entries == whole);

    let mut resumed = ask(&far, json!({ "type": "tail", "agent": "long", "after": whole[2]["seq"] }));
    assert!(entries_until(&mut resumed, "caught_up").0 == whole[3..]);
    stage.ok(&["delete", "long"]);
    next(&mut resumed, "done");
}

#[test]
fn a_late_client_gets_what_has_streamed_so_far_and_nothing_that_is_over() {
    let stage = Stage::new();
    stage.model.script("late", [cell("print('so far', end='!\\n'); await gate('cell')"), Step::Stall]);
    stage.spawn("late");
    let mut first = tail(&stage, "late");
    let mut printed = String::new();
    while !printed.ends_with('\n') {
        printed += &text(&next(&mut first, "delta")["delta"]["text"]);
    }
    assert_eq!(
        next(&mut tail(&stage, "late"), "delta")["delta"],
        json!({ "kind": "output", "text": "so far!\n" })
    );

    stage.gates.open("cell");
    let half = json!({ "kind": "text", "text": "half" });
    assert_eq!(next(&mut first, "delta")["delta"], half);
    assert_eq!(next(&mut tail(&stage, "late"), "delta")["delta"], half);

    // The new worker asks again, which voids the first half.
    stage.ok(&["actors", "kill", "late"]);
    next(&mut first, "caught_up");
    assert_eq!(next(&mut first, "delta")["delta"], half);
    assert_eq!(next(&mut tail(&stage, "late"), "delta")["delta"], half);
}

#[test]
fn a_waiting_message_is_shown_and_withdrawn_once_from_another_node() {
    let stage = Stage::new();
    let _near = stage.listen();
    let (far, _node) = stage.join("far");
    stage.model.script("busy", [gated("work")]);
    stage.spawn("busy");
    stage.gates.reached("work");
    far.until_listed("busy", "status", "running");
    let mut screen = tail(&far, "busy");
    let mut until_waiting = |heads: &[&str]| {
        let is_it = |messages: &Vec<Value>| messages.iter().map(|message| &message["head"]).eq(heads);
        read_until(&mut screen, |reply| reply["messages"].as_array().is_some_and(is_it)).pop().unwrap()
    };
    far.send("busy", "regretted");
    far.send("busy", "meant");
    let waiting = until_waiting(&["regretted", "meant"]);
    let withdraw = |command: u64, index: usize| {
        let message = &waiting["messages"][index]["id"];
        ask(&far, json!({ "type": "withdraw", "command": format!("{command:016x}"), "message": message }))
            .read()
    };

    assert_eq!(withdraw(1, 0), json!({ "type": "withdrawn", "text": "regretted" }));
    until_waiting(&["meant"]);
    assert_eq!(withdraw(1, 0)["text"], "regretted");
    withdraw(2, 0).to_string().has("withdrawn already");

    stage.gates.open("work");
    until_waiting(&[]);
    withdraw(3, 1).to_string().has("already heard");
    stage.wait("busy");
    stage.model.last("busy").heard().has_once("meant").lacks("regretted");
}

#[test]
fn a_watcher_of_the_cluster_gets_only_what_changes() {
    let stage = Stage::new();
    let _near = stage.listen();
    let (far, node) = stage.join("far");
    stage.ask("here");
    far.ask("there");
    stage.until_listed("there", "settled", true);
    let mut watch = ask(&stage, json!({ "type": "watch_cluster" }));
    let first = watch.read()["change"].take();
    assert_eq!((&first["first"], &first["agents"][1]["node"]), (&json!(true), &json!("far")));

    stage.ok(&["delete", "here"]);
    let changes = read_until(&mut watch, |reply| reply["change"]["deleted"][0] == first["agents"][0]["id"]);
    assert!(changes.iter().all(|reply| reply["change"]["first"] == false));

    signal(node.pid(), Signal::TERM);
    read_until(&mut watch, |reply| {
        reply["change"]["agents"][0]["status"] == "unreachable"
            && reply["change"]["nodes"][0]["status"] == "down"
    });

    stage.ask("new");
    let changes = read_until(&mut watch, |reply| reply["change"]["agents"].to_string().contains("\"new\""));
    changes.last().unwrap()["change"]["agents"].to_string().lacks("there");
}
