//! Moves, takeovers and restores from a backup, in seeded orders among mail and partitions.

use std::collections::BTreeMap;

use fastrand::Rng;
use troupe_core::{Agent, Effect, Input, Rollback, Takeover, Unreadable};
use troupe_protocol::{AgentId, NodeId, agent::Workspace, conversation::Message};

use super::scene::{Member, ROOT, Scene, USER_OUTBOX};
use crate::fixtures::context;

const RECOVERED: Input = Input::Recovered { running: Vec::new(), finished: Vec::new(), adopted: None };

struct Family {
    scene: Scene,
    rng: Rng,
    agents: [AgentId; 3],
    backups: BTreeMap<AgentId, (u64, Member)>,
    /// Each letter's sender, receiver, time and text, and whether a restore may have lost it.
    letters: Vec<(AgentId, AgentId, u64, String, bool)>,
}

impl Family {
    fn new(seed: u64) -> Self {
        let mut scene = Scene::new();
        scene.is_clustered = true;
        let agents = [ROOT, scene.spawn(ROOT, "one"), scene.spawn(ROOT, "two")];
        Self { scene, rng: Rng::with_seed(seed), agents, backups: BTreeMap::new(), letters: Vec::new() }
    }

    fn happen(&mut self) {
        self.scene.now = self.scene.now.plus_millis(1);
        let (now, id) = (self.scene.now.0, self.agents[self.rng.usize(..3)]);
        let other = self
            .rng
            .choice(
                self.agents.into_iter().chain([USER_OUTBOX]).filter(|&other| other != id).collect::<Vec<_>>(),
            )
            .unwrap();
        match self.rng.u8(..12) {
            0..3 => self.send(other, id),
            3..6 => self.work(id, true),
            6 => _ = self.scene.unreachable.insert(id),
            7 => self.scene.reconnect(),
            8 => self.move_agent(id, other),
            9 => _ = self.backups.insert(other, (now, self.scene.member(other).clone())),
            _ => self.restore(other),
        }
    }

    fn send(&mut self, from: AgentId, to: AgentId) {
        let text = format!("<letter {}>", self.letters.len());
        self.scene.send(from, to, &text);
        self.letters.push((from, to, self.scene.now.0, text, false));
    }

    fn work(&mut self, id: AgentId, may_call: bool) {
        let Member { cell, request, .. } = *self.scene.member(id);
        match (cell, request) {
            (Some(_), _) => self.scene.finish_cell(id, "done"),
            (_, Some(_)) if may_call && self.rng.bool() => {
                self.scene.call(id, &[&format!("a{}", self.scene.now.0), &format!("b{}", self.scene.now.0)])
            }
            (_, Some(_)) => self.scene.answer(id, "answer"),
            _ => {}
        }
    }

    /// `sender` writes to it while it is sealed. Half of all moves are called off.
    fn move_agent(&mut self, id: AgentId, sender: AgentId) {
        let to = NodeId(self.rng.u64(100..103));
        self.scene.act(id, |step| step.begin_leaving(to, 0).map(|_| step.cut_short())).unwrap();
        self.scene.member(id).request = None;
        self.work(id, false);
        self.scene.unreachable.insert(id);
        self.scene.step(id, |step| step.seal()).unwrap();
        self.send(sender, id);
        if self.rng.bool() {
            return self.scene.act(id, |step| step.stay("called off".to_owned()));
        }
        let context = context(self.scene.now, false, self.scene.limits);
        let (member, mut copy) = (self.scene.member(id), Agent::new(id));
        member.journal.iter().for_each(|(at, event)| copy.apply(event, *at));
        assert_eq!(copy, member.agent);
        member
            .journal
            .extend(copy.step(context).arrive(to, None).into_iter().map(|event| (context.now, event)));
        member.agent = copy;
        self.scene.input(id, RECOVERED);
    }

    fn restore(&mut self, id: AgentId) {
        let Some((since, mut backup)) = self.backups.get(&id).cloned() else { return };
        let seen = self.scene.agent(id).summary().map(|row| Rollback {
            epoch: row.epoch,
            rolled_back: row.rolled_back,
            ..Rollback::default()
        });
        for (from, to, at, _, may_be_lost) in &mut self.letters {
            *may_be_lost |= (*from == id && *at > since) || *to == id;
        }
        (backup.request, backup.cell, backup.effects) = (None, None, Vec::new());
        *self.scene.member(id) = backup;
        self.scene.act(id, |step| {
            seen.into_iter().for_each(|seen| step.input(Input::RolledBack(Box::new(seen))));
            step.input(RECOVERED);
        });
        let runs_a_cell =
            self.scene.effects(id).iter().any(|effect| matches!(effect, Effect::RunCell { .. }));
        assert!(!runs_a_cell, "a cell that may have run was run again");
    }

    fn check_end(mut self) {
        self.scene.reconnect();
        for _ in 0..40 {
            self.agents.into_iter().for_each(|id| self.work(id, false));
        }
        assert!(self.agents.iter().all(|&id| self.scene.is_settled(id)), "the family never settles");
        for (_, to, _, text, may_be_lost) in &self.letters {
            let has_it = |message: &&std::sync::Arc<Message>| matches!(&***message, Message::User { text: heard, .. } if heard.contains(text));
            let times = self.scene.agent(*to).messages().iter().filter(has_it).count();
            assert!(times == 1 || (times == 0 && *may_be_lost), "{text} was heard {times} times");
        }
    }
}

#[test]
fn mail_arrives_once_and_the_family_settles_through_moves_and_restores() {
    for seed in 0..300 {
        println!("seed {seed}");
        let mut family = Family::new(seed);
        (0..60).for_each(|_| family.happen());
        family.check_end();
    }
}

#[test]
fn an_answer_from_before_a_backup_is_heard_once_after_a_restore() {
    for was_reported in [true, false] {
        let (mut scene, child) = Scene::with_child("child");
        scene.is_clustered = true;
        // The child has answered, but cannot settle until its sibling has the letter.
        let sibling = scene.spawn(ROOT, "sibling");
        scene.unreachable.insert(sibling);
        scene.send(child, sibling, "hello");
        scene.answer(child, "<the answer>");
        let backup = scene.member(child).clone();
        if was_reported {
            scene.reconnect();
            assert!(scene.is_settled(child));
        }

        scene.now = scene.now.plus_millis(1000);
        *scene.member(child) = backup;
        scene.act(child, |step| {
            step.input(Input::RolledBack(Box::default()));
            step.input(RECOVERED);
        });
        scene.reconnect();
        while scene.member(ROOT).request.is_some() {
            scene.answer(ROOT, "noted");
        }

        assert!(scene.is_settled(child));
        let heard = format!("{:?}", scene.agent(ROOT).messages());
        assert_eq!(heard.matches("<the answer>").count(), 1, "{heard}");
    }
}

#[test]
fn a_takeover_names_the_cells_that_ended_after_the_copy() {
    let mut scene = Scene::new();
    scene.call(ROOT, &["copied()", "too_late()", "running()"]);
    scene.finish_cell(ROOT, "");
    let copied = scene.now;
    scene.now = copied.plus_millis(1);
    scene.finish_cell(ROOT, "");
    let takeover = Takeover {
        node: NodeId(9),
        epoch: 1,
        lost: "old",
        workspace: Workspace::Empty,
        copied,
        unreadable: Unreadable::default(),
    };
    let context = context(scene.now, false, scene.limits);
    scene.member(ROOT).agent.step(context).take_over(takeover);
    scene.input(ROOT, RECOVERED);

    let note = scene.news(ROOT).pop().unwrap();
    assert!(note.ends_with("may be missing:\n- `too_late()`\n- `running()`"), "{note}");
}
