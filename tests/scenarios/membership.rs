//! Who belongs to a cluster: its voters, life with no quorum, changed records, and removal.

use crate::support::*;

#[track_caller]
fn nodes(home: &Home) -> Vec<Value> {
    home.run(&["node", "list", "--json"]).json().as_array().unwrap().clone()
}

#[track_caller]
fn until_sized(home: &Home, members: usize, voters: usize) {
    until(&format!("{members} nodes, of which {voters} vote"), || {
        let nodes = nodes(home);
        (nodes.len(), nodes.iter().filter(|node| node["voter"] == true).count()) == (members, voters)
    });
}

/// Adds `second` and `third` to a stage that listens, and waits until all know that all vote.
fn three_voters(stage: &Stage) -> [(Home, Process); 2] {
    let others = ["second", "third"].map(|name| stage.join(name));
    for home in [stage, &others[0].0, &others[1].0] {
        until_sized(home, 3, 3);
        ["near", "second", "third"].iter().for_each(|name| home.until_node(name, "up"));
    }
    others
}

#[test]
fn every_node_of_an_idle_cluster_notices_a_lost_one_and_its_return() {
    let stage = Stage::new();
    let _near = stage.listen();
    let others: Vec<_> = (2..=6).map(|number| stage.join(&format!("n{number}"))).collect();
    let (_home, lost) = stage.join("lost");
    let all_see = |state| others.iter().for_each(|(home, _)| home.until_node("lost", state));
    all_see("up");
    signal(lost.node_pid(), Signal::STOP);
    all_see("down");
    signal(lost.node_pid(), Signal::CONT);
    all_see("up");
}

#[test]
fn the_voters_follow_the_size_of_the_cluster() {
    let stage = Stage::new();
    let _near = stage.listen();
    until_sized(&stage, 1, 1);

    let mut others = Vec::new();
    for (members, voters) in [(2, 1), (3, 3), (4, 3), (5, 5)] {
        let (home, node) = stage.join(&format!("n{members}"));
        until_sized(&stage, members, voters);
        until_sized(&home, members, voters);
        others.push((home, node));
    }
    for (members, voters) in [(4, 3), (3, 3), (2, 1), (1, 1)] {
        stage.ok(&["node", "remove", &format!("n{}", 6 - members)]);
        until_sized(&stage, members, voters);
    }
    stage.run(&["node", "remove", "near"]).fails(2);
}

#[test]
fn with_no_quorum_spawning_and_mail_work_and_a_join_waits() {
    let stage = Stage::new();
    let _near = stage.listen();
    let [(second, second_node), (_third, third_node)] = three_voters(&stage);
    let _far = stage.join("far");
    second_node.kill();
    third_node.kill();

    stage
        .model
        .script("remote", [cell("await agent_message.send('hello', receiver_role='parent')"), say("done")]);
    let spawn = "child = await rlm('remote', name='remote', node='far', workspace='empty')";
    stage.model.script("lead", [cell(&format!("{spawn}; print(await child.result())"))]);
    stage.ask("lead").has_in_order(&["done", "hello"]);

    let (late, invite) = (stage.home("late"), stage.ok(&["node", "invite"]));
    late.run(&["serve", "--name", "ghost", "--join", &invite]).fails(1).has("no quorum").has("still good");
    let _second = second.serve(&[]);
    stage.until_node("second", "up");
    let _late = late.serve(&["--name", "late", "--join", &invite]);
    stage.until_node("late", "up");
    assert_eq!(nodes(&stage).len(), 5);
}

#[test]
fn the_others_admit_a_node_while_the_leader_is_down() {
    let stage = Stage::new();
    let near = stage.listen();
    let [(second, _second), _third] = three_voters(&stage);
    near.kill();

    let (late, invite) = (stage.home("late"), second.ok(&["node", "invite"]));
    let _late = late.serve(&["--name", "late", "--join", &invite]);

    let _near = stage.serve(&[]);
    until_sized(&stage, 4, 3);
    stage.until_node("late", "up");
}

#[test]
fn a_changed_address_and_labels_take_effect_with_no_quorum() {
    let stage = Stage::new();
    let near = stage.listen();
    let [(second, second_node), (_third, third_node)] = three_voters(&stage);
    let (far, _far) = stage.join("far");
    far.until_node("second", "up");
    let record = || nodes(&far).into_iter().find(|node| node["name"] == "second").unwrap();
    [near, second_node, third_node].into_iter().for_each(Process::kill);

    let _second = second.serve(&["--listen", "localhost:0", "--label", "zone=west"]);
    until("the new record", || record()["labels"]["zone"] == "west");

    far.until_node("second", "up");
    assert_eq!(record()["address"], second.run(&["status", "--json"]).json()["listen"]);
}

#[test]
fn a_home_that_listened_alone_can_join_but_a_member_of_another_cluster_cannot() {
    let stage = Stage::new();
    let _near = stage.listen();
    let (far, other) = (stage.home("far"), stage.home("other"));
    let _other = other.serve(&["--name", "other", "--listen", "127.0.0.1:0"]);
    let alone = far.serve(&["--name", "far", "--listen", "127.0.0.1:0"]);
    until_sized(&far, 1, 1);
    alone.kill();

    let node = far.serve(&["--join", &stage.ok(&["node", "invite"])]);
    until("near to be the one voter", || {
        nodes(&far).iter().map(|node| &node["voter"]).eq([false, true].iter())
    });
    node.kill();

    far.run(&["serve", "--join", &other.ok(&["node", "invite"])]).fails(2).has("another cluster");
}

#[test]
fn a_removed_home_runs_alone_for_good_and_its_name_is_free() {
    let stage = Stage::new();
    let _near = stage.listen();
    let (far, node) = stage.join("far");
    node.kill();
    stage.ok(&["node", "remove", "far"]);

    let invite = stage.ok(&["node", "invite"]);
    far.run(&["serve", "--join", &invite]).fails(1).has("was removed").has("new home");
    let node = far.serve(&[]);
    until("its log to say why", || node.stderr().contains("was removed"));
    far.run(&["node", "invite"]).fails(1).has("was removed");
    assert_eq!((nodes(&far).len(), nodes(&stage).len()), (1, 1));

    let heir = stage.home("heir");
    let _heir = heir.serve(&["--name", "far", "--join", &invite]);
    stage.until_node("far", "up");
}

#[test]
fn a_removal_stops_the_children_that_it_cuts_off_on_either_side() {
    let stage = Stage::new();
    let _near = stage.listen();
    let (far, _far) = stage.join("far");
    stage.model.script("job", [held("g", say("done"))]);
    for (home, root, child, node) in [(&*stage, "here", "there", "far"), (&far, "away", "orphan", "near")] {
        home.ok(&["-p", "--name", root, root]);
        home.exec(root, &format!("await rlm('job', name='{child}', node='{node}', workspace='empty');"));
    }
    stage.gates.reached_by("g", 2);

    stage.ok(&["node", "remove", "far", "--force"]);

    until("the child of a removed agent stops", || stage.agent("orphan")["status"] == "stopped");
    until("the removed child stops", || far.agent("there")["status"] == "stopped");
    far.ok(&["list"]).has("away").has("this node was removed").lacks("here");
}

#[test]
fn a_node_that_slept_through_a_removal_refuses_the_removed_too() {
    let stage = Stage::new();
    let near = stage.listen();
    let [(second, second_node), (_third, third_node)] = three_voters(&stage);
    let (far, far_node) = stage.join("far");
    until_sized(&second, 4, 3);
    [second_node, far_node].into_iter().for_each(Process::kill);
    stage.ok(&["node", "remove", "far"]);

    let _second = second.serve(&[]);
    until_sized(&second, 3, 3);
    [near, third_node].into_iter().for_each(Process::kill);

    let far_node = far.serve(&[]);
    until("far to be turned away", || far_node.stderr().contains("was removed"));
    until_sized(&second, 3, 3);
}

#[test]
fn the_leader_can_be_removed_while_it_runs() {
    let stage = Stage::new();
    let near = stage.listen();
    let [(second, _second), (third, _third)] = three_voters(&stage);

    second.ok(&["node", "remove", "near"]);
    until_sized(&third, 2, 1);
    until("near to hear of it", || near.stderr().contains("was removed"));

    third.ok(&["node", "remove", "third"]);
    until_sized(&second, 1, 1);
}

#[test]
fn the_survivor_of_two_removes_the_lost_voter_and_grows_again() {
    let stage = Stage::new();
    let near = stage.listen();
    let (far, invite) = (stage.home("far"), stage.ok(&["node", "invite"]));
    let _far = far.serve(&["--name", "far", "--listen", "127.0.0.1:0", "--join", &invite]);
    until_sized(&far, 2, 1);
    stage.until_node("far", "up");
    near.kill();

    far.ok(&["node", "remove", "near"]);
    until_sized(&far, 1, 1);
    let late = stage.home("late");
    let _late = late.serve(&["--name", "late", "--join", &far.ok(&["node", "invite"])]);
    until_sized(&late, 2, 1);

    let near = stage.serve(&[]);
    until("near to be turned away", || near.stderr().contains("was removed"));
    until_sized(&far, 2, 1);
}

fn lose_cluster_records(home: &Home) {
    let is_record = |file: &std::path::PathBuf| file.to_string_lossy().contains("cluster.db");
    let records: Vec<_> = files_under(&home.path).into_iter().filter(is_record).collect();
    assert!(!records.is_empty());
    records.into_iter().for_each(|file| std::fs::remove_file(file).unwrap());
}

#[test]
fn a_follower_and_the_founder_each_fetch_the_records_that_they_lost() {
    let stage = Stage::new();
    let near = stage.listen();
    let [(second, second_node), (_third, third_node)] = three_voters(&stage);

    second_node.kill();
    lose_cluster_records(&second);
    let _second = second.serve(&[]);
    until_sized(&second, 3, 3);

    near.kill();
    lose_cluster_records(&stage);
    let _near = stage.serve(&[]);
    until_sized(&stage, 3, 3);
    until("doctor to find them whole", || stage.run(&["doctor"]).stdout.contains("its records are sound"));

    third_node.kill();
    stage.ok(&["node", "remove", "third"]);
    until_sized(&second, 2, 1);
}

#[test]
fn the_only_node_that_listens_is_not_removed_from_between_others() {
    let stage = Stage::new();
    let _near = stage.listen();
    let _others = ["second", "third"].map(|name| {
        let home = stage.home(name);
        (home.serve(&["--name", name, "--join", &stage.ok(&["node", "invite"])]), home)
    });
    until_sized(&stage, 3, 3);

    stage.run(&["node", "remove", "near"]).fails(2).has("--listen");
    stage.ok(&["node", "remove", "third"]);
    until_sized(&stage, 2, 1);
}

#[test]
fn a_name_that_reads_as_a_placement_is_refused() {
    let stage = Stage::new();
    for name in ["any", "gpu=yes", "east,west"] {
        stage.run(&["serve", "--name", name]).fails(2).has("cannot be a node's name");
    }
}
