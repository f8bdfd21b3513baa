//! What a parent is told when a child settles.

use troupe_core::{Effect, Input, ResultMode};
use troupe_protocol::{agent::Outcome, mail::Control};

use super::scene::{ROOT, Scene, USER_OUTBOX};

const FINISHED: &str = "[notice from child a] It finished:\n42";

#[test]
fn the_result_mode_decides_between_notice_and_file() {
    let in_file = "[notice from child a] It finished. Its answer is in /sessions/0000000000000002/results/0000000000000003.md";
    let cases = [
        (ResultMode::FileAndMessage, FINISHED, true),
        (ResultMode::Message, FINISHED, false),
        (ResultMode::File, in_file, true),
    ];
    for (mode, notice, is_written) in cases {
        let (mut scene, child) = Scene::with_child("a");
        scene.limits.result_mode = mode;
        scene.answer(child, "42");
        scene.check(ROOT, &[notice]);
        assert_eq!(scene.effects(ROOT).contains(&Effect::WriteResult(child)), is_written);
    }
}

#[test]
fn a_long_answer_is_cut_and_says_where_the_rest_is() {
    let (mut scene, child) = Scene::with_child("a");
    scene.answer(child, &"界".repeat(10_000));
    let notice = scene.news(ROOT).remove(0);
    assert!(notice.len() < 17_000);
    assert!(
        notice.ends_with(&format!(
            "界\n[cut; the whole answer is in {}]",
            scene.agent(ROOT).result_path(child)
        ))
    );
}

#[test]
fn a_child_is_quiet_only_if_its_last_cell_wrote_to_the_parent() {
    for (cells, expected) in [(&["write"][..], &["> seen"][..]), (&["write", "other"], &["> seen", FINISHED])]
    {
        let (mut scene, child) = Scene::with_child("a");
        scene.call(child, cells);
        scene.send(child, ROOT, "41");
        scene.check(ROOT, &["[mail from child a] 41"]);
        scene.answer(ROOT, "seen");
        cells.iter().for_each(|_| scene.finish_cell(child, ""));
        scene.answer(child, "42");
        scene.check(ROOT, expected);
        assert_eq!(scene.is_settled(ROOT), cells.len() == 1);
    }
}

#[test]
fn a_failure_is_told_even_after_mail_and_after_the_parent_took_it() {
    let mut scene = Scene::new();
    let child = scene.spawn(ROOT, "a");
    scene.call(child, &["write"]);
    scene.send(child, ROOT, "41");
    scene.finish_cell(child, "");
    scene.fail_request(child, "no quota");
    assert!(scene.act(ROOT, |step| step.take_outcomes(&["a".into()])).unwrap().is_some());
    scene.answer(ROOT, "done");
    scene.check(ROOT, &["> done", "[mail from child a] 41", "[notice from child a] It failed: no quota"]);
}

#[test]
fn taking_an_answer_withdraws_its_notice() {
    let mut scene = Scene::new();
    let child = scene.spawn(ROOT, "a");
    let take = |scene: &mut Scene| scene.act(ROOT, |step| step.take_outcomes(&["a".into()])).unwrap();
    assert!(take(&mut scene).is_none());
    scene.answer(child, "42");
    assert_eq!(take(&mut scene).unwrap()[0].outcome, Outcome::Answered { answer: "42".into() });
    scene.answer(ROOT, "done");
    scene.check(ROOT, &["> done"]);
    assert!(scene.is_settled(ROOT));
}

#[test]
fn a_child_that_waits_for_its_own_child_is_not_settled() {
    let (mut scene, child) = Scene::with_child("a");
    let grandchild = scene.spawn(child, "b");
    scene.answer(child, "waiting");
    scene.answer(grandchild, "41");
    scene.check(ROOT, &[]);
    scene.answer(child, "42");
    scene.check(ROOT, &[FINISHED]);
}

#[test]
fn a_childs_answer_wakes_an_interrupted_parent() {
    let mut scene = Scene::new();
    let child = scene.spawn(ROOT, "a");
    scene.control(ROOT, Control::Interrupt);
    scene.answer(child, "42");
    scene.check(ROOT, &["[notice from Troupe] The user interrupted your last turn.", FINISHED]);
}

#[test]
fn a_child_that_is_given_up_is_reported_even_when_idle() {
    let (mut scene, child) = Scene::with_child("a");
    scene.answer(child, "42");
    scene.answer(ROOT, "done");
    for _ in 0..2 {
        scene.input(child, Input::RestartsExhausted { reason: "it keeps crashing".into() });
    }
    scene.answer(ROOT, "seen");
    scene.check(ROOT, &[FINISHED, "> done", "[notice from child a] It failed: it keeps crashing", "> seen"]);
}

#[test]
fn a_lost_child_fails_once_and_mail_to_it_is_not_waited_for() {
    let (mut scene, child) = Scene::with_child("a");
    scene.answer(child, "42");
    scene.unreachable.insert(child);
    scene.send(ROOT, child, "more");
    scene.answer(ROOT, "waiting");
    for _ in 0..2 {
        scene.act(USER_OUTBOX, |user_outbox| user_outbox.report_lost(ROOT, child, "it is damaged".into()));
    }
    scene.answer(ROOT, "done");
    scene.check(ROOT, &[FINISHED, "> waiting", "[notice from child a] It failed: it is damaged", "> done"]);
    assert!(scene.is_settled(ROOT));
}
