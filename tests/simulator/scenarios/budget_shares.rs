//! A budget that is shared with children on other nodes.

use troupe_core::ChildPlan;
use troupe_protocol::{
    NodeId,
    budget::Meter,
    conversation::{ModelReply, Usage},
};

use super::scene::{ROOT, Scene};
use crate::fixtures;

#[test]
fn remote_children_spend_most_of_a_budget_while_their_parent_is_away() {
    const BUDGET: u64 = 1_000_000;
    for count in 1..=4 {
        let mut scene = Scene::new();
        scene.act(ROOT, |step| step.set_budget(Meter::Tokens, Some(BUDGET))).unwrap();
        let mut spawn = |number| {
            scene.admit(ROOT, ChildPlan { node: NodeId(9), ..scene.plan(&format!("c{number}")) }).unwrap()
        };
        let children: Vec<_> = (0..count).map(&mut spawn).collect();
        scene.unreachable.insert(ROOT);

        for child in children {
            let mut spent = 0;
            while scene.member(child).request.is_some() {
                let usage = Usage { output: 10_000, ..Usage::default() };
                scene.reply(child, ModelReply { usage, ..fixtures::calls(&[&format!("step{spent}")]) });
                scene.finish_cell(child, "");
                spent += usage.output;
            }
            assert!((BUDGET / 2..=BUDGET).contains(&(spent * count)), "one of {count} spent {spent}");
        }
    }
}
