//! A parent's side of its children: admission, the queue, their reports and their answers.

use std::collections::BTreeMap;

use troupe_protocol::{
    AgentId, NodeId, Refusal, RefusalKind, Timestamp,
    agent::{Address, AgentSpec, ContextFile, Forgotten, Outcome, PromptParts, Site, Workspace},
    budget::Budget,
    conversation::{Cost, Thinking, Usage},
    host::ChildOutcome,
    limits::{CHILDREN, MESSAGE_BYTES, PROMPT_BYTES},
    mail::{Body, Control, Letter, LetterKind, Relation, Report, Sender},
};

use super::Step;
use crate::{Effect, Event, ResultMode, names, state::Life, text};

const UNMERGED: &str = include_str!("../../prompts/unmerged.md").trim_ascii();
/// How much of an answer a notice carries when a file holds all of it.
const NOTICE_BYTES: usize = 16 * 1024;

/// A child to spawn, with its node and model already chosen.
#[derive(Debug, Clone)]
pub struct ChildPlan {
    pub id: AgentId,
    pub task: String,
    pub name: Option<String>,
    pub node: NodeId,
    /// The labels that chose `node`. None inherits the parent's.
    pub labels: Option<BTreeMap<String, String>>,
    pub model: String,
    /// None inherits the parent's.
    pub thinking: Option<Thinking>,
    pub workspace: Workspace,
    /// See [`Site::spawned_in`].
    pub spawned_in: Option<String>,
    /// None inherits the parent's.
    pub instructions: Option<String>,
    pub folder_facts: String,
    pub context: Option<ContextFile>,
    pub timeout_millis: Option<u64>,
    /// Tokens, for it and its descendants.
    pub budget: Option<u64>,
    pub max_cost: Option<Cost>,
}

impl Step<'_> {
    /// Admits a child and returns its name.
    pub fn spawn(&mut self, plan: ChildPlan) -> Result<String, Refusal> {
        let profile = self.require_alive()?;
        let me = &profile.spec;
        let children = &self.agent.children;
        let max_depth = self.context.limits.max_depth;
        if me.depth >= max_depth {
            return Err(RefusalKind::Limit.because(format!(
                "you are at depth {}, and the depth limit (`max_rlm_depth`) is {max_depth}, so you cannot spawn. Do the work yourself.",
                me.depth
            )));
        }
        if self.agent.life != Life::Active {
            let message =
                format!("{} is stopped or queued, so it cannot spawn. Send it a message first.", me.name);
            return Err(RefusalKind::Failed.because(message));
        }
        if children.len() >= CHILDREN {
            return Err(RefusalKind::Limit.because(format!(
                "you have reached the limit of {CHILDREN} children. Delete finished ones with `rlm.delete_subagent`."
            )));
        }
        check_task(&plan.task)?;
        super::check_budget(plan.budget)?;
        let name =
            plan.name.unwrap_or_else(|| names::default_name(plan.id, |name| children.named(name).is_some()));
        names::check(&name)?;
        if children.named(&name).is_some() {
            return Err(RefusalKind::Usage.because(format!(
                "you already have a child named {name:?}. Choose another name, or mail that child."
            )));
        }

        let spec = AgentSpec {
            id: plan.id,
            name: name.clone(),
            node: plan.node,
            origin: Some(me.first_node()).filter(|&origin| origin != plan.node),
            labels: plan.labels.unwrap_or_else(|| me.labels.clone()),
            parent: Some(Address { id: me.id, name: me.name.clone() }),
            root: me.root,
            depth: me.depth + 1,
            model: plan.model,
            thinking: plan.thinking.or(me.thinking),
            site: Site { spawned_in: plan.spawned_in, ..profile.site_for(&plan.workspace) },
            workspace: plan.workspace,
            began_in: None,
            // A custom base prompt describes the root's role, so children do not inherit it.
            prompt: PromptParts {
                base: None,
                instructions: plan.instructions.unwrap_or_else(|| self.agent.known_instructions().to_owned()),
                folder_facts: plan.folder_facts,
                templates: Vec::new(),
                ..me.prompt.clone()
            },
            context: plan.context,
            timeout_millis: plan.timeout_millis,
            budget: Budget { limit: plan.budget, leased: self.agent.budgets.tokens.is_limited() },
            cost_budget: Budget {
                limit: plan.max_cost.map(Cost::billionths),
                leased: self.agent.has_cost_limit(),
            },
            replicated: me.replicated,
            mission: Default::default(),
            sandbox: me.sandbox,
            permissions: me.permissions.clone(),
        };
        let queued = children.next_queued().is_some() || !self.has_room_for_a_child();
        let task = Letter::new(self.as_sender(Relation::Parent), LetterKind::Task, plan.task);
        self.emit(Event::ChildAdmitted { child: plan.id, name: name.clone(), queued });
        self.post(plan.id, Body::Spawn { spec: Box::new(spec), task, queued });
        Ok(name)
    }

    /// The outcomes of these children, or None while one is at work. If all have answers, the caller
    /// now has those, so their notices are withdrawn.
    pub fn take_outcomes(&mut self, children: &[String]) -> Result<Option<Vec<ChildOutcome>>, Refusal> {
        let (mut ids, mut outcomes) = (Vec::new(), Vec::new());
        for name in children {
            let child = self.agent.child(name)?;
            let Some(outcome) = self.agent.child_outcome(child) else { return Ok(None) };
            ids.push(child.id);
            outcomes.push(ChildOutcome { name: child.name.clone(), outcome: outcome.clone() });
        }
        if outcomes.iter().all(|child| matches!(child.outcome, Outcome::Answered { .. })) {
            self.withdraw_answers(&ids);
        }
        Ok(Some(outcomes))
    }

    pub fn delete_child(&mut self, child: AgentId) {
        self.post(child, Body::Control { control: Control::Delete });
        self.withdraw_answers(&[child]);
        self.emit(Event::ChildRemoved { child });
    }

    /// Takes over the totals of deleted children, so that their rows can go.
    pub fn forget_children(&mut self, before: Timestamp, usage: Usage, known: Forgotten) {
        if self.require_alive().is_ok() && self.agent.forgotten == known {
            let forgotten = Forgotten { before, usage: [known.usage, usage].into_iter().sum() };
            self.emit(Event::ChildrenForgotten { forgotten });
        }
    }

    fn withdraw_answers(&mut self, children: &[AgentId]) {
        let answers =
            self.agent.inbox.iter().filter(|(_, w)| w.answer_of.is_some_and(|id| children.contains(&id)));
        for slot in answers.map(|(slot, _)| slot).collect::<Vec<_>>() {
            self.emit(Event::Withdrawn { slot });
        }
    }

    fn has_room_for_a_child(&self) -> bool {
        let (agent, limit) = (&*self.agent, self.context.limits.max_running_children);
        let Some(free) = limit.checked_sub(agent.children.running() + 1) else { return false };
        // A finished child counts as running as soon as a letter of ours is on its way to it.
        let mut waking = agent.mail.pending().filter(|&to| {
            self.has_finished(to)
                && agent.awaits_ack_from(to)
                && !agent.mail.unacked(to).any(|envelope| envelope.body == Body::Queue)
        });
        agent.children.len() < limit || waking.nth(free).is_none()
    }

    fn has_finished(&self, child: AgentId) -> bool {
        self.agent.children.get(child).is_some_and(|child| child.outcome().is_some())
    }

    /// Whether a letter would wake this child when the limit on running children is reached.
    pub(super) fn would_exceed_running_limit(&self, child: AgentId) -> bool {
        // A shortcut, so that a broadcast does not count the children again for each receiver.
        let just_queued = matches!(
            self.decision.events.last(),
            Some(Event::Posted { envelope, .. }) if envelope.body == Body::Queue
        );
        self.has_finished(child)
            && !self.agent.awaits_ack_from(child)
            && self.agent.children.len() > self.context.limits.max_running_children
            && (just_queued || self.agent.children.next_queued().is_some() || !self.has_room_for_a_child())
    }

    /// A finished child that has new mail joins its parent's queue. One that is still running need not.
    pub(super) fn join_parent_queue(&mut self) {
        let agent = &*self.agent;
        if agent.life == Life::Active
            && !agent.run.open
            && agent.parent().is_some()
            && agent.inbox.is_worth_a_turn()
        {
            self.emit(Event::Queued);
            self.wake();
            self.tell_parent(Body::Queued);
        }
    }

    pub(super) fn queue_child(&mut self, child: AgentId) {
        let is_expected = self.agent.children.get(child).is_some_and(|child| child.outcome().is_none());
        if is_expected && self.agent.life == Life::Active {
            self.emit(Event::ChildQueued { child });
        } else {
            // Our queue would never start this child, so start it now.
            self.post(child, Body::Start);
        }
    }

    pub(super) fn start_queued_children(&mut self) {
        while let Some(child) = self.agent.children.next_queued()
            && self.agent.life == Life::Active
            && self.has_room_for_a_child()
        {
            self.emit(Event::ChildDequeued { child });
            self.post(child, Body::Start);
        }
    }

    /// A lost record may have been a child's report. One that has settled answers `Start` with another.
    pub(super) fn ask_children_to_report(&mut self) {
        let silent =
            self.agent.children().into_iter().filter(|child| !child.queued && child.outcome().is_none());
        for child in silent.map(|child| child.id).collect::<Vec<_>>() {
            self.post(child, Body::Start);
        }
    }

    pub(super) fn expect_child_run(&mut self, child: AgentId, run: u64) {
        if self.agent.children.get(child).is_some_and(|known| known.run < run) {
            self.emit(Event::ChildWoke { child, run });
        }
    }

    pub(super) fn take_report(&mut self, child: AgentId, mut report: Report) {
        report.quiet |= self.agent.children.get(child).is_some_and(|child| child.repeats_itself(&report));
        for (sibling, run) in report.woke {
            self.expect_child_run(sibling, run);
        }
        let Some((name, is_undone)) =
            self.agent.children.get(child).map(|child| (child.name.clone(), child.is_undone))
        else {
            return;
        };
        let answered = matches!(report.outcome, Outcome::Answered { .. });
        let outcome = (!report.quiet).then(|| self.notice_text(child, &report.outcome));
        let unmerged =
            (!report.unmerged.is_empty()).then(|| UNMERGED.replace("{paths}", &report.unmerged.to_string()));
        let notice = outcome
            .into_iter()
            .chain(unmerged)
            .reduce(|outcome, unmerged| format!("{outcome}\n\n{unmerged}"));
        // If the child has already answered by mail, the list of changed files does not wake the parent.
        let kind = if report.quiet { LetterKind::Note } else { LetterKind::Notice };
        self.emit(Event::ChildSettled {
            child,
            run: report.run,
            outcome: report.outcome,
            spent: report.spent,
            cost: report.cost,
            cache_read: report.cache_read,
        });
        if answered && self.context.limits.result_mode != ResultMode::Message {
            self.effect(Effect::WriteResult(child));
        }
        if let Some(text) = notice.filter(|_| !is_undone) {
            let from = Sender::Agent { id: child, name, relation: Relation::Child };
            let letter = Letter { hops: report.hops, ..Letter::new(from, kind, text) };
            self.file(letter, None, answered.then_some(child));
        }
    }

    fn notice_text(&self, child: AgentId, outcome: &Outcome) -> String {
        let path = self.agent.result_path(child);
        let answer = match outcome {
            Outcome::Answered { answer } => answer,
            Outcome::Failed { reason } => return format!("It failed: {}", text::head(reason, NOTICE_BYTES)),
            Outcome::Limited { reason } => {
                return format!("It failed at a limit: {}", text::head(reason, NOTICE_BYTES));
            }
            Outcome::Interrupted => return "The user interrupted it before it answered.".to_owned(),
            Outcome::Stopped => return "It was stopped before it answered.".to_owned(),
        };
        let (limit, whole) = match self.context.limits.result_mode {
            ResultMode::File => return format!("It finished. Its answer is in {path}"),
            ResultMode::FileAndMessage => (NOTICE_BYTES, path),
            ResultMode::Message => (MESSAGE_BYTES, "its `result()`".to_owned()),
        };
        match text::head(answer, limit) {
            head if head.len() < answer.len() => {
                format!("It finished:\n{head}\n[cut; the whole answer is in {whole}]")
            }
            _ => format!("It finished:\n{answer}"),
        }
    }

    pub(super) fn forget_deleted_child(&mut self, child: AgentId) {
        let Some(known) = self.agent.children.get(child) else { return };
        if known.outcome().is_none() {
            let text = format!("Your child {} was deleted by the user before it answered.", known.name);
            self.tell_model(LetterKind::Notice, text);
        }
        self.emit(Event::ChildRemoved { child });
    }

    pub(super) fn fail_lost_child(&mut self, child: AgentId, reason: String) {
        let Some(known) = self.agent.children.get(child) else { return };
        if self.agent.child_outcome(known).is_none() {
            self.take_report(child, Report::new(known.run, Outcome::Failed { reason }));
            self.emit(Event::ChildLost { child });
        }
    }
}

/// Whether this text can be a new agent's task.
pub fn check_task(text: &str) -> Result<(), Refusal> {
    if text.trim().is_empty() {
        Err(RefusalKind::Usage.because("the prompt is empty. Say what the agent should do."))
    } else if text.len() > PROMPT_BYTES {
        Err(RefusalKind::Limit.because(format!(
            "the prompt is {} bytes, past the limit of {} MiB. Pass large input as the context instead.",
            text.len(),
            PROMPT_BYTES >> 20
        )))
    } else {
        Ok(())
    }
}
