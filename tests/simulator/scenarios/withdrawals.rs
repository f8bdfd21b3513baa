//! A user takes a waiting letter back.

use troupe_core::Input;
use troupe_protocol::{
    CommandId, MessageId, Refusal,
    mail::{
        DeliveryStatus::{Delivered, Failed},
        Mode,
    },
};

use super::scene::{ROOT, Scene, USER_OUTBOX};

fn withdraw(scene: &mut Scene, command: u64, id: MessageId) -> Result<String, Refusal> {
    scene.act(id.to, |step| step.withdraw(CommandId(command), id))
}

#[test]
fn a_withdrawn_letter_comes_back_once_and_is_never_heard() {
    let mut scene = Scene::new();
    let long = "界".repeat(1_000);
    let [regretted, kept] =
        [&long, "kept"].map(|text| scene.try_send(USER_OUTBOX, ROOT, text, Mode::FollowUp).unwrap());
    let waiting = scene.agent(ROOT).waiting_messages();
    assert_eq!((waiting[0].id, waiting[0].head.len(), waiting[0].bytes), (Some(regretted), 510, 3_000));

    assert_eq!(withdraw(&mut scene, 1, regretted).unwrap(), long);
    assert_eq!(withdraw(&mut scene, 1, regretted).unwrap(), long, "a client that lost the answer asks again");
    assert!(withdraw(&mut scene, 2, regretted).unwrap_err().message.contains("withdrawn already"));

    scene.answer(ROOT, "done");
    scene.check(ROOT, &["> done", "[mail from user] kept"]);
    assert!(withdraw(&mut scene, 3, kept).unwrap_err().message.contains("already heard"));
    assert_eq!([regretted, kept].map(|id| scene.receipt(id)), [Failed, Delivered]);
}

#[test]
fn an_ack_that_overtakes_the_news_of_a_withdrawal_does_not_call_the_letter_delivered() {
    let mut scene = Scene::new();
    scene.unreachable.insert(USER_OUTBOX);
    let id = scene.send(USER_OUTBOX, ROOT, "oops");
    assert!(withdraw(&mut scene, 1, id).unwrap_err().message.contains("has not reached"));

    let parcel = scene.agent(USER_OUTBOX).parcel(ROOT);
    scene.step(ROOT, |step| step.deliver(&parcel)).unwrap();
    withdraw(&mut scene, 1, id).unwrap();
    let ack = scene.agent(ROOT).ack(&parcel);
    scene.input(USER_OUTBOX, Input::Acked { to: ROOT, ack });
    assert_eq!(scene.receipt(id), Failed);
}

#[test]
fn an_agents_letter_cannot_be_withdrawn() {
    let (mut scene, child) = Scene::with_child("helper");
    let id = scene.send(ROOT, child, "hurry");
    assert!(withdraw(&mut scene, 1, id).unwrap_err().message.contains("Only a user's"));
    assert_eq!(scene.agent(child).waiting_messages().len(), 1);
}
