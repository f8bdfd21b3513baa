use super::*;

#[test]
fn a_far_childs_question_outlives_both_nodes_and_its_answer_comes_once() {
    let stage = Stage::new();
    let (_near, (far, _node)) = (stage.listen(), stage.join("far"));
    stage.model.script(
        "lead",
        [cell("print(await (await rlm('kid', name='kid', node='far')).result())"), say("all done")],
    );
    stage.model.script(
        "kid",
        [cell("await ask_user('Löschen?\\x1b[2J', options=['ja', 'nein'])"), say("waiting"), say("kept")],
    );
    stage.run(&["-p", "--name", "lead", "lead"]).fails(4).has("kid asks").has("2. nein").lacks("\x1b[2J");
    stage.ok(&["list"]).has_once("[waits for you]");
    far.end_node(Signal::KILL);
    stage.end_node(Signal::KILL);

    let item = first_item(&stage, "question");
    assert_eq!((&item["agent"], &item["options"]), (&stage.agent("kid")["id"], &json!(["ja", "nein"])));
    stage.run(&["wait", "lead"]).fails(4).has(&format!("troupe answer {}", text(&item["id"])));
    answer(&stage, &item, "-nein, danke");
    assert_eq!(stage.wait("lead"), "all done");
    stage.model.last("kid").heard().has_once("-nein, danke");
    stage.model.last("lead").results().has("kept");
    assert!(inbox(&far).is_empty());
    far.run(&["answer", &text(&item["id"]), "ja"]).fails(1).has("no longer waits");
    far.run(&["answer", "nonsense", "ja"]).fails(1).has("troupe inbox");
}

#[test]
fn waiting_goes_on_while_anything_else_can_move() {
    let stage = Stage::new();
    let ask = "await ask_user('Which?'); await rlm('kid', name='kid')";
    stage.model.script("lead", [cell(ask), say("asked"), say("heard the child"), say("answered")]);
    stage.model.script("kid", [gated("g"), say("done")]);
    stage.spawn("lead");
    stage.gates.reached("g");
    stage.run(&["wait", "lead", "--timeout", "1"]).fails(3);
    stage.gates.open("g");
    stage.run(&["wait", "lead"]).fails(4).has("Which?");
    assert_eq!(stage.agent("kid")["settled"], true);
}

#[test]
fn a_message_or_a_stop_closes_a_question_and_bad_ones_are_refused() {
    let stage = Stage::new();
    stage.model.script("lead", [cell("await ask_user('Which?')"), say("asked"), say("understood")]);
    stage.run(&["--mode", "json", "--name", "lead", "lead"]).fails(4).has("Which?");
    stage.send("lead", "the left one");
    assert_eq!(stage.wait("lead"), "understood");
    assert!(inbox(&stage).is_empty());

    stage.raised("lead", "await ask_user(' ')").has("empty");
    stage.raised("lead", "await ask_user('Which?', 'ab')").has("TypeError");
    stage.raised("lead", "for n in range(21): await ask_user(f'Number {n}?')").has("the limit");
    assert_eq!(inbox(&stage).len(), 20);
    stage.ok(&["stop", "lead"]);
    assert!(inbox(&stage).is_empty());
}

#[test]
fn a_spent_budget_is_raised_by_its_answer() {
    let stage = Stage::new();
    stage.model.charge(1_000);
    stage.model.script("lead", [cell("1"), say("finished")]);
    stage.run(&["-p", "--name", "lead", "--budget", "500", "lead"]).fails(3);
    let item = first_item(&stage, "budget");
    stage.run(&["answer", &text(&item["id"]), "sure"]).fails(2).has("500k");
    for too_little in ["20", "$20"] {
        stage.run(&["answer", &text(&item["id"]), too_little]).fails(2).has("more tokens than");
    }
    answer(&stage, &item, "500k");
    assert_eq!(stage.wait("lead"), "finished");
    assert!(inbox(&stage).is_empty());
}

#[test]
fn a_review_is_closed_by_its_answer() {
    let stage = Stage::new();
    stage.settings(json!({"tools": {"pay": {"fallback": "manual_review"}}}));
    stage.ask("lead");
    let code = "def pay(amount): raise ConnectionError('the bank is down')\nawait tools.call('pay', pay, 5)";
    let _ = stage.run(&["exec", "lead", code]);
    let item = first_item(&stage, "review");
    text(&item["text"]).has("the bank is down");
    answer(&stage, &item, "paid by hand");
    assert!(inbox(&stage).is_empty());
    stage.ok(&["review", "list", "--all", "--json"]).has("paid by hand");
}

#[test]
fn a_number_chooses_an_option_and_an_answer_is_not_reported_as_the_task() {
    let stage = Stage::new();
    stage.ask("lead");
    let cases = [
        ("['left', 'right']", "2", "right"),
        ("['left', 'right']", "3", "3"),
        ("['2', '1']", "2", "2"),
        ("['4', '8']", "2", "2 (an amount, or the number of the option \"8\")"),
    ];
    for (options, typed, heard) in cases {
        stage.exec("lead", &format!("await ask_user('Which?', {options})"));
        answer(&stage, &first_item(&stage, "question"), typed);
        stage.wait("lead");
        assert_eq!(stage.model.last("lead").news().lines().last(), Some(&*format!("The answer: {heard}")));
    }
    stage.ok(&["report"]).lacks("then");
}

#[test]
fn a_missing_key_waits_for_a_login_and_takes_no_answer() {
    let stage = Stage::new();
    stage.configure("api_key_env = 'WORK_KEY'");
    stage.settings(json!({"hooks": {"waiting": [{"command": "cat >> told"}]}}));
    stage.model.script("lead", [say("ready"), say("finished")]);
    stage.run_with(&[("WORK_KEY", "exported")], &["-p", "--name", "lead", "lead"]).ok();
    // A key that was only exported goes with the node.
    stage.ok(&["shutdown"]);
    stage.send("lead", "go on");

    let item = first_item(&stage, "key");
    text(&item["text"]).has("WORK_KEY");
    until("the hook is told", || {
        json_log(stage.path.join("told")).iter().any(|told| told["id"] == item["id"])
    });
    stage.ok(&["list"]).has("[waits for you]");
    stage.ok(&["report"]).has_in_order(&["waits for you", "needs a key"]);
    stage.run(&["answer", &text(&item["id"]), "made-up"]).fails(2).has("troupe login");

    Process::run_with_input(&mut stage.command(&["login"]), "sk-stored-0123456789").ok();
    assert_eq!(stage.wait("lead"), "finished");
    assert!(inbox(&stage).is_empty());
    stage.ok(&["list"]).lacks("[waits for you]");
}
