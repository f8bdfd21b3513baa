//! Goals, autonomous mode and the guard against repeats.

use troupe_core::Input;
use troupe_protocol::{
    RefusalKind,
    agent::Outcome,
    budget::Meter,
    conversation::{CellResult, CellStatus, ModelReply, Usage},
    goals::{Autonomy, GateFailure, GoalStatus, Mission, NewGoal, Verdict},
    mail::{Control, Mode},
    timers::TimerKind,
};

use super::scene::{ROOT, Scene, USER_OUTBOX};
use crate::fixtures;

fn goal(token_budget: Option<u64>) -> Option<NewGoal> {
    Some(NewGoal { objective: "ship".into(), token_budget })
}

fn gated() -> Option<Autonomy> {
    Some(Autonomy { gates: vec!["make".into()], ..Autonomy::default() })
}

fn pursuing(goal: Option<NewGoal>, autonomy: Option<Autonomy>) -> Scene {
    let mut scene = Scene::new();
    scene.control(ROOT, Control::SetMission { mission: Mission { goal, autonomy } });
    scene
}

impl Scene {
    fn is_asking(&mut self) -> bool {
        self.member(ROOT).request.is_some()
    }

    /// Returns how long that took.
    fn pass_deadline(&mut self) -> u64 {
        let deadline = self.agent(ROOT).deadline().unwrap();
        let waited = deadline.millis_since(std::mem::replace(&mut self.now, deadline));
        self.input(ROOT, Input::Tick);
        waited
    }

    fn judge(&mut self, verdict: Verdict) {
        let ticket = self.agent(ROOT).gate_ticket().unwrap();
        self.input(ROOT, Input::GatesFinished { ticket, verdict });
    }

    fn goal_status(&self) -> GoalStatus {
        self.agent(ROOT).goal().unwrap().status
    }

    #[track_caller]
    fn assert_limited(&self, by: &str) {
        let outcome = self.agent(ROOT).settled_outcome();
        assert!(matches!(outcome, Some(Outcome::Limited { reason }) if reason.contains(by)), "{outcome:?}");
        let replayed = fixtures::replay(ROOT, &self.members[&ROOT].journal);
        assert_eq!(&fixtures::through_json(&replayed), self.agent(ROOT));
        assert_eq!(replayed.deadline(), None);
    }

    fn run_cell(&mut self, code: &str, status: CellStatus, output: &str, millis: u64) {
        self.call(ROOT, &[code]);
        let cell = self.member(ROOT).cell.take().unwrap();
        let output = output.replace('#', &cell.to_string());
        self.input(ROOT, Input::CellFinished { cell, result: CellResult { status, output, millis } });
    }
}

fn ran(passed: bool) -> Verdict {
    let failure =
        GateFailure { command: "make".into(), how: "exited with status 2".into(), output: "oops".into() };
    Verdict::Ran { failure: (!passed).then_some(failure), workspace: Some("files".into()) }
}

#[test]
fn a_goal_without_progress_backs_off_and_then_pauses_until_it_is_resumed() {
    let mut scene = pursuing(goal(None), None);
    scene.answer(ROOT, "not yet");
    for millis in [1_000, 2_000, 4_000, 8_000] {
        scene.answer(ROOT, "not yet");
        assert!(!scene.is_asking() && !scene.is_settled(ROOT) && scene.agent(ROOT).is_busy());
        assert_eq!(scene.pass_deadline(), millis);
    }
    scene.answer(ROOT, "not yet");
    scene.assert_limited("no progress");
    assert_eq!(scene.goal_status(), GoalStatus::Paused);

    scene.act(ROOT, |step| step.resume_goal()).unwrap();
    scene.act(ROOT, |step| step.complete_goal()).unwrap();
    scene.answer(ROOT, "done");
    assert_eq!(scene.agent(ROOT).settled_outcome(), Some(&Outcome::Answered { answer: "done".into() }));
}

#[test]
fn only_a_new_call_or_result_is_progress() {
    let mut scene = pursuing(goal(None), None);
    for turn in 0..20 {
        scene.run_cell("look", CellStatus::Ok, &turn.to_string(), 1);
        scene.answer(ROOT, "more to do");
        assert!(scene.is_asking());
    }
    scene.run_cell("look", CellStatus::Ok, "17", 1);
    scene.answer(ROOT, "more to do");
    assert!(!scene.is_asking());
}

#[test]
fn a_goal_waits_unsettled_for_children_and_for_the_agents_own_heartbeat() {
    let mut scene = pursuing(goal(None), None);
    let child = scene.spawn(ROOT, "helper");
    scene.answer(ROOT, "waiting");
    assert!(!scene.is_asking());
    scene.answer(child, "done");
    let kind = TimerKind::AgentHeartbeat;
    let beat =
        scene.act(ROOT, |step| step.add_heartbeat(kind, "5m", "look".into(), None, Mode::Steer)).unwrap();
    scene.answer(ROOT, "waiting");
    assert!(!scene.is_asking() && !scene.is_settled(ROOT));
    scene.act(ROOT, |step| step.cancel_timer(Some(kind), &beat.id)).unwrap();
    assert!(scene.news(ROOT).last().unwrap().contains("<goal>\nship"));
}

#[test]
fn an_outage_parks_a_goal_for_ever_longer() {
    let mut scene = pursuing(goal(None), None);
    for seconds in [5, 10, 20, 40, 80, 160, 300, 300] {
        let attempt = scene.member(ROOT).request.take().unwrap();
        scene.input(ROOT, Input::RequestFailed { attempt, refusal: RefusalKind::Outage.because("503") });
        let row = scene.agent(ROOT).summary().unwrap();
        assert!(!row.settled && row.blocked_reason.unwrap().starts_with("parked"));
        assert_eq!(scene.pass_deadline(), seconds * 1000);
    }
    assert!(scene.is_asking());
}

#[test]
fn after_any_other_end_a_goal_rests_until_mail_comes() {
    let ends: [fn(&mut Scene); 3] = [
        |scene| scene.fail_request(ROOT, "bad key"),
        |scene| scene.control(ROOT, Control::Interrupt),
        |scene| scene.control(ROOT, Control::Stop),
    ];
    for end in ends {
        let mut scene = pursuing(goal(None), None);
        end(&mut scene);
        assert!(scene.is_settled(ROOT) && !scene.agent(ROOT).is_busy());
        scene.send(USER_OUTBOX, ROOT, "go on");
        scene.answer(ROOT, "not yet");
        assert!(scene.is_asking());
    }
}

#[test]
fn a_goals_budget_stops_a_child_and_gives_way_to_the_user() {
    let mut scene = pursuing(goal(Some(20_000)), None);
    let child = scene.spawn(ROOT, "spender");
    scene.answer(ROOT, "waiting");
    while scene.member(child).request.is_some() {
        scene.reply(child, ModelReply { usage: Usage::new(3_000, 0), ..fixtures::calls(&["work"]) });
        scene.finish_cell(child, "");
    }
    scene.assert_limited("goal's budget");
    assert_eq!(scene.agent(ROOT).goal().unwrap().tokens_used, 18_000);
    assert!(scene.act(ROOT, |step| step.resume_goal()).is_err());

    scene.send(USER_OUTBOX, ROOT, "how far did you get?");
    scene.answer(ROOT, "halfway");
    assert!(scene.is_settled(ROOT));
    assert_eq!(scene.goal_status(), GoalStatus::BudgetLimited);
}

#[test]
fn a_goal_does_not_wait_for_a_heartbeat_that_a_spent_budget_holds() {
    let mut scene = pursuing(goal(Some(20_000)), None);
    let kind = TimerKind::AgentHeartbeat;
    scene.act(ROOT, |step| step.add_heartbeat(kind, "5m", "look".into(), None, Mode::Steer)).unwrap();
    scene.act(ROOT, |step| step.set_budget(Meter::Tokens, Some(10_000))).unwrap();
    scene.answer(ROOT, "waiting");
    scene.act(ROOT, |step| step.claim(Meter::Tokens, 15_000)).unwrap();
    scene.assert_limited("is used up");
}

#[test]
fn each_limit_of_autonomous_mode_ends_its_run() {
    let roomy = Autonomy { gate_retries: 9, max_continuations: 9, ..gated().unwrap() };
    for (flag, turns, settings) in [
        ("gate-retries", 3, Autonomy { gate_retries: 2, ..roomy.clone() }),
        ("max-continuations", 2, Autonomy { max_continuations: 1, ..roomy.clone() }),
        ("max-turns", 4, Autonomy { max_turns: 4, ..roomy.clone() }),
        ("max-tokens", 3, Autonomy { max_tokens: 250, ..roomy.clone() }),
    ] {
        let mut scene = pursuing(None, Some(settings));
        for turn in 0..turns {
            scene.reply(ROOT, ModelReply { usage: Usage::new(90, 10), ..fixtures::answer("done") });
            scene.judge(if turn == 0 { ran(false) } else { Verdict::Unchanged });
        }
        scene.assert_limited(flag);
    }

    let mut scene = pursuing(None, gated());
    scene.answer(ROOT, "done");
    assert_eq!(scene.pass_deadline(), 1_800_000);
    scene.assert_limited("timeout-ms");
    assert_eq!(scene.agent(ROOT).gate_ticket(), None);
}

#[test]
fn a_limit_says_that_a_gate_was_not_run_again() {
    let mut scene = pursuing(None, gated());
    for verdict in [ran(false), Verdict::Unchanged, Verdict::Unchanged, Verdict::Unchanged] {
        scene.answer(ROOT, "done");
        scene.judge(verdict);
    }
    scene.assert_limited("the workspace has not changed since");
}

#[test]
fn mail_waits_for_the_gates_and_an_interrupt_ends_them() {
    let mut scene = pursuing(None, gated());
    scene.answer(ROOT, "done");
    scene.send(USER_OUTBOX, ROOT, "one more thing");
    assert!(!scene.is_asking());
    scene.judge(ran(true));
    scene.answer(ROOT, "done too");
    let ticket = scene.agent(ROOT).gate_ticket().unwrap();
    scene.control(ROOT, Control::Interrupt);
    scene.input(ROOT, Input::GatesFinished { ticket, verdict: ran(false) });
    assert_eq!(scene.agent(ROOT).settled_outcome(), Some(&Outcome::Interrupted));
}

#[test]
fn with_a_goal_a_run_needs_both_the_goal_and_the_gates() {
    let mut scene = pursuing(goal(None), gated());
    scene.answer(ROOT, "not yet");
    scene.judge(ran(true));
    scene.act(ROOT, |step| step.complete_goal()).unwrap();
    scene.answer(ROOT, "done");
    scene.judge(ran(false));
    assert!(scene.news(ROOT).last().unwrap().contains("oops"));
    scene.answer(ROOT, "mended");
    scene.judge(ran(true));
    assert_eq!(scene.agent(ROOT).settled_outcome(), Some(&Outcome::Answered { answer: "mended".into() }));
}

#[test]
fn with_no_gate_a_run_ends_with_its_goal_or_at_a_limit() {
    let mut scene = pursuing(goal(None), Some(Autonomy::default()));
    scene.act(ROOT, |step| step.complete_goal()).unwrap();
    scene.answer(ROOT, "done");
    assert!(scene.is_settled(ROOT));

    scene.send(USER_OUTBOX, ROOT, "polish it");
    (0..4).for_each(|_| scene.answer(ROOT, "done"));
    scene.assert_limited("no --autonomous-gate");
}

#[test]
fn one_call_over_and_over_earns_a_note_and_then_ends_the_turn() {
    let place = "File \"<cell #>\"";
    for (status, output, note_at, limit) in
        [(CellStatus::Error, place, 5, 20), (CellStatus::Ok, place, 32, 64), (CellStatus::Ok, "", 62, 125)]
    {
        let mut scene = Scene::new();
        scene.limits.max_steps = 500;
        for count in 1..=limit {
            scene.run_cell("again", status, output, 1);
            assert_eq!(scene.news(ROOT).concat().contains("the same call"), count == note_at);
        }
        scene.assert_limited("repeated one call");
    }
}

#[test]
fn counters_and_pollers_are_no_repeats() {
    for (code, output, millis) in
        [("x += 1", "", 1), ("sleep(1); look()", "busy", 1_000), ("wait()", "busy", 60_000)]
    {
        let mut scene = Scene::new();
        scene.limits.max_steps = 500;
        (0..200).for_each(|_| scene.run_cell(code, CellStatus::Ok, output, millis));
        assert!(scene.is_asking() && !scene.news(ROOT).concat().contains("the same call"));
    }
}

#[test]
fn calls_that_take_turns_are_repeats_unless_one_of_them_waits() {
    for (status, pairs) in [(CellStatus::Error, 10), (CellStatus::Ok, 32)] {
        let mut scene = Scene::new();
        scene.limits.max_steps = 500;
        scene.run_cell("look", CellStatus::Error, "missing", 1);
        for _ in 0..pairs {
            scene.run_cell("try", status, "the same", 1);
            scene.run_cell("look", CellStatus::Error, "missing", 1);
        }
        scene.assert_limited("repeated one call");
    }

    let mut scene = Scene::new();
    scene.limits.max_steps = 500;
    for _ in 0..200 {
        scene.run_cell("sleep(1)", CellStatus::Ok, "", 1_000);
        scene.run_cell("look", CellStatus::Ok, "busy", 1);
    }
    assert!(scene.is_asking());
}

#[test]
fn the_cache_reads_of_children_do_not_count_as_an_autonomous_runs_tokens() {
    let mut scene = pursuing(None, gated());
    let child = scene.spawn(ROOT, "helper");
    let usage = troupe_protocol::conversation::Usage {
        input: 90_000,
        cache_read: 89_000,
        output: 10,
        ..Default::default()
    };
    scene
        .reply(child, troupe_protocol::conversation::ModelReply { usage, ..crate::fixtures::answer("done") });
    assert_eq!(scene.agent(ROOT).autonomy().unwrap().tokens_used, 1_010);
}
