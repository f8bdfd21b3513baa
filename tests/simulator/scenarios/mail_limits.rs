//! How much mail may be sent, may wait, and goes into one request.

use troupe_core::Event;
use troupe_protocol::{
    RefusalKind,
    conversation::{ModelReply, Usage},
    limits::{MESSAGE_BYTES, WAITING_MESSAGES},
    mail::{Control, Mode},
};

use super::scene::{ROOT, Scene, USER_OUTBOX};
use crate::fixtures::answer;

/// The number of letters that each request adds, until none wait.
fn batches(scene: &mut Scene, reply: &ModelReply) -> Vec<usize> {
    let mut batches = Vec::new();
    scene.member(ROOT).journal.clear();
    while !scene.is_settled(ROOT) {
        scene.reply(ROOT, reply.clone());
        scene.summarize(ROOT, "summary");
        let journal = std::mem::take(&mut scene.member(ROOT).journal);
        batches.push(journal.iter().filter(|(_, event)| matches!(event, Event::Heard { .. })).count());
    }
    batches
}

#[test]
fn fifty_answers_that_wait_together_arrive_in_one_request() {
    let mut scene = Scene::new();
    for number in 0..50 {
        let child = scene.spawn(ROOT, &format!("child-{number}"));
        scene.answer(child, "found");
    }
    assert_eq!(batches(&mut scene, &answer("seen")), [50, 0]);
}

#[test]
fn a_request_takes_the_mail_that_fits_and_always_one_letter() {
    // In the fullest context the first letter brings on a compaction, which makes room for three more.
    let cases = [(20_000, [3, 2, 0].as_slice()), (79_000, &[4, 1, 0]), (0, &[4, 1, 0])];
    for (input, expected) in cases {
        let mut scene = Scene::new();
        scene.limits.context_window = Some(100_000);
        for _ in 0..5 {
            scene.send(USER_OUTBOX, ROOT, &"x".repeat(50_000));
        }
        let reply = ModelReply { usage: Usage::new(input, 0), ..answer("seen") };
        assert_eq!(batches(&mut scene, &reply), expected, "with {input} tokens in use");
    }
}

#[test]
fn a_server_that_reports_no_usage_does_not_make_the_context_look_empty() {
    let mut scene = Scene::new();
    scene.limits.context_window = Some(100_000);
    for _ in 0..6 {
        scene.send(USER_OUTBOX, ROOT, &"x".repeat(50_000));
    }
    assert_eq!(batches(&mut scene, &answer("seen")), [4, 2, 0]);
    assert!(scene.agent(ROOT).last_compaction().is_some());
}

#[test]
fn a_letter_is_neither_empty_nor_past_the_size_limit() {
    let mut scene = Scene::new();
    let mut refusal =
        |text: &str| scene.try_send(USER_OUTBOX, ROOT, text, Mode::Auto).err().map(|refusal| refusal.kind);
    assert_eq!(refusal(" \n"), Some(RefusalKind::Usage));
    assert_eq!(refusal(&"x".repeat(MESSAGE_BYTES)), None);
    assert_eq!(refusal(&"x".repeat(MESSAGE_BYTES + 1)), Some(RefusalKind::Limit));
}

#[test]
fn only_so_many_letters_wait_and_the_user_can_still_resume_their_receiver() {
    for reachable in [true, false] {
        let (mut scene, child) = Scene::with_child("a");
        scene.unreachable.extend((!reachable).then_some(child));
        for _ in 0..WAITING_MESSAGES {
            scene.send(ROOT, child, "hello");
        }
        assert_eq!(scene.try_send(ROOT, child, "one more", Mode::Auto).unwrap_err().kind, RefusalKind::Limit);

        scene.reconnect();
        scene.control(child, Control::Stop);
        scene.send(USER_OUTBOX, child, "go on");
        assert_eq!(
            scene.news(child).iter().filter(|news| news.starts_with("[mail")).count(),
            WAITING_MESSAGES + 1
        );
        scene.send(ROOT, child, "one more");
    }
}
