//! A cluster on loopback: joining it, working across it, and losing a node for a while.

use std::net::UdpSocket;

use crate::support::*;

const SPAWN_FAR: &str = "child = await rlm('remote', name='remote', node='far', workspace='empty')";

#[test]
fn an_invite_admits_one_node_and_the_home_remembers_the_cluster() {
    let stage = Stage::new();
    let _near = stage.listen();
    let invite = stage.ok(&["node", "invite"]);
    let (far, late) = (stage.home("far"), stage.home("late"));

    let node = far.serve(&["--name", "far", "--label", "gpu=yes", "--join", &invite]);
    late.run(&["serve", "--name", "late", "--join", &invite])
        .fails(2)
        .has("has been used")
        .has("troupe node invite");
    stage.until_node("far", "up");
    signal(node.pid(), Signal::TERM);
    node.end().ok();
    stage.until_node("far", "down");
    let _node = far.serve(&[]);

    stage.until_node("far", "up");
    let nodes = stage.run(&["node", "list", "--json"]).json();
    assert_eq!((&nodes[0]["labels"], &nodes[2]), (&json!({ "gpu": "yes" }), &Value::Null));
}

#[test]
fn a_bad_invite_or_a_taken_name_is_refused_and_the_invite_stays_good() {
    let stage = Stage::new();
    let near = stage.listen();
    let (far, invite) = (stage.home("far"), stage.ok(&["node", "invite"]));
    let mut mistyped = invite.clone();
    mistyped.replace_range(40..41, if &invite[40..41] == "a" { "b" } else { "a" });

    far.run(&["serve", "--join", "gibberish"]).fails(2).has("not an invite");
    far.run(&["serve", "--join", &invite[..30]]).fails(2).has("cut short");
    far.run(&["serve", "--join", &mistyped]).fails(2).has("mistyped");
    far.run(&["serve", "--name", "near", "--join", &invite]).fails(2).has("already has a node named");

    let _node = far.serve(&["--name", "far", "--join", &invite]);
    stage.until_node("far", "up");
    assert_eq!(stage.node_pid(), near.node_pid());
}

#[test]
fn a_node_that_does_not_listen_invites_no_one() {
    Stage::new().run(&["node", "invite"]).fails(2).has("--listen");
}

#[test]
fn junk_on_the_peer_port_harms_nothing() {
    let stage = Stage::new();
    let near = stage.listen();
    let address = text(&stage.run(&["status", "--json"]).json()["listen"]);

    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    for byte in [0x00, 0x40, 0xc0, 0xff] {
        socket.send_to(&[byte; 1300], &address).unwrap();
    }

    let _far = stage.join("far");
    assert_eq!(stage.node_pid(), near.node_pid());
}

#[test]
fn a_child_on_another_node_gets_its_context_and_mails_back() {
    let stage = Stage::new();
    let _near = stage.listen();
    let (far, _node) = stage.join("far");
    let report = "import os; await agent_message.send(f'in {os.getcwd()}', receiver_role='parent')";
    stage.model.script("remote", [cell(report), cell("context['double'](len(context['blob']))")]);
    let spawn = "
        context = {'blob': bytes(3_000_000), 'double': lambda n: 2 * n}
        child = await rlm('remote', name='remote', node='far', workspace='empty', context=context)
        print(child.node, await child.result())";
    stage.model.script("lead", [cell(spawn)]);

    stage.ask("lead").has_in_order(&["far 6000000", &format!("in {}", far.path.display())]);

    let last = "(await agent_observe.recent_messages('remote', limit=1))[0].text";
    assert_eq!(stage.exec("lead", last), "'6000000'");
    assert_eq!(stage.exec("lead", "open((await rlm.list_subagents())[0].result_path).read()"), "'6000000'");
    stage.raised("lead", "await rlm('x', node='far', workspace='shared')").has("cannot share your folder");
}

#[test]
fn every_command_works_from_the_other_node() {
    let stage = Stage::new();
    let _near = stage.listen();
    let (far, _node) = stage.join("far");
    stage.model.script("lead", [cell("kept = 'on near'"), say("ready")]);
    stage.ask("lead");
    far.until_listed("lead", "node", "near");

    assert_eq!(far.exec("lead@near", "print(kept)"), "on near");
    far.send("lead", "from afar");
    assert_eq!(far.wait("lead"), "from afar");
    assert_eq!(far.ok(&["log", "lead", "--json"]), stage.ok(&["log", "lead", "--json"]));
    far.ok(&["actors", "kill", "lead"]);
    far.ok(&["rename", "lead", "chief"]);
    far.ok(&["stop", "chief"]);
    assert_eq!(stage.agent("chief")["status"], "stopped");
    far.ok(&["delete", "chief"]);
    assert!(stage.agents().is_empty());
}

#[test]
fn mail_waits_for_a_killed_node_and_arrives_once_and_in_order() {
    let stage = Stage::new();
    let near = stage.listen();
    let (far, node) = stage.join("far");
    stage.model.script("remote", [gated("g")]);
    stage.ask("lead");
    stage.exec("lead", SPAWN_FAR);
    stage.gates.reached("g");
    let send = |text: &str| {
        stage.exec(
            "lead",
            &format!("(await agent_message.send('{text}', receiver_role='child')).deliveryStatus"),
        )
    };

    assert_eq!(send("<before>"), "'queued'");
    node.kill();
    assert_eq!(send("<unnoticed>"), "'queued'");
    stage.until_node("far", "down");
    assert_eq!(stage.agent("remote")["status"], "unreachable");
    stage.run(&["exec", "remote", "1"]).fails(1).has("far, which is down");
    assert_eq!(send("<down>"), "'queued'");
    near.kill();
    let _nodes = (stage.serve(&[]), far.serve(&[]));
    stage.wait("lead");

    let heard = stage.model.last("remote").heard();
    heard.has_in_order(&["<before>", "<unnoticed>", "<down>"]).has_times("[mail from parent lead]", 3);
    assert_eq!(stage.gates.arrivals("g"), 1);
}

#[test]
fn a_child_works_on_while_its_parents_node_is_down() {
    let stage = Stage::new();
    let near = stage.listen();
    let (far, _node) = stage.join("far");
    stage.model.script("lead", [cell(SPAWN_FAR), say("waiting")]);
    stage.model.script("remote", [held("g", say("done alone"))]);
    let run = stage.start(&["-p", "--name", "lead", "lead"]);
    stage.gates.reached("g");
    stage.until_listed("lead", "status", "idle");

    near.kill();
    stage.gates.open("g");
    far.until_listed("remote", "settled", true);
    let _near = stage.serve(&[]);

    run.end().ok().has("done alone");
    stage.model.last("lead").heard().has_once("[notice from child remote]");
}

#[test]
fn a_stop_reaches_a_node_that_was_down() {
    let stage = Stage::new();
    let _near = stage.listen();
    let (far, node) = stage.join("far");
    stage.model.script("remote", [held("never", say("too late"))]);
    stage.ask("lead");
    stage.exec("lead", SPAWN_FAR);
    stage.gates.reached("never");
    signal(node.pid(), Signal::TERM);
    node.end().ok();
    stage.until_node("far", "down");

    assert_eq!(stage.run(&["stop", "lead", "--json"]).json()["pending"], json!(["remote"]));
    let _node = far.serve(&[]);

    far.until_listed("remote", "status", "stopped");
    stage.until_listed("remote", "status", "stopped");
}

#[test]
fn a_child_that_is_spawned_on_a_node_that_is_down_starts_when_it_returns() {
    let stage = Stage::new();
    let _near = stage.listen();
    let (far, node) = stage.join("far");
    stage.model.script("remote", [cell("print(context)")]);
    stage.ask("lead");
    node.kill();

    stage.exec("lead", "await rlm('remote', node='far', workspace='empty', context='kept for later')");
    stage.ok(&["restart"]);
    let _node = far.serve(&[]);

    stage.wait("lead").has("kept for later");
}

#[test]
fn a_third_node_meets_the_second_and_siblings_mail_between_them() {
    let stage = Stage::new();
    let _near = stage.listen();
    let (east, _east) = stage.join("east");
    let (west, _west) = stage.join("west");
    let spawn = "for node in ('east', 'west'): await rlm(node, name=node, node=node, workspace='empty')";
    stage.model.script("lead", [cell(spawn)]);
    stage.ask("lead");
    east.until_listed("west", "status", "idle");

    west.exec("east", "await agent_message.send('all', 'good morning')");
    stage.wait("lead");

    stage.model.last("west").heard().has_once("[mail from sibling east]\ngood morning");
    stage.model.last("lead").heard().has_once("[mail from child east]\ngood morning");
}

#[test]
fn keys_and_secrets_never_travel_to_another_node() {
    let stage = Stage::new();
    let _near = stage.listen();
    let (far, _node) = stage.join("far");
    stage.configure("api_key_env = 'NEAR_KEY'");
    far.configure("api_key_env = 'FAR_KEY'");
    far.ok(&["list"]);
    stage.model.script("lead", [cell(&format!("{SPAWN_FAR}; print(await child.result())"))]);
    stage.model.script("remote", [cell("import os; print(os.environ.get('DEPLOY_TOKEN'))")]);
    let secrets = [("NEAR_KEY", "the key of near"), ("DEPLOY_TOKEN", "a token of near")];
    stage.run_with(&secrets, &["spawn", "--name", "lead", "lead"]).ok();

    assert_eq!(stage.wait("lead"), "None");
    assert_eq!(stage.model.last("remote").authorization.unwrap(), "Bearer the key of near");
    assert!(files_under(&far.path).iter().all(|file| !read(file).contains("of near")));

    // With a key of its own, the other node stops relaying.
    far.run_with(&[("FAR_KEY", "the key of far")], &["send", "remote", "again"]).ok();
    far.wait("remote");
    assert_eq!(stage.model.last("remote").authorization.unwrap(), "Bearer the key of far");
}

#[test]
fn an_advertised_address_is_remembered_until_the_node_listens_elsewhere() {
    let stage = Stage::new();
    let address = |options: &[&str]| {
        let _node = stage.serve(options);
        text(&stage.run(&["node", "list", "--json"]).json()[0]["address"])
    };
    stage.run(&["serve", "--advertise", "localhost:7400"]).fails(2).has("--listen");
    stage.run(&["serve", "--listen", "127.0.0.1:0", "--advertise", "localhost"]).fails(2).has("HOST:PORT");

    assert_eq!(address(&["--listen", "127.0.0.1:0", "--advertise", "localhost:7400"]), "localhost:7400");
    assert_eq!(address(&[]), "localhost:7400");
    address(&["--listen", "127.0.0.1:0"]).has("127.0.0.1:");
}
