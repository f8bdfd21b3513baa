//! Token budgets, for a family and for a child.

use crate::support::*;

/// Every reply then costs this much, which is more than an agent expects of its first request.
const REPLY: u64 = 2_000;

fn stage() -> Stage {
    let stage = Stage::new();
    stage.model.charge(REPLY - 2);
    stage.model.script("spend", (0..400).map(|step| cell(&step.to_string())));
    stage
}

fn spent(stage: &Stage) -> u64 {
    stage.model.all_requests().len() as u64 * REPLY
}

#[test]
fn parallel_children_and_grandchildren_use_up_one_budget_and_no_more() {
    let stage = stage();
    stage.configure("[runtime]\nmax_rlm_depth = 2");
    stage.model.script("middle", [cell("rlm('spend'); rlm('spend')")]);
    stage.model.script("lead", [cell("rlm('spend'); rlm('middle'); rlm('spend')")]);

    stage
        .run(&["-p", "--budget", "200000", "--name", "lead", "lead"])
        .fails(3)
        .has("budget of lead is used up");

    assert!((188_000..=200_000).contains(&spent(&stage)), "{}", spent(&stage));
    assert_eq!(stage.agent("lead")["budget"], json!({ "limit": 200_000, "spent": spent(&stage) }));
}

#[test]
fn a_childs_own_budget_fails_that_child_alone() {
    let stage = stage();
    stage.model.script("lead", [cell("await rlm('spend', name='thrifty', budget=9000).result()")]);
    stage.ask("lead").has("thrifty hit a limit").has("9000 tokens");
    assert_eq!(stage.model.requests("spend").len(), 4);
    stage.raised("lead", "await rlm('spend', budget=0)").has("positive");
}

#[test]
fn queries_made_all_at_once_cannot_escape_it() {
    let stage = stage();
    let queries = "import asyncio\nawait asyncio.gather(*[rlm.query('x' * 3000) for _ in range(100)], return_exceptions=True);";
    stage.model.script("lead", [cell(queries)]);
    stage.run(&["-p", "--budget", "21000", "lead"]).fails(3);
    assert_eq!(spent(&stage), 20_000);
}

#[test]
fn it_holds_through_a_kill_and_goes_on_once_it_is_raised() {
    let stage = stage();
    stage.model.script("lead", [cell("1"), held("g", cell("2")), cell("3"), cell("4"), say("done")]);
    stage.ok(&["spawn", "--budget", "7000", "--name", "lead", "lead"]);
    stage.gates.reached("g");
    stage.end_node(Signal::KILL);
    stage.gates.open("g");
    stage.run(&["wait", "lead"]).fails(3).has("/budget");
    assert_eq!(spent(&stage), 6_000, "the request that the kill cut short counts");

    stage.send("lead", "go on");
    stage.run(&["wait", "lead"]).fails(3);
    assert_eq!(spent(&stage), 6_000);

    stage.ok(&["command", "lead", "/budget 50000"]);
    stage.send("lead", "go on");
    assert_eq!(stage.wait("lead"), "done");
}

#[test]
fn a_budget_set_later_binds_the_children_at_work() {
    let stage = stage();
    stage.model.script("late", [gated("g")].into_iter().chain((0..400).map(|step| cell(&step.to_string()))));
    stage.model.script("lead", [cell("rlm('late', name='late')"), say("waiting")]);
    stage.spawn("lead");
    stage.gates.reached("g");
    stage.until_listed("lead", "status", "idle");
    stage.ok(&["command", "lead", "/budget 21000"]);
    until("the child has given its account", || stage.agent("lead")["budget"]["spent"] == 6_000);
    stage.gates.open("g");
    stage.run(&["wait", "lead"]).fails(3);
    assert_eq!(spent(&stage), 20_000);
}

#[test]
fn a_child_cut_off_from_its_root_spends_its_share_and_then_waits() {
    let stage = stage();
    let near = stage.listen();
    let (far, _node) = stage.join("far");
    stage.model.script("away", [gated("g")].into_iter().chain((0..400).map(|step| cell(&step.to_string()))));
    stage.model.script("lead", [cell("rlm('away', name='away', node='far', workspace='empty')")]);
    stage.ok(&["spawn", "--budget", "100000", "--name", "lead", "lead"]);
    stage.gates.reached("g");
    stage.until_listed("lead", "status", "idle");

    near.kill();
    far.until_node("near", "down");
    stage.gates.open("g");
    until("the child has used its share", || {
        far.agent("away")["activity"] == "waiting for its share of the budget"
    });
    let used = far.agent("away")["usage"]["input"].as_u64().unwrap();
    assert!((50_000..=75_000).contains(&used), "{used}");

    let _near = stage.serve(&[]);
    stage.run(&["wait", "lead"]).fails(3);
    assert!((96_000..=100_000).contains(&spent(&stage)), "{}", spent(&stage));
}
