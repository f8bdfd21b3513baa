//! Admission, the queue, timeouts, and orders that pass down a family.

use troupe_core::{ChildPlan, Input};
use troupe_protocol::{
    RefusalKind,
    agent::Status::{Deleted, Failed, Idle, Queued, Running, Stopped},
    mail::{Control, DeliveryStatus},
};

use super::scene::{ROOT, Scene, USER_OUTBOX};

#[test]
fn children_past_the_limit_start_in_order_as_others_finish() {
    let mut scene = Scene::new();
    scene.limits.max_running_children = 1;
    let children = ["a", "b", "c"].map(|name| scene.spawn(ROOT, name));
    let statuses = |scene: &Scene| children.map(|child| scene.status(child));
    assert_eq!(statuses(&scene), [Running, Queued, Queued]);

    let grandchild = scene.spawn(children[0], "own");
    scene.answer(grandchild, "the limit is for each parent");
    scene.answer(children[0], "waiting");
    scene.answer(children[0], "done");
    assert_eq!(statuses(&scene), [Idle, Running, Queued]);
    scene.act(ROOT, |step| step.delete_child(children[1]));
    assert_eq!(statuses(&scene), [Idle, Deleted, Running]);
}

#[test]
fn a_spawn_is_refused_at_the_depth_limit_or_for_its_name_or_task() {
    let (mut scene, child) = Scene::with_child("a");
    let grandchild = scene.spawn(child, "b");
    assert!(scene.agent(grandchild).profile().unwrap().system.contains("cannot spawn children."));
    let refused = [
        (grandchild, scene.plan("c"), RefusalKind::Limit),
        (ROOT, scene.plan("a"), RefusalKind::Usage),
        (ROOT, scene.plan("a/b"), RefusalKind::Usage),
        (ROOT, ChildPlan { task: " ".into(), ..scene.plan("c") }, RefusalKind::Usage),
    ];
    for (parent, plan, kind) in refused {
        let version = scene.agent(parent).version();
        assert_eq!(scene.admit(parent, plan).unwrap_err().kind, kind);
        assert_eq!(scene.agent(parent).version(), version);
    }
}

#[test]
fn a_timeout_counts_from_the_start_and_the_parent_may_try_again() {
    let mut scene = Scene::new();
    scene.limits.max_running_children = 1;
    let first = scene.spawn(ROOT, "a");
    let timed = scene.admit(ROOT, ChildPlan { timeout_millis: Some(1_500), ..scene.plan("b") }).unwrap();
    scene.now = scene.now.plus_millis(60_000);
    scene.act(ROOT, |step| step.delete_child(first));
    scene.answer(ROOT, "waiting");
    let grandchild = scene.spawn(timed, "c");
    for (millis, status) in [(1_499, Running), (1, Failed)] {
        scene.now = scene.now.plus_millis(millis);
        scene.input(timed, Input::Tick);
        assert_eq!(scene.status(timed), status);
    }
    assert_eq!(scene.status(grandchild), Failed);
    scene.check(
        ROOT,
        &["> waiting", "[notice from child b] It failed at a limit: it timed out: its timeout is 1.5 s"],
    );

    scene.send(ROOT, timed, "again");
    assert_eq!(scene.agent(timed).deadline(), Some(scene.now.plus_millis(1_500)));
    scene.send(timed, grandchild, "you too");
    assert_eq!(scene.status(grandchild), Running);
}

#[test]
fn a_late_copy_of_a_stop_does_not_undo_a_resume() {
    let (mut scene, child) = Scene::with_child("a");
    scene.unreachable.insert(ROOT);
    scene.act(USER_OUTBOX, |user_outbox| user_outbox.stop_family(&[ROOT, child], false));
    assert_eq!(scene.status(child), Stopped);
    scene.send(USER_OUTBOX, child, "go on");
    scene.reconnect();
    assert_eq!([ROOT, child].map(|id| scene.status(id)), [Stopped, Running]);
}

#[test]
fn a_stop_leaves_a_finished_agent_its_answer() {
    let mut scene = Scene::new();
    scene.answer(ROOT, "done");
    scene.control(ROOT, Control::Stop);
    assert_eq!(scene.status(ROOT), Stopped);
    let answer = troupe_protocol::agent::Outcome::Answered { answer: "done".into() };
    assert_eq!(scene.agent(ROOT).settled_outcome(), Some(&answer));
}

#[test]
fn a_stop_reaches_descendants_once_they_return_and_a_resume_does_not() {
    let (mut scene, child) = Scene::with_child("a");
    let family = [ROOT, child, scene.spawn(child, "b")];
    scene.unreachable.insert(child);
    scene.control(ROOT, Control::Stop);
    assert_eq!(family.map(|id| scene.status(id)), [Stopped, Running, Running]);
    scene.reconnect();
    assert_eq!(family.map(|id| scene.status(id)), [Stopped; 3]);
    scene.send(USER_OUTBOX, ROOT, "go on");
    assert_eq!(family.map(|id| scene.status(id)), [Running, Stopped, Stopped]);
}

#[test]
fn a_parent_waits_for_a_run_that_one_child_started_in_another() {
    let mut scene = Scene::new();
    let [writer, reader] = ["a", "b"].map(|name| scene.spawn(ROOT, name));
    scene.answer(reader, "idle");
    scene.unreachable.insert(ROOT);
    scene.send(writer, reader, "wake up");
    scene.answer(writer, "sent");
    scene.unreachable = [reader].into();
    scene.carry_mail();
    scene.answer(ROOT, "waiting");
    scene.answer(ROOT, "done");
    assert_eq!((scene.status(ROOT), scene.is_settled(ROOT)), (Idle, false));
}

#[test]
fn finished_children_that_mail_wakes_queue_for_their_places() {
    let mut scene = Scene::new();
    scene.limits.max_running_children = 2;
    let children = ["a", "b", "c", "d"].map(|name| scene.spawn(ROOT, name));
    let statuses = |scene: &Scene| children.map(|child| scene.status(child));
    children.into_iter().for_each(|child| scene.answer(child, "done"));

    scene.unreachable.insert(ROOT);
    let letters = children.map(|child| scene.send(ROOT, child, "again"));
    scene.reconnect();
    assert_eq!(statuses(&scene), [Running, Running, Queued, Queued]);
    assert_eq!(scene.receipt(letters[2]), DeliveryStatus::Queued);

    scene.answer(children[0], "done again");
    assert_eq!(statuses(&scene), [Idle, Running, Running, Queued]);
    assert_eq!(scene.receipt(letters[2]), DeliveryStatus::Delivered);
    children[1..].iter().for_each(|&child| scene.answer(child, "done again"));
    assert_eq!(statuses(&scene), [Idle; 4]);
}

#[test]
fn the_descendants_of_a_lost_agent_stop_until_the_user_resumes_them() {
    let (mut scene, child) = Scene::with_child("a");
    let family = [child, scene.spawn(child, "b")];
    scene.unreachable.insert(ROOT);
    let loss = || Input::AgentGone { agent: ROOT, reason: "its node was removed".into() };
    scene.input(child, loss());
    assert_eq!(family.map(|id| scene.status(id)), [Stopped; 2]);

    scene.send(USER_OUTBOX, child, "go on");
    scene.input(child, loss());
    assert_eq!(scene.status(child), Running);
}

#[test]
fn the_note_of_an_interrupt_is_no_waiting_message() {
    let mut scene = Scene::new();
    scene.control(ROOT, Control::Interrupt);
    assert_eq!(scene.agent(ROOT).summary().unwrap().waiting, 0);
    scene.send(USER_OUTBOX, ROOT, "go on");
    assert!(scene.news(ROOT).concat().contains("interrupted your last turn"));
}
