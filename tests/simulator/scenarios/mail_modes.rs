//! When a letter enters the context, and what its receipt says.

use troupe_core::Input;
use troupe_protocol::{
    RefusalKind,
    agent::Status,
    conversation::CellStatus,
    mail::{
        Control,
        DeliveryStatus::{Delivered, Failed, Queued},
        Mode,
    },
};

use super::scene::{ROOT, Scene, USER_OUTBOX};
use crate::fixtures::{LIMITS, START, context, result};

#[test]
fn every_mode_starts_a_turn_in_an_idle_agent() {
    for mode in [Mode::Auto, Mode::Steer, Mode::FollowUp] {
        let mut scene = Scene::new();
        scene.answer(ROOT, "done");
        let id = scene.try_send(USER_OUTBOX, ROOT, "more", mode).unwrap();
        scene.check(ROOT, &["> done", "[mail from user] more"]);
        assert_eq!((scene.receipt(id), scene.status(ROOT)), (Delivered, Status::Running));
    }
}

#[test]
fn a_busy_agent_hears_steering_after_its_cell_and_a_follow_up_after_its_answer() {
    let mut scene = Scene::new();
    scene.call(ROOT, &["build"]);
    let ids = [("later", Mode::FollowUp), ("auto", Mode::Auto), ("steer", Mode::Steer)]
        .map(|(text, mode)| scene.try_send(USER_OUTBOX, ROOT, text, mode).unwrap());
    assert_eq!(ids.map(|id| scene.receipt(id)), [Queued; 3]);

    scene.finish_cell(ROOT, "ok");
    scene.check(ROOT, &["> build", "= ok", "[mail from user] auto", "[mail from user] steer"]);
    assert_eq!(ids.map(|id| scene.receipt(id)), [Queued, Delivered, Delivered]);

    scene.answer(ROOT, "done");
    scene.check(ROOT, &["> done", "[mail from user] later"]);
    assert_eq!(scene.receipt(ids[0]), Delivered);
}

#[test]
fn mail_that_lands_during_the_last_request_starts_another_turn() {
    let mut scene = Scene::new();
    scene.send(USER_OUTBOX, ROOT, "wait");
    scene.answer(ROOT, "done");
    scene.check(ROOT, &["> done", "[mail from user] wait"]);
    assert!(!scene.is_settled(ROOT));
}

#[test]
fn mail_to_a_stopped_agent_is_refused_or_held_until_the_user_resumes_it() {
    let (mut scene, child) = Scene::with_child("a");
    scene.unreachable.insert(ROOT);
    let held = scene.send(ROOT, child, "early");
    scene.control(child, Control::Stop);
    assert_eq!(scene.try_send(ROOT, child, "late", Mode::Auto).unwrap_err().kind, RefusalKind::Failed);
    scene.reconnect();
    assert!(scene.news(ROOT)[0].contains("wait unread: the receiver is stopped"));
    assert_eq!((scene.receipt(held), scene.status(child)), (Queued, Status::Stopped));

    scene.send(USER_OUTBOX, child, "go on");
    let note = "[notice from Troupe] Your work was cut short: the user stopped you.";
    scene.check(child, &[note, "[mail from parent root] early", "[mail from user] go on"]);
    assert_eq!(scene.receipt(held), Delivered);
}

#[test]
fn deleting_the_receiver_fails_the_receipt_and_wakes_the_sender() {
    let (mut scene, child) = Scene::with_child("a");
    let id = scene.send(ROOT, child, "unread");
    scene.control(child, Control::Delete);
    let failed = "failed: the receiver was deleted before it read them";
    scene.check(
        ROOT,
        &[
            &format!("[notice from Troupe] Your messages to a {failed}. Their ids: {id}."),
            "[notice from Troupe] Your child a was deleted by the user before it answered.",
        ],
    );
    assert_eq!(scene.receipt(id), Failed);
}

#[test]
fn a_sender_that_deleted_the_receiver_itself_stays_settled() {
    let (mut scene, parent) = Scene::with_child("a");
    let child = scene.spawn(parent, "b");
    scene.unreachable.insert(child);
    let id = scene.send(parent, child, "unread");
    scene.act(parent, |step| step.delete_child(child));
    scene.answer(parent, "done");
    assert!(scene.is_settled(parent));

    scene.reconnect();
    assert!(scene.is_settled(parent));
    assert_eq!(scene.receipt(id), Failed);
    scene.send(USER_OUTBOX, parent, "more");
    assert!(scene.news(parent)[1].contains(&id.to_string()));
}

#[test]
fn an_ack_can_wait_for_a_commit_only_if_no_parcel_follows_it() {
    for follows in [false, true] {
        let mut scene = Scene::new();
        scene.unreachable.insert(ROOT);
        scene.send(USER_OUTBOX, ROOT, "first");
        let parcel = scene.agent(USER_OUTBOX).parcel(ROOT);
        if follows {
            scene.send(USER_OUTBOX, ROOT, "second");
        }
        scene.step(ROOT, |step| step.deliver(&parcel)).unwrap();
        let ack = scene.agent(ROOT).ack(&parcel);
        let mut step = scene.member(USER_OUTBOX).agent.step(context(START, false, LIMITS));
        step.input(Input::Acked { to: ROOT, ack });
        assert_eq!(step.finish().can_wait(), !follows);
    }
}

#[test]
fn a_result_may_share_a_later_sync_only_if_no_cell_follows_it() {
    for (codes, may_share) in [(&["one"][..], true), (&["one", "two"], false)] {
        let mut scene = Scene::new();
        scene.call(ROOT, codes);
        let cell = scene.member(ROOT).cell.unwrap();
        let mut step = scene.member(ROOT).agent.step(context(START, true, LIMITS));
        step.input(Input::CellFinished { cell, result: result(CellStatus::Ok, "") });
        assert_eq!(step.finish().only_asks_after_a_cell(), may_share);
    }
}
