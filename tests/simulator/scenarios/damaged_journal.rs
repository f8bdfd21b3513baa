//! A journal that has lost any one record still loads, and its family still finishes.

use troupe_core::{Effect, Event, Input};
use troupe_protocol::{
    AgentId,
    conversation::{ModelReply, ToolCall},
    mail::{Control, Mode},
};

use super::scene::{Member, ROOT, Scene, USER_OUTBOX};
use crate::fixtures::{call, replay};

const FIRST: AgentId = AgentId(3);
const SECOND: AgentId = AgentId(4);

const STORY: [fn(&mut Scene); 19] = [
    |scene| {
        let calls =
            vec![call("one"), ToolCall { arguments: "{".into(), ..call("bad") }, call("two"), call("three")];
        scene.reply(ROOT, ModelReply { calls, ..ModelReply::default() });
    },
    |scene| assert_eq!(scene.spawn(ROOT, "a"), FIRST),
    |scene| assert_eq!(scene.spawn(ROOT, "b"), SECOND),
    |scene| _ = scene.try_send(USER_OUTBOX, ROOT, "later", Mode::FollowUp).unwrap(),
    |scene| scene.finish_cell(ROOT, "1"),
    |scene| scene.finish_cell(ROOT, "2"),
    |scene| scene.finish_cell(ROOT, "3"),
    |scene| scene.answer(ROOT, "waiting"),
    |scene| scene.answer(ROOT, "still waiting"),
    |scene| scene.answer(FIRST, "found"),
    |scene| scene.call(SECOND, &["four"]),
    |scene| _ = scene.send(SECOND, FIRST, "check again"),
    |scene| scene.answer(FIRST, "checked"),
    |scene| scene.call(ROOT, &["five"]),
    |scene| scene.control(ROOT, Control::Stop),
    |scene| _ = scene.send(USER_OUTBOX, ROOT, "go on"),
    |scene| _ = scene.act(ROOT, |step| step.exec("six".into())).unwrap(),
    |scene| scene.finish_cell(ROOT, "6"),
    |scene| scene.answer(ROOT, "done"),
];

#[test]
fn any_one_record_may_be_lost_at_any_moment() {
    let mut scene = Scene::new();
    scene.limits.max_running_children = 1;
    for (moment, act) in STORY.iter().enumerate() {
        act(&mut scene);
        for (&id, member) in scene.members.iter().filter(|(id, _)| **id != USER_OUTBOX) {
            // Nothing can stand in for the first record, which says who the agent is.
            for lost in 1..member.journal.len() {
                println!("moment {moment}: {id} loses {:?}", member.journal[lost].1);
                go_on_without(scene.clone(), id, lost);
            }
        }
    }
    assert!(scene.is_settled(ROOT));
}

/// The scene checks that calls are paired in each request.
fn go_on_without(mut scene: Scene, id: AgentId, lost: usize) {
    let (now, member) = (scene.now, scene.member(id));
    let earlier_cells = codes(&member.effects);
    member.journal[lost] = (now, Event::Lost);
    *member = Member::new(replay(id, &member.journal));
    scene.input(id, Input::Recovered { running: vec![], finished: vec![], adopted: None });
    finish(&mut scene);
    scene.send(USER_OUTBOX, id, "are you there?");
    finish(&mut scene);
    assert!(scene.news(id).iter().any(|news| news.ends_with("are you there?")));
    assert!(codes(&scene.effects(id)).iter().all(|code| !earlier_cells.contains(code)), "a cell ran twice");
}

fn finish(scene: &mut Scene) {
    while let Some((&id, member)) = scene.members.iter().find(|(_, member)| member.agent.needs_kernel()) {
        if member.cell.is_some() { scene.finish_cell(id, "") } else { scene.answer(id, "done") }
    }
    for &id in scene.members.keys().filter(|id| **id != USER_OUTBOX) {
        assert!(scene.is_settled(id), "{id} never settled");
    }
}

fn codes(effects: &[Effect]) -> Vec<String> {
    let code = |effect: &Effect| match effect {
        Effect::RunCell { code, .. } => Some(code.clone()),
        _ => None,
    };
    effects.iter().filter_map(code).collect()
}
