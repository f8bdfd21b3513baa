//! Chains of mail with no person in them.

use troupe_protocol::{agent::Outcome, mail::DeliveryStatus};

use super::scene::{ROOT, Scene, USER_OUTBOX};

#[test]
fn a_ring_is_held_at_the_limit_until_the_user_writes() {
    let mut scene = Scene::new();
    scene.limits.max_hops = 4;
    let ring = ["a", "b", "c"].map(|name| scene.spawn(ROOT, name));
    scene.answer(ROOT, "waiting");
    let mut last = None;
    for hop in 0..5 {
        let (from, to) = (ring[hop % 3], ring[(hop + 1) % 3]);
        last = Some(scene.send(from, to, &format!("hop {}", hop + 1)));
        scene.call(to, &["listen"]);
        scene.finish_cell(to, "");
    }
    let held = last.unwrap();
    assert_eq!(scene.receipt(held), DeliveryStatus::Queued);

    scene.answer(held.to, "done");
    ring.into_iter().filter(|&id| id != held.to).for_each(|id| scene.answer(id, "done"));
    assert!(
        matches!(scene.agent(ROOT).settled_outcome(), Some(Outcome::Limited { reason }) if reason.contains("max_message_hops"))
    );

    scene.send(USER_OUTBOX, ROOT, "carry on");
    assert_eq!(scene.receipt(held), DeliveryStatus::Delivered);
    assert!(scene.news(held.to).last().unwrap().ends_with("hop 5"));
    assert!(scene.news(ROOT).last().unwrap().ends_with("carry on"));
}
