//! Moving agents between nodes, draining a node, and removing one.

use crate::support::*;

fn holds_files_of(home: &Home, agent: &Value) -> bool {
    let folders = home.path.join("sessions").read_dir().into_iter().flatten().flatten();
    folders
        .map(|folder| folder.file_name())
        .any(|name| name.to_string_lossy().starts_with(&text(&agent["id"])))
}

#[test]
fn a_root_moves_there_and_back_with_its_variables_context_files_and_transcript() {
    let stage = Stage::new();
    let _near = stage.listen();
    let (far, _node) = stage.join("far");
    write(stage.work.join("input.txt"), "given");
    stage.model.script("rover", [cell("kept = [41]; open('notes', 'w').write('draft');"), say("stored")]);
    stage.ok(&["-p", "--name", "rover", "--context", "input.txt", "rover"]);
    let follower = stage.start(&["log", "rover", "--follow"]);

    stage.ok(&["move", "rover", "--to", "far"]).has("rover is on far");
    until("the old copy is gone", || !holds_files_of(&stage, &stage.agent("rover")));
    let look = "kept[0] += 1; open('notes', 'a').write('!'); print(kept, context, open('notes').read())";
    assert_eq!(stage.exec("rover", look), "[42] given draft!");
    assert_eq!(read(stage.work.join("notes")), "draft");

    far.ok(&["move", "rover", "--to", "near"]);
    assert_eq!(far.exec("rover", look), "[43] given draft!!");
    stage.ok(&["-p", "-c", "where now"]).has("moved you to node `far`").has("moved you to node `near`");
    stage.model.assert_only_appended("rover");
    until("the follower has come along", || follower.stdout().contains("where now"));
    assert_eq!(follower.stdout().matches("kept = [41]").count(), 1);
}

#[test]
fn a_busy_child_finishes_its_cell_and_takes_its_mail_along() {
    let stage = Stage::new();
    let _near = stage.listen();
    let (_far, _node) = stage.join("far");
    let locate =
        cell("open('made', 'w').write('far away'); (await agent_message.list_agents())['current']['node']");
    stage.model.script("worker", [gated("g"), locate]);
    stage.model.script("boss", [cell("child = await rlm('worker', name='worker')"), say("waiting")]);
    stage.spawn("boss");
    stage.gates.reached("g");
    stage.ok(&["send", "worker", "for later", "--mode", "follow_up"]);

    let moving = stage.start(&["move", "worker", "--to", "far"]);
    stage.until_blocked("worker", "moving");
    stage.gates.open("g");
    moving.end().ok();

    stage.wait("boss").has("for later");
    let last = stage.model.last("worker");
    last.results().has("'far'").lacks("interrupted");
    assert_eq!((stage.gates.arrivals("g"), last.heard().matches("for later").count()), (1, 1));
    stage.exec("boss", "await child.merge()");
    assert_eq!(read(stage.work.join("made")), "far away");
}

#[test]
fn a_crash_of_either_node_in_a_move_leaves_one_owner() {
    for kill_the_old_node in [true, false] {
        let stage = Stage::new();
        let near = stage.listen();
        let (far, node) = stage.join("far");
        stage.model.script("rover", [cell("kept = 41")]);
        stage.ask("rover");

        // The frozen node holds the move between the seal and the decision.
        signal(node.node_pid(), Signal::STOP);
        let moving = stage.start(&["move", "rover", "--to", "far"]);
        let move_archive =
            || stage.path.join("moves").read_dir().is_ok_and(|mut entries| entries.next().is_some());
        until("it is packed, or the move is refused", || move_archive() || moving.stderr().contains("stays"));
        let _nodes = if kill_the_old_node {
            near.kill();
            signal(node.node_pid(), Signal::CONT);
            (stage.serve(&[]), node)
        } else {
            node.kill();
            (near, far.serve(&[]))
        };

        stage.until_node("far", "up");
        far.send("rover", "still there");
        far.wait("rover");
        until("both agree, and one holds it", || {
            let agent = stage.agent("rover");
            agent["node"] == far.agent("rover")["node"]
                && holds_files_of(&stage, &agent) != holds_files_of(&far, &agent)
        });
        assert_eq!(stage.exec("rover", "kept"), "41");
        assert_eq!(stage.model.last("rover").heard().matches("still there").count(), 1);
    }
}

#[test]
fn a_move_that_cannot_be_made_is_refused_and_the_agent_goes_on() {
    let stage = Stage::new();
    let _near = stage.listen();
    let (_far, node) = stage.join("far");
    stage.ask("homebody");
    std::fs::File::create(stage.work.join("huge")).unwrap().set_len(2 << 30).unwrap();

    stage.run(&["move", "homebody", "--to", "atlantis"]).fails(1).has("no node");
    stage.run(&["move", "homebody", "--to", "far"]).fails(1).has("stays on node near");
    signal(node.pid(), Signal::TERM);
    stage.until_node("far", "down");
    stage.run(&["move", "homebody", "--to", "far"]).fails(1).has("far is down");

    stage.send("homebody", "carry on");
    stage.wait("homebody").has("carry on");
}

#[test]
fn a_drained_node_is_emptied_and_takes_no_agents_until_that_is_cancelled() {
    let stage = Stage::new();
    let _near = stage.listen();
    let (_far, _node) = stage.join("far");
    stage.model.script("part", [cell("kept = context")]);
    let spawn =
        "await rlm.collect([await rlm('part', name=f'p{n}', node='far', context=n) for n in range(3)])";
    stage.model.script("boss", [cell(spawn)]);
    stage.ask("boss");

    stage.ok(&["node", "drain", "far"]);

    stage.until_node("far", "draining");
    assert!(stage.agents().iter().all(|agent| agent["node"] == "near"));
    assert_eq!(stage.exec("p2", "kept"), "2");
    stage.raised("boss", "await rlm('part', node='far')").has("draining");
    stage.run(&["node", "drain", "near"]).fails(1).has("no other node");
    stage.ok(&["node", "drain", "far", "--cancel"]);
    assert_eq!(stage.exec("boss", "(await rlm('late', node='far')).node"), "'far'");
}

#[test]
fn removing_a_lost_node_fails_its_agents_and_their_mail_and_tells_their_parents() {
    let stage = Stage::new();
    let _near = stage.listen();
    let (_far, node) = stage.join("far");
    stage.model.script("doomed", [gated("g")]);
    stage.model.script("boss", [cell("await rlm('doomed', name='doomed', node='far')"), say("waiting")]);
    stage.spawn("boss");
    stage.gates.reached("g");
    let send = |name: &str| format!("{name} = await agent_message.send('hi', receiver_role='child')");
    stage.exec("boss", &send("taken"));
    node.kill();
    stage.until_node("far", "down");
    stage.exec("boss", &send("unsent"));
    stage.send("doomed", "from the user");

    stage.ok(&["node", "remove", "far"]);

    stage.wait("boss");
    let heard = stage.model.last("boss").heard();
    heard.has("Your messages to doomed failed");
    assert_eq!(heard.matches("It failed: its node, far, was removed").count(), 1);
    let statuses = "[(await agent_message.status(r['id']))['deliveryStatus'] for r in (taken, unsent)]";
    assert_eq!(stage.exec("boss", statuses), "['failed', 'failed']");
    assert_eq!(stage.agent("doomed")["status"], "failed");
    stage.run(&["wait", "doomed"]).fails(1).has("was removed");
    stage.run(&["send", "doomed", "again"]).fails(1).has("was removed");
    stage.ok(&["delete", "doomed"]);
    assert_eq!(stage.names(), ["boss"]);
}

#[test]
fn an_agent_moves_even_if_its_folder_is_gone_and_both_nodes_share_a_session_folder() {
    let stage = Stage::new();
    let shared = format!("[runtime]\nsession_dir = '{}'", stage.root.join("sessions").display());
    stage.configure(&shared);
    let _near = stage.listen();
    let (far, _node) = stage.join("far");
    far.configure(&shared);
    far.ok(&["list"]);
    let gone = stage.root.join("gone");
    std::fs::create_dir(&gone).unwrap();
    stage.model.script("rover", [cell("kept = 41")]);
    stage.ok(&["-p", "--name", "rover", "--cwd", gone.to_str().unwrap(), "rover"]);
    let old = stage.session_dir("rover");
    std::fs::remove_dir(&gone).unwrap();

    stage.ok(&["move", "rover", "--to", "far"]);

    until("the old copy is gone", || !old.exists());
    assert_eq!(stage.exec("rover", "import os; print(kept, os.listdir())"), "41 []");
}

#[test]
fn a_removed_node_still_runs_agents_of_its_own() {
    let stage = Stage::new();
    let _near = stage.listen();
    let (far, _node) = stage.join("far");
    stage.ok(&["node", "remove", "far"]);
    until("it knows", || far.run(&["node", "invite"]).code != Some(0));
    stage.model.script("alone", [cell("await (await rlm('help')).result()")]);
    assert_eq!(far.ask("alone"), "'help'");
}
