//! The checker. It reads every journal as it is written, and panics as soon as an invariant is broken.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use troupe_core::{Agent, Event, Limits};
use troupe_protocol::{
    AgentId, MessageId,
    agent::{AgentSpec, Outcome},
    conversation::Message,
    mail::{Body, Control, DeliveryStatus, Envelope, Letter, LetterKind, Mode, Relation, Sender},
};

use crate::fixtures::assert_fit_to_send;

pub(super) struct Checker {
    limits: Limits,
    pub(super) agents: BTreeMap<AgentId, Life>,
    /// By their text, which is unique.
    pub(super) letters: BTreeMap<String, Mail>,
    cells: BTreeSet<(AgentId, u64)>,
    codes: BTreeSet<String>,
    /// Families in which work may begin that the root cannot know of: see [`Checker::disturb`].
    disturbed: BTreeSet<AgentId>,
}

pub(super) struct Mail {
    pub(super) id: MessageId,
    mode: Mode,
    /// Its place in the inbox, once it has had one.
    slot: Option<u64>,
    pub(super) heard: bool,
    pub(super) withdrawn: bool,
}

pub(super) struct Life {
    pub(super) spec: AgentSpec,
    pub(super) deleted: bool,
    pub(super) halted: bool,
    /// Its parent no longer counts it as a child.
    pub(super) disowned: bool,
    /// The outcome of each run, if it came to one of its own.
    pub(super) runs: Vec<Option<Outcome>>,
    /// The notices that its parent has filed, by run.
    pub(super) notices: BTreeMap<u64, usize>,
    /// What Troupe itself has told it.
    pub(super) told: String,
    pub(super) compacted: bool,
    last_reported: u64,
    /// Its parent has let it start its task, and that is not over.
    holds_a_place: bool,
    unsettled: bool,
    turn: Option<Turn>,
    inbox: BTreeMap<u64, (LetterKind, Mode)>,
    last_request: Vec<Arc<Message>>,
}

#[derive(PartialEq)]
enum Turn {
    Opening,
    UnderWay,
}

pub(super) fn spawned(event: &Event) -> Option<&AgentSpec> {
    match event {
        Event::Posted { envelope: Envelope { body: Body::Spawn { spec, .. }, .. }, .. } => Some(spec),
        _ => None,
    }
}

impl Life {
    fn new(spec: AgentSpec) -> Self {
        Self {
            spec,
            deleted: false,
            halted: false,
            disowned: false,
            runs: vec![None],
            notices: BTreeMap::new(),
            told: String::new(),
            compacted: false,
            last_reported: 0,
            holds_a_place: false,
            unsettled: true,
            turn: None,
            inbox: BTreeMap::new(),
            last_request: Vec::new(),
        }
    }

    pub(super) fn parent(&self) -> Option<AgentId> {
        self.spec.parent.as_ref().map(|parent| parent.id)
    }

    fn conclude(&mut self, outcome: &Outcome) {
        self.turn = None;
        if self.unsettled {
            *self.runs.last_mut().unwrap() = Some(outcome.clone());
        }
    }
}

impl Checker {
    pub(super) fn new(limits: Limits) -> Self {
        let (agents, letters, cells, codes, disturbed) = Default::default();
        Self { limits, agents, letters, cells, codes, disturbed }
    }

    pub(super) fn roster(&self, id: AgentId) -> Vec<(AgentId, Relation)> {
        let parent = self.agents[&id].parent();
        let relation = |other: &Life| match other.parent() {
            _ if Some(other.spec.id) == parent => Some(Relation::Parent),
            Some(its) if its == id => Some(Relation::Child),
            its => (its == parent && other.spec.id != id).then_some(Relation::Sibling),
        };
        let kept = self.agents.values().filter(|other| !other.disowned);
        kept.filter_map(|other| Some((other.spec.id, relation(other)?))).collect()
    }

    pub(super) fn record(&mut self, id: AgentId, event: &Event) {
        match event {
            Event::Posted { to, envelope } => {
                self.post(MessageId { from: id, to: *to, seq: envelope.seq }, &envelope.body)
            }
            Event::Filed { slot, letter, .. } => self.file(id, *slot, letter),
            Event::Heard { slot, letter } => self.hear(id, *slot, letter),
            Event::Withdrawn { slot } => drop(self.life(id).inbox.remove(slot)),
            Event::TakenBack { slot, .. } => self.take_back(id, *slot),
            Event::Activated => self.life(id).halted = false,
            Event::Woke => {
                self.life(id).unsettled = true;
                self.life(id).runs.push(None);
            }
            Event::TurnBegan => {
                assert!(!self.life(id).halted, "{id} began a turn while halted");
                self.life(id).turn = Some(Turn::Opening);
            }
            Event::Asked => self.ask(id),
            Event::Compacted { .. } => {
                self.life(id).compacted = true;
                self.life(id).last_request.clear();
            }
            Event::TurnEnded { outcome } => self.life(id).conclude(outcome),
            Event::Halted { outcome } => {
                self.life(id).conclude(outcome);
                self.life(id).halted = true;
                // A supervisor may give up on an agent that had long been idle.
                if matches!(outcome, Outcome::Failed { .. }) {
                    self.disturb(id);
                }
                self.cut_short(id);
            }
            Event::Deleted => {
                self.life(id).deleted = true;
                self.cut_short(id);
            }
            Event::Settled => self.settle(id),
            Event::ExecStarted { .. } => self.disturb(id),
            Event::ChildSettled { child, run, .. } => self.life(*child).last_reported = *run,
            Event::ChildRemoved { child } => {
                self.life(*child).disowned = true;
                self.cut_short(*child);
            }
            _ => {}
        }
    }

    fn post(&mut self, id: MessageId, body: &Body) {
        match body {
            Body::Spawn { spec, queued, .. } => {
                assert!(spec.depth <= self.limits.max_depth, "{} is past the depth limit", id.to);
                let earlier = self.agents.insert(id.to, Life::new((**spec).clone()));
                assert!(earlier.is_none(), "{} was spawned twice", id.to);
                if !queued && spec.parent.is_some() {
                    self.let_start(id.from, id.to);
                }
            }
            Body::Start => self.let_start(id.from, id.to),
            Body::Letter { letter } => {
                let mail = Mail { id, mode: letter.mode, slot: None, heard: false, withdrawn: false };
                assert!(self.letters.insert(letter.text.clone(), mail).is_none(), "{id} was posted twice");
                match self.agents.get(&id.from) {
                    None => self.disturb(id.to),
                    // Its cell is still running after its report.
                    Some(sender) if sender.halted || sender.disowned => self.disturb(id.from),
                    Some(_) => {}
                }
            }
            Body::Control { control: Control::Delete } if !self.agents.contains_key(&id.from) => {
                self.disturb(id.to)
            }
            _ => {}
        }
    }

    fn let_start(&mut self, parent: AgentId, child: AgentId) {
        let life = self.life(child);
        life.holds_a_place = life.unsettled && life.runs.len() == 1;
        let children = self.agents.values().filter(|life| life.parent() == Some(parent));
        let running = children.filter(|life| life.holds_a_place && !life.deleted && !life.disowned).count();
        assert!(running <= self.limits.max_running_children, "{parent} runs {running} children");
    }

    fn file(&mut self, id: AgentId, slot: u64, letter: &Letter) {
        self.life(id).inbox.insert(slot, (letter.kind, letter.mode));
        match (&letter.from, letter.kind) {
            (_, LetterKind::Mail) => self.letters.get_mut(&letter.text).unwrap().slot = Some(slot),
            (Sender::Troupe, _) => self.life(id).told += &letter.text,
            (Sender::Agent { id: child, .. }, LetterKind::Notice) => {
                let child = self.life(*child);
                *child.notices.entry(child.last_reported).or_default() += 1;
            }
            _ => {}
        }
    }

    fn hear(&mut self, id: AgentId, slot: u64, letter: &Letter) {
        let life = self.life(id);
        assert!(life.inbox.remove(&slot).is_some(), "{id} heard a letter that was not waiting");
        let in_time = letter.mode != Mode::FollowUp || life.turn == Some(Turn::Opening);
        assert!(in_time, "the follow-up {} broke into a turn", letter.text);
        let Some(mail) = self.letters.get_mut(&letter.text) else { return };
        assert!(!std::mem::replace(&mut mail.heard, true), "{} entered the context twice", mail.id);
        let (MessageId { from, to, seq }, mode) = (mail.id, mail.mode);
        assert_eq!(to, id, "{} reached the wrong agent", letter.text);
        let mut lane = self
            .letters
            .values()
            .filter(|other| (other.id.from, other.id.to, other.mode) == (from, to, mode));
        assert!(
            lane.all(|other| other.heard || other.withdrawn || other.id.seq > seq),
            "{} overtook a letter",
            letter.text
        );
    }

    fn take_back(&mut self, id: AgentId, slot: u64) {
        assert!(self.life(id).inbox.remove(&slot).is_some(), "{id} gave back a letter that was not waiting");
        let is_it = |mail: &&mut Mail| mail.id.to == id && mail.slot == Some(slot);
        self.letters.values_mut().find(is_it).unwrap().withdrawn = true;
    }

    fn ask(&mut self, id: AgentId) {
        let life = self.life(id);
        life.turn = Some(Turn::UnderWay);
        let none_left = life.inbox.values().all(|(_, mode)| *mode == Mode::FollowUp);
        assert!(none_left, "{id} made a request and left steering mail waiting");
    }

    fn settle(&mut self, id: AgentId) {
        let life = self.life(id);
        (life.unsettled, life.holds_a_place) = (false, false);
        if life.parent().is_none() && !self.disturbed.contains(&id) {
            self.assert_nothing_outstanding(id, id);
        }
    }

    /// What is halted or deleted is not waited for, and neither is anything below it.
    fn assert_nothing_outstanding(&self, root: AgentId, id: AgentId) {
        let life = &self.agents[&id];
        if life.halted || life.deleted || life.disowned {
            return;
        }
        let is_family =
            |id| self.agents.get(&id).is_some_and(|life: &Life| life.spec.root == root && !life.disowned);
        let in_flight = self
            .letters
            .values()
            .any(|mail| mail.id.to == id && mail.slot.is_none() && is_family(mail.id.from));
        let waiting = life.inbox.values().any(|(kind, _)| *kind != LetterKind::Note);
        assert!(
            !(life.unsettled || life.turn.is_some() || waiting || in_flight),
            "{root} settled before {id}"
        );
        for (child, _) in self.roster(id).into_iter().filter(|(_, relation)| *relation == Relation::Child) {
            self.assert_nothing_outstanding(root, child);
        }
    }

    /// A halt or a deletion waits for no peer, so mail between this agent and a sibling can outlast it.
    fn cut_short(&mut self, id: AgentId) {
        let siblings = self.roster(id).into_iter().filter(|(_, relation)| *relation == Relation::Sibling);
        for (sibling, _) in siblings {
            let between = |mail: &Mail| [(id, sibling), (sibling, id)].contains(&(mail.id.from, mail.id.to));
            if self.letters.values().any(between) {
                self.disturb(sibling);
            }
        }
    }

    /// This agent may get work that its family did not cause, or has stopped waiting for.
    fn disturb(&mut self, id: AgentId) {
        let spec = &self.agents[&id].spec;
        if spec.parent.is_some() {
            self.disturbed.insert(spec.root);
        }
    }

    pub(super) fn start_cell(&mut self, id: AgentId, cell: u64, code: String) {
        assert!(
            self.cells.insert((id, cell)) && self.codes.insert(code),
            "cell {cell} of {id} started twice"
        );
    }

    pub(super) fn check_request(&mut self, agent: &Agent) {
        assert_fit_to_send(agent);
        let last = std::mem::replace(&mut self.life(agent.id()).last_request, agent.messages().to_vec());
        assert!(agent.messages().starts_with(&last), "a request of {} did more than append", agent.id());
    }

    pub(super) fn check_receipts(&self, sender: &Agent) {
        for Mail { id, heard, withdrawn, .. } in
            self.letters.values().filter(|mail| mail.id.from == sender.id())
        {
            match sender.delivery(*id).expect("a letter has a receipt") {
                DeliveryStatus::Delivered => assert!(heard, "{id} is called delivered, and is not"),
                DeliveryStatus::Failed => {
                    assert!(*withdrawn || self.agents[&id.to].deleted, "{id} is called failed too soon")
                }
                DeliveryStatus::Queued => {}
            }
        }
    }

    fn life(&mut self, id: AgentId) -> &mut Life {
        self.agents.get_mut(&id).unwrap()
    }
}
