//! Limits on money: for a family, for a child, and for a node's day.

use crate::support::*;

/// Each reply then costs 2 cents, which is more than an agent expects of its first request.
const PRICED: &str = "models.main.price = { input = 10, output = 0 }";

fn stage(rest: &str) -> Stage {
    let stage = Stage::new();
    stage.configure(&format!("{PRICED}\n{rest}"));
    stage.model.charge(2000);
    stage.model.script("spend", (0..400).map(|step| cell(&step.to_string())));
    stage
}

fn cents(stage: &Stage) -> usize {
    stage.model.all_requests().len() * 2
}

#[test]
fn a_family_on_two_nodes_stays_within_its_cost_and_goes_on_once_that_is_raised() {
    let stage = stage("");
    let _near = stage.listen();
    let (far, _node) = stage.join("far");
    // Its requests, and the price, then come from the root's node.
    write(far.path.join("config.toml"), "");
    stage
        .model
        .script("lead", [cell("rlm('spend'); rlm('spend', node='far', workspace='empty');"), say("waiting")]);
    stage
        .run(&["-p", "--max-cost", "$1", "--budget", "9000000", "--name", "lead", "lead"])
        .fails(3)
        .has("cost limit of lead");
    assert!((92..=100).contains(&cents(&stage)), "{}", cents(&stage));

    stage.ok(&["command", "lead", "/budget $2.50"]).has("The cost limit of lead is $2.50");
    stage.ok(&["-p", "--resume", "lead", "go on"]).has("go on");
}

#[test]
fn a_childs_limit_binds_it_and_its_queries_and_its_spending_outlives_it() {
    let stage = stage("");
    let queries = "import asyncio\nawait asyncio.gather(*[rlm.query('x' * 8000) for _ in range(50)], return_exceptions=True);";
    stage.model.script("asker", [cell(queries)]);
    stage.ask("lead");
    stage.raised("lead", "kid = await rlm('asker', max_cost=0.21); await kid.result()").has("cost limit");
    stage.exec("lead", "await rlm.delete_subagent(kid);");
    stage.wait("lead");
    let total = format!("$0.{:02}00", cents(&stage));
    stage.ok(&["restart"]);
    stage.ok(&["command", "lead", "/usage"]).has("deleted agents").has(&total);
    assert_eq!(stage.agent("lead")["deleted_usage"]["cost"], 0.2);
    stage.ok(&["command", "lead", "/budget $5"]).has(&format!("{total} spent"));
}

#[test]
fn no_reply_can_cost_more_than_was_set_aside_for_it() {
    let stage = Stage::new();
    stage.configure("price = { input = 0, output = 25 }");
    // Each reply is as long as it may be.
    let longest = chosen(|request| {
        let usage = json!({"prompt_tokens": 1, "completion_tokens": request.body["max_tokens"]});
        let chunk =
            json!({"choices": [{"delta": {"content": "long"}, "finish_reason": "stop"}], "usage": usage});
        Step::Raw(format!("data: {chunk}\n\n").leak())
    });
    stage.model.script("essay", [longest]);
    let code = "import asyncio\nawait asyncio.gather(*[ask('essay') for ask in [rlm, rlm.query] * 10], return_exceptions=True);";
    stage.model.script("lead", [cell(code)]);
    stage.run(&["-p", "--max-cost", "1", "lead"]).fails(3);
    let limits: Vec<_> =
        stage.model.requests("essay").iter().map(|request| request.body["max_tokens"].clone()).collect();
    assert_eq!(limits, [5000; 7]);
}

#[test]
fn a_model_with_no_price_is_refused_wherever_a_cost_limit_holds() {
    let stage = stage("");
    stage.run(&["-p", "--model", "other", "--max-cost", "1", "hi"]).fails(2).has("price is unknown");
    stage.run(&["-p", "--max-cost", "0", "hi"]).fails(2).has("US dollars");
    stage.ok(&["-p", "--model", "other", "--name", "free", "hi"]);
    stage.run(&["command", "free", "/budget $5"]).fails(2).has("price is unknown");
    stage.raised("free", "await rlm('x', max_cost=1)").has("price is unknown");
    stage.ok(&["-p", "--max-cost", "1", "--name", "bound", "hi"]);
    stage.raised("bound", "await rlm.query('x', model='other')").has("price is unknown");
    assert_eq!(stage.model.all_requests().len(), 2);
}

#[test]
fn a_nodes_day_is_bounded_across_families_and_kills() {
    // Noon in the node's time zone, so that no midnight falls within the test.
    let hour = i32::from(jiff::Timestamp::now().to_zoned(jiff::tz::TimeZone::UTC).hour());
    let zone = format!("LOCAL{:+}", hour - 12);
    let stage = stage("[limits]\nmax_cost_per_day = 0.31");
    let spend = || stage.run_with(&[("TZ", &zone)], &["-p", "spend"]).fails(3);
    spend().has("max_cost_per_day");
    assert_eq!(cents(&stage), 30);
    stage.end_node(Signal::KILL);
    spend();
    assert_eq!(cents(&stage), 30);
    stage.configure(&format!("{PRICED}\n[limits]\nmax_cost_per_day = 0.41"));
    spend();
    assert_eq!(cents(&stage), 40);
}

#[test]
fn what_a_deleted_agent_spent_still_counts_for_the_day() {
    let stage = Stage::new();
    stage.model.charge(1_000);
    stage.ask("kept");
    stage.ask("gone");
    let spent = || {
        let mut socket = Socket::greet(&stage, troupe_protocol::client::VERSION);
        socket.call(&json!({"type": "spending", "since": 1}))["usage"]["input"].clone()
    };
    assert_eq!(spent(), 2_000);

    stage.ok(&["delete", "gone"]);
    assert_eq!(spent(), 2_000);
    stage.end_node(Signal::TERM);
    stage.ok(&["list"]);
    assert_eq!(spent(), 2_000);
}
