//! Keeps a family within its budget, with no state shared between agents.
//!
//! A request starts only if its agent holds its estimated tokens and cost. An agent that runs short asks its
//! parent; one that is at its own limit recalls what its children have not used, and only then refuses.
//! A share is held by one agent at a time, so a partition can stall a family and cannot make it overspend.

use troupe_protocol::{
    AgentId, Refusal, RefusalKind,
    agent::Outcome,
    budget::{Account, BudgetLease, Meter},
    conversation::{Cost, Usage},
    mail::Body,
};

use super::Step;
use crate::{
    Event,
    state::{BudgetState, Life, Phase, signed},
};

/// A child is granted the free budget divided by this, or less if many are running, but at least what it needs.
const SHARE_DIVISOR: u64 = 8;
/// A family is often started on a laptop, which is then closed. So an agent there lends its remote children nearly all
/// that it has: this many parts for each child, to one for itself.
const REMOTE_PARTS: u64 = 3;

pub fn check_budget(tokens: Option<u64>) -> Result<(), Refusal> {
    match tokens {
        Some(0) => Err(RefusalKind::Usage.because("a budget must be a positive number of tokens")),
        _ => Ok(()),
    }
}

impl Step<'_> {
    /// The limit covers all that the agent and its descendants have ever spent.
    pub fn set_budget(&mut self, meter: Meter, limit: Option<u64>) -> Result<(), Refusal> {
        self.require_alive()?;
        check_budget(limit)?;
        self.emit(Event::BudgetSet { limit, meter });
        if limit.is_some() {
            self.recall(meter, self.agent.children.ids());
        }
        Ok(())
    }

    /// Reserves budget for a side request. If this returns a ticket, wait until
    /// [`Agent::claim`](crate::Agent::claim) says that it is funded, and [`unclaim`](Self::unclaim) it
    /// afterwards.
    pub fn claim(&mut self, meter: Meter, amount: u64) -> Result<Option<u64>, Refusal> {
        self.require_alive()?;
        Ok(self.agent.budgets[meter].is_limited().then(|| {
            self.emit(Event::Claimed { amount, meter });
            self.agent.version
        }))
    }

    /// With `forfeit`, the request was cut short and its estimate counts as spent.
    pub fn unclaim(&mut self, ticket: u64, forfeit: bool) {
        let holds = |budget: &BudgetState| {
            budget.waiting.contains_key(&ticket) || budget.funded.contains_key(&ticket)
        };
        if !self.agent.is_sealed() && Meter::ALL.iter().any(|&meter| holds(&self.agent.budgets[meter])) {
            self.emit(Event::Unclaimed { ticket, forfeit });
        }
    }

    /// Counts all open claims as spent, because their callers died with the kernel.
    pub(super) fn forfeit_claims(&mut self) {
        for meter in Meter::ALL {
            let budget = &self.agent.budgets[meter];
            for ticket in budget.waiting.keys().chain(budget.funded.keys()).copied().collect::<Vec<_>>() {
                self.unclaim(ticket, true);
            }
        }
    }

    /// Charges a failed attempt. If that overdraws the share, the request's retries are cancelled.
    pub(super) fn charge_failed_attempt(&mut self, usage: Usage) {
        self.charge(usage);
        let is_overdrawn = Meter::ALL.iter().any(|&meter| self.agent.free(meter) < 0);
        if matches!(self.agent.phase(), Some(Phase::Asking(_))) && is_overdrawn {
            self.cancel_request();
        }
    }

    pub(super) fn can_afford_request(&self) -> bool {
        Meter::ALL.into_iter().all(|meter| self.can_afford(meter, self.agent.request_estimate(meter)))
    }

    fn can_afford(&self, meter: Meter, amount: u64) -> bool {
        let budget = &self.agent.budgets[meter];
        !budget.is_limited() || (!budget.exhausted && self.agent.free(meter) >= signed(amount))
    }

    pub(super) fn take_lease(&mut self, meter: Meter, from: AgentId, lease: BudgetLease) {
        let is_first_recall = lease == BudgetLease::Recall && !self.agent.budgets[meter].bounds.leased;
        let is_denial = matches!(lease, BudgetLease::Deny { .. });
        let is_from_sibling = matches!(lease, BudgetLease::Grant { .. }) && self.agent.parent() != Some(from);
        self.emit(Event::LeaseHeard { from, lease, meter });
        if is_from_sibling {
            // The parent must know whom to recall it from.
            let (spent, is_remote) = (self.agent.family_spent(meter), self.agent.run.open);
            let account = Account { spent, is_remote, has_more: true, ..Account::default() };
            self.tell_parent(Body::Lease { lease: BudgetLease::Account(account), meter });
        }
        if is_first_recall {
            self.recall(meter, self.agent.children.ids());
        } else if is_denial {
            self.refuse_all(meter);
        }
    }

    /// Serves waiting claims and children, or asks for more budget. Returns true if the turn may now advance.
    pub(super) fn serve_budgets(&mut self) -> bool {
        Meter::ALL.into_iter().any(|meter| self.serve_budget(meter))
    }

    fn serve_budget(&mut self, meter: Meter) -> bool {
        self.withdraw_denials(meter);
        let budget = &self.agent.budgets[meter];
        if self.agent.life == Life::Deleted || (!budget.is_limited() && budget.needs.is_empty()) {
            return false;
        }
        self.serve_claims(meter);
        let need = self.next_need(meter);
        let is_at_its_limit = need.is_some_and(|need| self.agent.headroom(meter) < signed(need));
        let budget = &self.agent.budgets[meter];
        if need.is_some() && budget.exhausted {
            return self.refuse_all(meter);
        }
        if is_at_its_limit || budget.recalled {
            self.recall(meter, budget.holders.iter().copied().collect());
        }
        let budget = &self.agent.budgets[meter];
        let has_all_back = budget.recalling.is_empty() && budget.funded.is_empty();
        let answers_recall = budget.recalled && has_all_back;
        let asks = need.filter(|_| !is_at_its_limit && !budget.asking);
        if answers_recall || asks.is_some() {
            self.report_to_parent(
                meter,
                Account { need: asks.unwrap_or(0), answers_recall, ..Account::default() },
            );
        }
        match need.filter(|_| is_at_its_limit && has_all_back) {
            Some(need) => self.exhaust(meter, need),
            None => return false,
        }
        true
    }

    /// A settled agent returns its unused share, so that it need not be woken for a recall.
    pub(super) fn return_unused_budget(&mut self) {
        for meter in Meter::ALL {
            let (agent, budget) = (&*self.agent, &self.agent.budgets[meter]);
            let is_at_rest = !agent.run.open && agent.life != Life::Deleted && budget.funded.is_empty();
            if budget.bounds.leased && is_at_rest && budget.lease != agent.committed(meter) {
                // The parent's total stays right: this counts as lent here, and the sibling returns what it does not use.
                if let (Some(sibling), Ok(unused @ 1..)) =
                    (self.context.sibling_in_need, u64::try_from(budget.lease - agent.committed(meter)))
                {
                    self.grant(meter, sibling, unused);
                }
                self.report_to_parent(meter, Account::default());
            }
        }
    }

    pub(super) fn send_final_account(&mut self) {
        for meter in Meter::ALL {
            if self.agent.budgets[meter].bounds.leased {
                self.report_to_parent(meter, Account { last: true, ..Account::default() });
            }
        }
    }

    /// Sends denied children an empty grant, so that their timers resume and they ask again.
    fn withdraw_denials(&mut self, meter: Meter) {
        if !self.agent.budgets[meter].is_used_up() && self.agent.life != Life::Deleted {
            for child in self.agent.budgets[meter].denied_children.clone() {
                self.grant(meter, child, 0);
            }
        }
    }

    fn serve_claims(&mut self, meter: Meter) {
        while let Some((&ticket, &amount)) = self.agent.budgets[meter].waiting.first_key_value()
            && self.can_afford(meter, amount)
        {
            self.emit(Event::Funded { ticket });
        }
        while let Some(&(child, need)) = self.agent.budgets[meter].needs.front()
            && self.can_afford(meter, need)
        {
            let budget = &self.agent.budgets[meter];
            if !(self.is_on_first_node() && budget.remote.contains(&child)) {
                let parts = SHARE_DIVISOR.max(2 * (self.agent.children.running() as u64 + 1));
                self.grant(meter, child, need.max(self.agent.free(meter).unsigned_abs() / parts));
                continue;
            }
            // Others may hold most of the budget. It is then recalled, and shared out anew.
            let mut holders: Vec<_> = budget.holders.intersection(&budget.remote).copied().collect();
            holders.retain(|&holder| holder != child && !budget.due.contains(&child));
            self.grant(meter, child, need.max(self.remote_share(meter)));
            if !holders.is_empty() {
                self.recall(meter, [holders, vec![child]].concat());
            }
        }
        while let budget = &self.agent.budgets[meter]
            && let Some(&child) = budget.due.first()
            && self.is_on_first_node()
            && budget.recalling.is_empty()
            && !(budget.recalled || budget.is_used_up())
            && self.next_need(meter).is_none()
        {
            self.grant(meter, child, self.remote_share(meter));
        }
    }

    fn is_on_first_node(&self) -> bool {
        self.agent
            .profile()
            .is_some_and(|profile| profile.spec.origin.is_none_or(|origin| origin == profile.spec.node))
    }

    /// An equal share for each running child that holds nothing, or is due one.
    fn remote_share(&self, meter: Meter) -> u64 {
        let budget = &self.agent.budgets[meter];
        let without =
            self.agent.children.running().saturating_sub(budget.holders.len()).max(budget.due.len()).max(1);
        self.agent.free(meter).max(0).unsigned_abs() / (REMOTE_PARTS * without as u64 + 1) * REMOTE_PARTS
    }

    fn grant(&mut self, meter: Meter, child: AgentId, amount: u64) {
        let reply_allowance =
            self.agent.reply_allowance().filter(|_| meter == Meter::Cost).map(Cost::billionths);
        self.post(child, Body::Lease { lease: BudgetLease::Grant { amount, reply_allowance }, meter });
    }

    fn turn_waits(&self) -> bool {
        let is_between_requests = matches!(self.agent.phase(), Some(Phase::Ready | Phase::Unblocked));
        is_between_requests
            && !self.agent.is_compacting()
            && self.agent.life == Life::Active
            && self.agent.departure.is_none()
    }

    fn next_need(&self, meter: Meter) -> Option<u64> {
        let budget = &self.agent.budgets[meter];
        // The turn may be waiting for the other budget.
        let own = self.turn_waits().then(|| self.agent.request_estimate(meter));
        let own = own.filter(|&need| !self.can_afford(meter, need));
        let need =
            own.or(budget.waiting.values().next().copied()).or(budget.needs.front().map(|&(_, need)| need));
        need.map(|need| need.max(1))
    }

    pub(super) fn recall(&mut self, meter: Meter, children: Vec<AgentId>) {
        for child in children {
            let can_answer = self.agent.children.get(child).is_some_and(|child| !child.lost);
            if can_answer && !self.agent.budgets[meter].recalling.contains(&child) {
                self.post(child, Body::Lease { lease: BudgetLease::Recall, meter });
            }
        }
    }

    fn report_to_parent(&mut self, meter: Meter, account: Account) {
        let (agent, budget) = (&*self.agent, &self.agent.budgets[meter]);
        let account = Account {
            returned: budget.lease - agent.committed(meter),
            spent: agent.family_spent(meter),
            is_remote: agent.run.open && !self.is_on_first_node(),
            has_more: !(budget.holders.is_empty() && budget.funded.is_empty()),
            ..account
        };
        self.tell_parent(Body::Lease { lease: BudgetLease::Account(account), meter });
    }

    /// Stays in force until the budget is set again. Otherwise a small request could still get through, and
    /// make the run look like a success.
    fn exhaust(&mut self, meter: Meter, need: u64) {
        let of_goal = if meter.is_tokens() { self.limit_goal(need) } else { None };
        let reason = of_goal.unwrap_or_else(|| self.shortfall(meter, need));
        self.emit(Event::Exhausted { reason, meter });
        self.refuse_all(meter);
    }

    fn shortfall(&self, meter: Meter, need: u64) -> String {
        let (name, limit) = (self.agent.name(), self.agent.budgets[meter].bounds.limit.unwrap_or_default());
        let left = self.agent.headroom(meter).max(0).unsigned_abs();
        match meter {
            Meter::Tokens => format!(
                "the budget of {name} is used up: {left} of its {limit} tokens are left, and a request needs about {need}. To go on, raise it with `troupe command {name} \"/budget TOKENS\"` and send a message."
            ),
            Meter::Cost => {
                let [left, limit, need] = [left, limit, need].map(Cost::from_billionths);
                format!(
                    "the cost limit of {name} is reached: {left} of its {limit} is left, and a request may cost {need}. To go on, raise it with `troupe command {name} '/budget $USD'` and send a message."
                )
            }
        }
    }

    fn refuse_all(&mut self, meter: Meter) -> bool {
        let reason = self.agent.budgets[meter].refusal.clone();
        while let Some(&ticket) = self.agent.budgets[meter].waiting.keys().next() {
            self.emit(Event::Unclaimed { ticket, forfeit: false });
        }
        while let Some(&(child, _)) = self.agent.budgets[meter].needs.front() {
            self.post(child, Body::Lease { lease: BudgetLease::Deny { reason: reason.clone() }, meter });
        }
        // In the middle of a step, a turn may be between a reply and its cell.
        let ends_turn = self.turn_waits() && self.agent.conversation.next_call().is_none();
        if ends_turn {
            self.end_turn(Outcome::Limited { reason });
        }
        ends_turn
    }
}
