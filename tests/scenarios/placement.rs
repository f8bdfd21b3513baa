//! Choosing a node for an agent, and models for an agent whose node has none.

use crate::support::*;

#[test]
fn children_go_by_label_or_to_the_least_loaded_node_even_in_a_burst() {
    let stage = Stage::new();
    let _near = stage.listen();
    let (far, invite) = (stage.home("far"), stage.ok(&["node", "invite"]));
    let _node = far.serve(&["--name", "far", "--label", "gpus=2", "--join", &invite]);
    stage.until_node("far", "up");
    stage.model.script("busy", [held("g", say("done"))]);
    stage.ask("boss");
    until("far has told its size", || {
        stage.exec("boss", "all(n.cores for n in await rlm.nodes())") == "True"
    });

    let burst = "import asyncio; sorted(c.node for c in await asyncio.gather(*(rlm('busy', node='any', workspace='empty') for _ in range(7))))";
    let placed = stage.exec("boss", burst);
    assert!((3..=4).contains(&placed.matches("far").count()), "{placed}");
    assert_eq!(stage.exec("boss", "(await rlm('busy', node={'gpus': 2})).node"), "'far'");
    stage.raised("boss", "await rlm('busy', node={'gpus': 8})").has("no node has the labels");
    stage.raised("boss", "await rlm('busy', node=3)").has("TypeError");
    assert_eq!(
        stage.exec("boss", "[(n.name, n.current) for n in await rlm.nodes()]"),
        "[('far', False), ('near', True)]"
    );
    stage.gates.open("g");
}

#[test]
fn roots_that_start_together_spread() {
    let stage = Stage::new();
    let _near = stage.listen();
    let _far = stage.join("far");
    stage.model.script("busy", [held("g", say("done"))]);

    let names = ["a", "b", "c", "d", "e", "f"];
    let starts = names.map(|name| stage.start(&["spawn", "--name", name, "--node", "any", "busy"]));
    starts.into_iter().for_each(|start| drop(start.end().ok()));

    let on_far = names.iter().filter(|name| stage.agent(name)["node"] == "far").count();
    assert!((2..=4).contains(&on_far), "{on_far} of 6 are on far");
    stage.gates.open("g");
}

#[test]
fn a_root_starts_on_a_node_with_no_provider_in_a_copy_of_the_folder() {
    let stage = Stage::new();
    let _near = stage.listen();
    let (far, _node) = stage.join("far");
    write(far.path.join("config.toml"), "");
    far.ok(&["list"]);
    write(stage.work.join("data"), "from near");
    let work = "open('left', 'w'); print(open('data').read(), await rlm.query('asked'), await (await rlm('nested')).result())";
    stage.model.script("guest", [cell(work)]);

    assert_eq!(stage.ok(&["-p", "--name", "guest", "--node", "far", "guest"]), "from near asked nested");

    assert_eq!(stage.agent("guest")["node"], "far");
    assert!(!stage.work.join("left").exists());
    stage.run(&["-p", "--node", "atlantis", "lost"]).fails(1).has("no node");
}

#[test]
fn a_child_with_no_provider_waits_while_the_roots_node_is_down() {
    let stage = Stage::new();
    let near = stage.listen();
    let (far, _node) = stage.join("far");
    write(far.path.join("config.toml"), "");
    far.ok(&["list"]);
    stage.model.script("guest", [gated("g"), say("relayed")]);
    stage.model.script("host", [cell("await rlm('guest', name='guest', node='far')"), say("waiting")]);
    stage.spawn("host");
    stage.gates.reached("g");

    near.kill();
    stage.gates.open("g");
    far.until_blocked("guest", "waiting for node near");
    let _near = stage.serve(&[]);

    stage.wait("host").has("relayed");
}
