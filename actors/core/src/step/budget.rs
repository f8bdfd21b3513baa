//! Keeping a family within its budget, with no shared view of it.
//!
//! A request starts only if its agent holds the tokens for its input. An agent that runs short asks its
//! parent; one that is at its own limit recalls what its children have not used, and only then refuses.
//! Tokens are held by one agent at a time, so a partition can stall a family and cannot make it overspend.

use troupe_protocol::{
    AgentId, Refusal, RefusalKind,
    agent::Outcome,
    budget::{Account, Lease},
    conversation::Usage,
    mail::Body,
};

use super::Step;
use crate::{
    Effect, Event,
    state::{Life, Phase, signed},
};

/// A child gets at most this part of what is free, and less if many are at work.
const LARGEST_SHARE: u64 = 8;

pub fn check_budget(tokens: Option<u64>) -> Result<(), Refusal> {
    match tokens {
        Some(0) => Err(RefusalKind::Usage.because("a budget must be a positive number of tokens")),
        _ => Ok(()),
    }
}

impl Step<'_> {
    /// The limit covers all that it and its descendants have spent, from their births on.
    pub fn set_budget(&mut self, limit: Option<u64>) -> Result<(), Refusal> {
        self.require_alive()?;
        check_budget(limit)?;
        self.emit(Event::BudgetSet { limit });
        if limit.is_some() {
            self.recall(self.agent.children.ids());
        }
        Ok(())
    }

    /// Asks for tokens for a request outside the conversation. With a ticket, wait for
    /// [`Agent::claim`](crate::Agent::claim), and [`unclaim`](Self::unclaim) it in the end.
    pub fn claim(&mut self, tokens: u64) -> Result<Option<u64>, Refusal> {
        self.require_alive()?;
        Ok(self.agent.purse.is_bound().then(|| {
            self.emit(Event::Claimed { tokens });
            self.agent.version
        }))
    }

    /// With `forfeit`, the request was cut short and its estimate counts as spent.
    pub fn unclaim(&mut self, ticket: u64, forfeit: bool) {
        let purse = &self.agent.purse;
        if !self.agent.is_sealed()
            && (purse.waiting.contains_key(&ticket) || purse.funded.contains_key(&ticket))
        {
            self.emit(Event::Unclaimed { ticket, forfeit });
        }
    }

    /// Their callers died with the kernel.
    pub(super) fn forfeit_claims(&mut self) {
        let purse = &self.agent.purse;
        for ticket in purse.waiting.keys().chain(purse.funded.keys()).copied().collect::<Vec<_>>() {
            self.unclaim(ticket, true);
        }
    }

    /// The next attempt is a request too, so it stops here if the failed one used up its tokens.
    pub(super) fn charge_waste(&mut self, usage: Usage) {
        self.charge(usage);
        if matches!(self.agent.phase(), Some(Phase::Asking(_))) && self.agent.free_tokens() < 0 {
            self.effect(Effect::CancelRequest);
            self.emit(Event::Unblocked);
        }
    }

    pub(super) fn can_afford(&self, tokens: u64) -> bool {
        let purse = &self.agent.purse;
        !purse.is_bound() || (!purse.exhausted && self.agent.free_tokens() >= signed(tokens))
    }

    pub(super) fn take_lease(&mut self, from: AgentId, lease: Lease) {
        let is_first_recall = lease == Lease::Recall && !self.agent.purse.budget.leased;
        let is_denial = matches!(lease, Lease::Deny { .. });
        self.emit(Event::LeaseHeard { from, lease });
        if is_first_recall {
            self.recall(self.agent.children.ids());
        } else if is_denial {
            self.refuse_all();
        }
    }

    /// Serves those who wait, or looks for more. Returns true if the agent may have something else to do.
    pub(super) fn tend_budget(&mut self) -> bool {
        self.withdraw_denials();
        let purse = &self.agent.purse;
        if self.agent.life == Life::Deleted || (!purse.is_bound() && purse.needs.is_empty()) {
            return false;
        }
        self.serve_claims();
        let need = self.next_need();
        let is_at_its_limit = need.is_some_and(|need| self.agent.headroom() < signed(need));
        let purse = &self.agent.purse;
        if need.is_some() && purse.exhausted {
            return self.refuse_all();
        }
        if is_at_its_limit || purse.recalled {
            self.recall(purse.holders.iter().copied().collect());
        }
        let purse = &self.agent.purse;
        let has_all_back = purse.recalling.is_empty() && purse.funded.is_empty();
        let answers_recall = purse.recalled && has_all_back;
        let asks = need.filter(|_| !is_at_its_limit && !purse.asking);
        if answers_recall || asks.is_some() {
            self.give_account(Account { need: asks.unwrap_or(0), answers_recall, ..Account::default() });
        }
        match need.filter(|_| is_at_its_limit && has_all_back) {
            Some(need) => self.exhaust(need),
            None => return false,
        }
        true
    }

    /// An agent at rest holds nothing, so no one has to wake it for its share.
    pub(super) fn return_the_rest(&mut self) {
        let agent = &*self.agent;
        let is_at_rest = !agent.run.open && agent.life != Life::Deleted && agent.purse.funded.is_empty();
        if agent.purse.budget.leased && is_at_rest && agent.purse.lease != agent.committed() {
            self.give_account(Account::default());
        }
    }

    pub(super) fn close_account(&mut self) {
        if self.agent.purse.budget.leased {
            self.give_account(Account { last: true, ..Account::default() });
        }
    }

    /// An empty grant, so that their timers go on and they ask again.
    fn withdraw_denials(&mut self) {
        if !self.agent.purse.is_dry() && self.agent.life != Life::Deleted {
            for child in self.agent.purse.denied_children.clone() {
                self.post(child, Body::Lease { lease: Lease::Grant { tokens: 0 } });
            }
        }
    }

    fn serve_claims(&mut self) {
        while let Some((&ticket, &tokens)) = self.agent.purse.waiting.first_key_value()
            && self.can_afford(tokens)
        {
            self.emit(Event::Funded { ticket });
        }
        while let Some(&(child, need)) = self.agent.purse.needs.front()
            && self.can_afford(need)
        {
            let parts = LARGEST_SHARE.max(2 * (self.agent.children.running() as u64 + 1));
            let tokens = need.max(self.agent.free_tokens().unsigned_abs() / parts);
            self.post(child, Body::Lease { lease: Lease::Grant { tokens } });
        }
    }

    fn turn_waits(&self) -> bool {
        let is_between_requests = matches!(self.agent.phase(), Some(Phase::Ready | Phase::Unblocked));
        is_between_requests
            && !self.agent.is_compacting()
            && self.agent.life == Life::Active
            && self.agent.departure.is_none()
    }

    fn next_need(&self) -> Option<u64> {
        let purse = &self.agent.purse;
        let own = self.turn_waits().then(|| self.agent.request_tokens());
        let need =
            own.or(purse.waiting.values().next().copied()).or(purse.needs.front().map(|&(_, need)| need));
        need.map(|need| need.max(1))
    }

    pub(super) fn recall(&mut self, children: Vec<AgentId>) {
        for child in children {
            let can_answer = self.agent.children.get(child).is_some_and(|child| !child.lost);
            if can_answer && !self.agent.purse.recalling.contains(&child) {
                self.post(child, Body::Lease { lease: Lease::Recall });
            }
        }
    }

    fn give_account(&mut self, account: Account) {
        let (agent, purse) = (&*self.agent, &self.agent.purse);
        let account = Account {
            returned: purse.lease - agent.committed(),
            spent: agent.family_tokens(),
            has_more: !(purse.holders.is_empty() && purse.funded.is_empty()),
            ..account
        };
        self.tell_parent(Body::Lease { lease: Lease::Account(account) });
    }

    /// For good, or a small request might still slip through and pass the run off as a success.
    fn exhaust(&mut self, need: u64) {
        let reason = self.limit_goal(need).unwrap_or_else(|| self.shortfall(need));
        self.emit(Event::Exhausted { reason });
        self.refuse_all();
    }

    fn shortfall(&self, need: u64) -> String {
        let (name, limit) = (self.agent.name(), self.agent.purse.budget.limit.unwrap_or_default());
        format!(
            "the budget of {name} is used up: {} of its {limit} tokens are left, and a request needs about {need}. To go on, raise it with `troupe command {name} \"/budget TOKENS\"` and send a message.",
            self.agent.headroom().max(0)
        )
    }

    fn refuse_all(&mut self) -> bool {
        let reason = self.agent.purse.refusal.clone();
        while let Some(&ticket) = self.agent.purse.waiting.keys().next() {
            self.emit(Event::Unclaimed { ticket, forfeit: false });
        }
        while let Some(&(child, _)) = self.agent.purse.needs.front() {
            self.post(child, Body::Lease { lease: Lease::Deny { reason: reason.clone() } });
        }
        // In the middle of a step, a turn may be between a reply and its cell.
        let ends_turn = self.turn_waits() && self.agent.conversation.next_call().is_none();
        if ends_turn {
            self.end_turn(Outcome::Limited { reason });
        }
        ends_turn
    }
}
