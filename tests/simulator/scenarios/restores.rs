//! Going on after a worker or a kernel was lost.

use troupe_core::{Effect, Input, Takeover};
use troupe_protocol::{
    agent::Workspace,
    conversation::{CellStatus, MissingName, Restored},
    mail::Control,
};

use super::scene::{NODE, ROOT, Scene, USER_OUTBOX};
use crate::fixtures::{LIMITS, START, answer, context, result};

fn after_cells(codes: &[&str]) -> Scene {
    let mut scene = Scene::new();
    scene.call(ROOT, codes);
    codes.iter().for_each(|_| scene.finish_cell(ROOT, ""));
    scene.news(ROOT);
    scene.effects(ROOT);
    scene
}

fn restore(scene: &mut Scene, restored: Restored) {
    assert_eq!(scene.effects(ROOT).last(), Some(&Effect::RestoreKernel));
    scene.kernel_live = true;
    scene.input(ROOT, Input::KernelStarted(restored));
    scene.input(ROOT, Input::KernelReady);
    assert!(matches!(scene.effects(ROOT)[..], [Effect::Ask(_)]));
}

#[test]
fn before_its_next_cell_the_model_learns_what_a_restore_lacks() {
    let mut scene = after_cells(&["saved = 1", "train()"]);
    scene.act(ROOT, |step| step.exec("peek()".into())).unwrap();
    scene.finish_cell(ROOT, "");
    scene.call(ROOT, &["deploy()"]);
    scene.kernel_live = false;
    scene.input(ROOT, Input::Recovered { running: vec![], finished: vec![], adopted: None });
    let missing = vec![MissingName { name: "log".into(), reason: "it is an open file".into() }];
    restore(
        &mut scene,
        Restored { through_cell: 1, mid_cell: true, missing, remarks: vec!["The folder is gone.".into()] },
    );

    let closed = "= This cell was interrupted: its node or kernel restarted while it ran. It may have had some or all of its effects, and is not run again.";
    let note = "[notice from Troupe] Your kernel was replaced, and its variables restored. Its tasks and subprocesses are gone, but not its `bash()` jobs. Modules were imported afresh, so what you had set inside them is reset: attributes, patches, random seeds, options and open figures. Set those again before you rely on them.
The folder is gone.
These names are missing:
- log: it is an open file
These cells came after the last save. What they did to files stands; what they did to variables is lost:
- `train()` (saved while it ran, so the variables show a part of its work)
- a cell that the user ran
- `deploy()`";
    scene.check(ROOT, &["> deploy()", closed, note]);
}

#[test]
fn a_reply_that_outlives_its_worker_is_not_asked_for_again() {
    let mut scene = Scene::new();
    let [Effect::Ask(attempt)] = scene.effects(ROOT)[..] else { panic!("no request") };

    scene.act(ROOT, |step| {
        step.input(Input::Recovered { running: vec![], finished: vec![], adopted: None });
        step.input(Input::Replied { attempt, reply: answer("done") });
    });

    assert_eq!(scene.effects(ROOT), []);
    assert!(scene.is_settled(ROOT));
}

#[test]
fn a_kernel_that_slept_is_announced_before_the_next_request() {
    let mut scene = after_cells(&["x = 1"]);
    scene.answer(ROOT, "done");
    scene.kernel_live = false;
    scene.send(USER_OUTBOX, ROOT, "more");
    restore(&mut scene, Restored { through_cell: 1, ..Restored::default() });
    let news = scene.news(ROOT).concat();
    assert!(news.contains("Your kernel was replaced") && news.contains("random seeds"), "{news}");
}

#[test]
fn a_kernel_that_slept_on_a_lost_node_says_what_its_copy_lacks() {
    let mut scene = after_cells(&["x = 1", "x = 2"]);
    scene.answer(ROOT, "done");
    scene.kernel_live = false;
    let takeover = Takeover {
        node: NODE,
        epoch: 1,
        lost: "old",
        workspace: Workspace::Empty,
        copied: START,
        unreadable: Default::default(),
    };
    scene.member(ROOT).agent.step(context(START, false, LIMITS)).take_over(takeover);
    scene.send(USER_OUTBOX, ROOT, "more");
    restore(&mut scene, Restored { through_cell: 1, ..Restored::default() });
    let news = scene.news(ROOT).concat();
    assert!(news.contains("what they did to variables is lost:\n- `x = 2`"), "{news}");
}

#[test]
fn a_new_worker_takes_over_a_cell_that_runs_or_has_finished() {
    let mut scene = Scene::new();
    scene.call(ROOT, &["slow"]);
    scene.effects(ROOT);
    scene.input(ROOT, Input::Recovered { running: vec![1], finished: vec![], adopted: None });
    assert_eq!(scene.effects(ROOT), []);
    scene.input(
        ROOT,
        Input::Recovered {
            running: vec![],
            finished: vec![(1, result(CellStatus::Ok, "ok"))],
            adopted: None,
        },
    );
    scene.check(ROOT, &["> slow", "= ok"]);
}

#[test]
fn a_cell_that_an_adopted_kernel_never_got_is_run_and_one_that_it_may_have_begun_is_not() {
    for (last_begun, is_run) in [(Some(0), true), (Some(1), false), (None, false)] {
        let mut scene = Scene::new();
        scene.call(ROOT, &["x = 1"]);
        scene.effects(ROOT);
        scene.input(ROOT, Input::Recovered { running: vec![], finished: vec![], adopted: last_begun });
        let again = Effect::RunCell { cell: 1, code: "x = 1".into(), by_user: false };
        assert_eq!(scene.effects(ROOT).contains(&again), is_run, "{last_begun:?}");
        assert_eq!(scene.news(ROOT).concat().contains("interrupted"), !is_run);
    }
}

#[test]
fn a_new_worker_closes_a_kernel_that_outlived_a_stop() {
    let mut scene = Scene::new();
    scene.call(ROOT, &["endless"]);
    scene.control(ROOT, Control::Stop);
    let closes = |scene: &mut Scene, running: &[u64]| {
        scene.effects(ROOT);
        scene.input(ROOT, Input::Recovered { running: running.to_vec(), finished: vec![], adopted: None });
        scene.effects(ROOT).contains(&Effect::CloseKernel)
    };
    assert!(closes(&mut scene, &[1]) && closes(&mut scene, &[]));
    let exec = scene.act(ROOT, |step| step.exec("look()".into())).unwrap();
    assert!(!closes(&mut scene, &[exec]));
}

#[test]
fn a_stop_and_a_resume_in_one_step_restore_the_kernel_first() {
    let mut scene = after_cells(&["x = 1"]);
    scene.unreachable.insert(ROOT);
    scene.control(ROOT, Control::Stop);
    scene.send(USER_OUTBOX, ROOT, "go on");
    scene.reconnect();
    assert_eq!(
        scene.effects(ROOT),
        [Effect::CancelRequest, Effect::CloseKernel, Effect::KillJobs, Effect::RestoreKernel]
    );
}

#[test]
fn a_cell_written_for_a_kernel_that_was_replaced_is_not_run() {
    for through_cell in [1, 0] {
        let mut scene = after_cells(&["x = 1"]);
        scene.kernel_live = false;
        scene.call(ROOT, &["print(x)"]);
        assert_eq!(scene.effects(ROOT), [Effect::RestoreKernel]);
        scene.kernel_live = true;
        scene.input(ROOT, Input::KernelStarted(Restored { through_cell, ..Restored::default() }));
        scene.input(ROOT, Input::KernelReady);
        assert!(matches!(scene.effects(ROOT)[..], [Effect::Ask(_)]));
        assert!(scene.news(ROOT).concat().contains("not run"));
    }
}
