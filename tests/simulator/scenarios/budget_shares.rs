//! A budget that is shared with children on other nodes.

use troupe_core::ChildPlan;
use troupe_protocol::{
    AgentId, NodeId,
    budget::Meter,
    conversation::{ModelReply, Usage},
};

use super::scene::{ROOT, Scene};
use crate::fixtures;

const BUDGET: u64 = 1_000_000;

fn with_remote_children(count: u64) -> (Scene, Vec<AgentId>) {
    let mut scene = Scene::new();
    scene.act(ROOT, |step| step.set_budget(Meter::Tokens, Some(BUDGET))).unwrap();
    let spawn = |number| {
        scene.admit(ROOT, ChildPlan { node: NodeId(9), ..scene.plan(&format!("c{number}")) }).unwrap()
    };
    let children = (0..count).map(spawn).collect();
    (scene, children)
}

/// Returns what the child has spent when it can go no further.
fn spend(scene: &mut Scene, child: AgentId) -> u64 {
    while scene.member(child).request.is_some() {
        let (usage, code) =
            (Usage { output: 10_000, ..Usage::default() }, format!("step{}", scene.agent(child).version()));
        scene.reply(child, ModelReply { usage, ..fixtures::calls(&[&code]) });
        scene.finish_cell(child, "");
    }
    scene.agent(child).summary().unwrap().usage.output
}

#[test]
fn remote_children_spend_most_of_a_budget_while_their_parent_is_away() {
    for count in 1..=4 {
        let (mut scene, children) = with_remote_children(count);
        scene.unreachable.insert(ROOT);
        for child in children {
            let spent = spend(&mut scene, child);
            assert!((BUDGET / 2..=BUDGET).contains(&(spent * count)), "one of {count} spent {spent}");
        }
    }
}

#[test]
fn a_remote_child_gets_what_its_siblings_leave_and_the_limit_holds() {
    for done_before_parent_leaves in 0..=3 {
        let (mut scene, children) = with_remote_children(4);
        let (early, late) = children[1..].split_at(done_before_parent_leaves);
        early.iter().for_each(|&child| scene.answer(child, "done"));
        scene.unreachable.insert(ROOT);
        scene.sibling_in_need = Some(children[0]);
        late.iter().for_each(|&child| scene.answer(child, "done"));

        assert!(spend(&mut scene, children[0]) > BUDGET / 2);

        scene.sibling_in_need = None;
        scene.reconnect();
        let spent = spend(&mut scene, children[0]);
        assert!((BUDGET - 30_000..=BUDGET + 10_000).contains(&spent), "{spent}");
    }
}
