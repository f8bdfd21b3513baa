//! When a context is compacted, what stays in it, and what happens in the middle.

use serde_json::json;
use troupe_core::{Effect, Input};
use troupe_protocol::{
    RefusalKind,
    agent::Outcome,
    budget::Meter,
    conversation::{Image, Message, ModelReply},
    limits::{FRAME_BYTES, IMAGE_BYTES},
    mail::{Control, DeliveryStatus},
};

use super::scene::{NODE, ROOT, Scene, USER_OUTBOX};
use crate::fixtures::{answer, calls, replay};

fn scene(window: u64) -> Scene {
    let mut scene = Scene::new();
    scene.limits.context_window = Some(window);
    scene
}

fn prompt(scene: &Scene) -> String {
    serde_json::to_string(scene.agent(ROOT).messages()).unwrap()
}

fn tokens(scene: &Scene) -> u64 {
    scene.agent(ROOT).context_use(None).tokens
}

fn is_compacting(scene: &Scene) -> bool {
    scene.agent(ROOT).summary().unwrap().activity == "compacting its context"
}

fn work(scene: &mut Scene, name: &str) {
    scene.call(ROOT, &[name]);
    scene.finish_cell(ROOT, &format!("output of {name} {}", "x".repeat(6_000)));
}

fn fill(scene: &mut Scene) {
    for step in 0..100 {
        if is_compacting(scene) {
            return;
        }
        work(scene, &format!("step-{step}"));
    }
    panic!("it never compacted");
}

fn overflow(scene: &mut Scene) {
    let attempt = scene.member(ROOT).request.take().expect("a request");
    scene.input(ROOT, Input::RequestFailed { attempt, refusal: RefusalKind::Overflow.because("too long") });
}

#[test]
fn the_task_the_instructions_and_the_children_outlast_every_compaction() {
    let mut scene = scene(32_000);
    scene.limits.max_output_tokens = Some(12_000);
    scene.spawn(ROOT, "auditor");
    scene.send(USER_OUTBOX, ROOT, "never touch main");
    for round in 0..5 {
        fill(&mut scene);
        assert!(tokens(&scene) < 22_000, "the reply has no room");
        let request = scene.agent(ROOT).summary_request().unwrap();
        assert!(request.len() < 60_000 && (round == 0 || request.contains(&format!("gist-{}", round - 1))));
        scene.summarize(ROOT, &format!("gist-{round}"));
        let prompt = prompt(&scene);
        for kept in ["user]\\nwork", "never touch main", "auditor: running", "gist-"] {
            assert_eq!(prompt.matches(kept).count(), 1, "{kept}");
        }
        assert!(tokens(&scene) < 8_000 && scene.member(ROOT).request.is_some());
    }
    assert_eq!(replay(ROOT, &scene.members[&ROOT].journal), *scene.agent(ROOT));
}

#[test]
fn a_summary_that_will_not_do_gives_way_to_an_outline() {
    let replies = [
        Err(RefusalKind::Overflow.because("too long")),
        Ok(answer(" ")),
        Ok(answer(&"useless ".repeat(20_000))),
        Ok(ModelReply { truncated: true, ..answer("useless") }),
    ];
    for reply in replies {
        let mut scene = scene(32_000);
        fill(&mut scene);
        scene.end_compaction(ROOT, reply);
        let compacted = scene.agent(ROOT).last_compaction().unwrap();
        assert!(compacted.fallback.is_some() && compacted.tokens_after < compacted.tokens_before / 2);
        assert!(prompt(&scene).contains("[cell] step-3") && !prompt(&scene).contains("useless"));
        assert!(scene.member(ROOT).request.is_some());
    }
}

#[test]
fn mail_that_lands_meanwhile_is_heard_once_in_the_next_request() {
    let mut scene = scene(32_000);
    fill(&mut scene);
    let letter = scene.send(USER_OUTBOX, ROOT, "late news");
    assert_eq!(scene.receipt(letter), DeliveryStatus::Queued);
    scene.summarize(ROOT, "gist");
    assert_eq!(scene.receipt(letter), DeliveryStatus::Delivered);
    assert_eq!(prompt(&scene).matches("late news").count(), 1);
}

#[test]
fn a_compaction_under_a_budget_is_not_taken_for_a_wait_for_tokens() {
    let mut scene = scene(32_000);
    fill(&mut scene);
    scene.act(ROOT, |step| step.set_budget(Meter::Tokens, Some(12_000))).unwrap();
    assert!(is_compacting(&scene) && !scene.is_settled(ROOT));
    scene.summarize(ROOT, "gist");
    assert!(scene.member(ROOT).request.is_some());
}

#[test]
fn an_overflow_teaches_the_window() {
    let mut scene = scene(200_000);
    (0..10).for_each(|step| work(&mut scene, &step.to_string()));
    let refused = tokens(&scene);
    overflow(&mut scene);
    scene.summarize(ROOT, "gist");
    assert_eq!(scene.agent(ROOT).context_use(Some(200_000)).window, refused);
    fill(&mut scene);
    assert!(tokens(&scene) < refused);
}

#[test]
fn overflows_that_nothing_mends_end_in_one_failure_with_a_remedy() {
    let mut scene = scene(200_000);
    (0..30).for_each(|step| work(&mut scene, &step.to_string()));
    for _ in 0..10 {
        if !scene.is_settled(ROOT) {
            overflow(&mut scene);
            scene.summarize(ROOT, "gist");
        }
    }
    let outcome = scene.agent(ROOT).settled_outcome();
    assert!(matches!(outcome, Some(Outcome::Failed { reason }) if reason.contains("/model")), "{outcome:?}");
    scene.send(USER_OUTBOX, ROOT, "again");
    assert_eq!(scene.agent(ROOT).context_use(Some(200_000)).window, 200_000);
}

#[test]
fn a_letter_or_a_call_larger_than_the_window_is_cut_with_a_pointer() {
    let mut scene = scene(8_000);
    scene.answer(ROOT, "ready");
    scene.send(USER_OUTBOX, ROOT, &format!("first{}last", "界".repeat(80_000)));
    scene.summarize(ROOT, "gist");
    assert!(["first", "last", "cut here"].iter().all(|part| prompt(&scene).contains(part)));
    assert!(tokens(&scene) < 6_400);

    let mut reply = calls(&["big"]);
    reply.calls[0].arguments = json!({ "code": "x = 1\n".repeat(20_000) }).to_string();
    (reply.echo, reply.calls[0].echo) = (Some(json!("signed")), Some(json!("signed")));
    scene.reply(ROOT, reply);
    scene.finish_cell(ROOT, &"y".repeat(100_000));
    scene.summarize(ROOT, "gist");
    assert!(tokens(&scene) < 6_400 && !prompt(&scene).contains("signed"));
    let [.., reply, _] = scene.agent(ROOT).messages() else { panic!() };
    let Message::Assistant(reply) = &**reply else { panic!("{reply:?}") };
    assert!(serde_json::from_str::<serde_json::Value>(&reply.calls[0].arguments).is_ok());
}

#[test]
fn old_pictures_go_before_a_request_outgrows_a_frame() {
    let mut scene = scene(1_000_000);
    let picture = Image { media_type: "image/png".into(), data: "A".repeat(IMAGE_BYTES).into() };
    for step in 0..9 {
        scene.call(ROOT, &[&step.to_string()]);
        scene.act(ROOT, |step| step.attach(picture.clone())).unwrap();
        scene.finish_cell(ROOT, "");
        scene.summarize(ROOT, "gist");
        let counts = scene.agent(ROOT).messages().iter().map(|message| match &**message {
            Message::Tool { images, .. } => images.len(),
            _ => 0,
        });
        let counts: Vec<usize> = counts.collect();
        assert!(counts.iter().sum::<usize>() * IMAGE_BYTES < FRAME_BYTES && counts.last() == Some(&1));
    }
}

#[test]
fn an_interrupt_leaves_the_context_as_it_was() {
    let mut scene = scene(32_000);
    fill(&mut scene);
    let before = prompt(&scene);
    scene.control(ROOT, Control::Interrupt);
    scene.summarize(ROOT, "too late");
    assert_eq!(scene.agent(ROOT).settled_outcome(), Some(&Outcome::Interrupted));
    assert_eq!(prompt(&scene), before);
}

#[test]
fn a_crash_or_a_move_does_not_lose_a_compaction_that_was_asked_for() {
    let mut scene = scene(32_000);
    work(&mut scene, "one");
    scene.answer(ROOT, "done");
    scene.act(ROOT, |step| step.compact(Some("the ports"))).unwrap();
    assert!(is_compacting(&scene) && scene.agent(ROOT).is_busy() && !scene.agent(ROOT).is_at_rest());

    scene.effects(ROOT);
    scene.input(ROOT, Input::Recovered { running: vec![], finished: vec![], adopted: None });
    assert!(matches!(scene.effects(ROOT)[..], [Effect::Summarize(_)]));

    scene.act(ROOT, |step| step.begin_leaving(NODE, 0)).unwrap();
    scene.act(ROOT, |step| step.cut_short());
    assert!(scene.agent(ROOT).is_at_rest());
    scene.act(ROOT, |step| step.stay("no room".into()));
    assert!(scene.agent(ROOT).summary_request().unwrap().contains("the ports"));
    scene.summarize(ROOT, "gist");
    assert!(!scene.agent(ROOT).is_busy() && !prompt(&scene).contains("output of one"));
    assert_eq!(scene.agent(ROOT).settled_outcome(), Some(&Outcome::Answered { answer: "done".into() }));
}

#[test]
fn an_outage_postpones_the_summary_once() {
    let mut scene = scene(32_000);
    let outage = || Err(RefusalKind::Outage.because("no model answered"));
    fill(&mut scene);
    scene.end_compaction(ROOT, outage());
    assert!(scene.agent(ROOT).last_compaction().is_none() && scene.member(ROOT).request.is_some());

    work(&mut scene, "after");
    assert!(is_compacting(&scene));
    scene.end_compaction(ROOT, outage());
    assert!(scene.agent(ROOT).last_compaction().unwrap().fallback.is_some());
}
