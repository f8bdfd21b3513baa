//! What an agent may spend, what it has lent to its children, and who waits for more.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::{Index, IndexMut},
};

use serde::{Deserialize, Serialize};
use troupe_protocol::{
    AgentId,
    budget::{Budget, BudgetLease, BudgetUse, CostUse, Meter},
    conversation::Cost,
    models::{self, Terms},
};

use super::{Agent, Phase};

/// Stands for no limit. It is small enough that sums cannot overflow.
const UNLIMITED: i64 = 1 << 56;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Budgets {
    pub(crate) tokens: BudgetState,
    cost: BudgetState,
}

impl Index<Meter> for Budgets {
    type Output = BudgetState;

    fn index(&self, meter: Meter) -> &BudgetState {
        match meter {
            Meter::Tokens => &self.tokens,
            Meter::Cost => &self.cost,
        }
    }
}

impl IndexMut<Meter> for Budgets {
    fn index_mut(&mut self, meter: Meter) -> &mut BudgetState {
        match meter {
            Meter::Tokens => &mut self.tokens,
            Meter::Cost => &mut self.cost,
        }
    }
}

impl Budgets {
    pub(crate) fn is_limited(&self) -> bool {
        self.tokens.is_limited() || self.cost.is_limited()
    }

    pub(crate) fn is_used_up(&self) -> bool {
        self.tokens.is_used_up() || self.cost.is_used_up()
    }

    pub(crate) fn is_exhausted(&self) -> bool {
        self.tokens.exhausted || self.cost.exhausted
    }

    pub(super) fn each(&mut self, change: impl FnMut(&mut BudgetState)) {
        [&mut self.tokens, &mut self.cost].into_iter().for_each(change);
    }
}

/// One budget of one agent. Amounts are in the unit of its [`Meter`].
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct BudgetState {
    pub(crate) bounds: Budget,
    /// A second limit, from its goal.
    pub(crate) goal_cap: Option<u64>,
    /// What its parent has granted, less what it has returned.
    pub(crate) lease: i64,
    /// What each child has been granted, and has spent.
    shares: BTreeMap<AgentId, Share>,
    /// The most that one reply may cost, as its parent last told it.
    reply_allowance: Option<u64>,
    /// Totals over all children, including removed ones.
    lent: i64,
    spent_by_children: u64,
    /// The estimated cost of cancelled requests, whose real cost is unknown. It counts as spent.
    forfeited: u64,
    /// Children that may have unused budget to return.
    pub(crate) holders: BTreeSet<AgentId>,
    pub(crate) recalling: BTreeSet<AgentId>,
    pub(crate) needs: VecDeque<(AgentId, u64)>,
    /// The children that work on other nodes than the family's first, and those of them that are due a new share.
    pub(crate) remote: BTreeSet<AgentId>,
    pub(crate) due: BTreeSet<AgentId>,
    /// Side requests, by ticket: those that wait for budget, and those that have it reserved.
    pub(crate) waiting: BTreeMap<u64, u64>,
    pub(crate) funded: BTreeMap<u64, u64>,
    /// It has asked its parent for more, and has no answer yet.
    pub(crate) asking: bool,
    /// Its parent has recalled its unused budget, and it has not answered yet.
    pub(crate) recalled: bool,
    pub(crate) exhausted: bool,
    /// Its parent has denied it a share, and granted none since.
    denied: bool,
    /// The children that were denied. They are told when there is budget again.
    pub(crate) denied_children: BTreeSet<AgentId>,
    /// Why a request was last refused.
    pub(crate) refusal: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Share {
    lent: i64,
    spent: u64,
}

/// Whether a side request has its budget reserved.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Claim {
    Waiting,
    Funded,
    Refused(String),
}

pub(crate) fn signed(amount: u64) -> i64 {
    i64::try_from(amount).map_or(UNLIMITED, |amount| amount.min(UNLIMITED))
}

impl BudgetState {
    pub(crate) fn is_limited(&self) -> bool {
        self.bounds.limit.is_some() || self.goal_cap.is_some() || self.bounds.leased
    }

    /// Its own budget or an ancestor's is used up.
    pub(crate) fn is_used_up(&self) -> bool {
        self.exhausted || self.denied
    }

    pub(super) fn on_sent(&mut self, to: AgentId, lease: &BudgetLease, is_a_child: bool) {
        match lease {
            BudgetLease::Account(account) => {
                self.lease -= account.returned;
                self.asking |= account.need > 0;
                self.recalled &= !account.answers_recall;
            }
            BudgetLease::Grant { amount, .. } => {
                self.lend(to, signed(*amount));
                self.due.remove(&to);
                self.holders.extend((*amount > 0 && is_a_child).then_some(to));
                self.denied_children.remove(&to);
                self.needs.retain(|&(child, _)| child != to);
            }
            BudgetLease::Recall => drop(self.recalling.insert(to)),
            BudgetLease::Deny { .. } => {
                self.denied_children.insert(to);
                self.needs.retain(|&(child, _)| child != to);
            }
        }
    }

    pub(super) fn on_received(&mut self, from: AgentId, lease: &BudgetLease, is_a_child: bool) {
        match lease {
            BudgetLease::Account(account) => {
                self.lend(from, -account.returned);
                self.note_spent(from, account.spent);
                if account.answers_recall {
                    self.recalling.remove(&from);
                }
                match account.has_more && is_a_child {
                    true => self.holders.insert(from),
                    false => self.holders.remove(&from),
                };
                // What a remote child leaves when it finishes is shared among the others.
                if self.remote.remove(&from) && !account.is_remote && account.returned > 0 {
                    self.due.clone_from(&self.remote);
                }
                self.due.remove(&from);
                if account.is_remote && is_a_child {
                    self.remote.insert(from);
                    self.due.extend(account.answers_recall.then_some(from));
                }
                if account.need > 0 && is_a_child {
                    self.needs.push_back((from, account.need));
                }
                if account.last {
                    self.shares.remove(&from);
                }
            }
            BudgetLease::Grant { amount, reply_allowance } => {
                self.reply_allowance = *reply_allowance;
                (self.lease, self.asking, self.denied) = (self.lease + signed(*amount), false, false);
            }
            BudgetLease::Recall => (self.bounds.leased, self.recalled) = (true, true),
            BudgetLease::Deny { reason } => {
                (self.refusal, self.asking, self.denied) = (reason.clone(), false, true)
            }
        }
    }

    pub(super) fn note_spent(&mut self, child: AgentId, spent: u64) {
        if spent > 0 {
            let known = &mut self.shares.entry(child).or_default().spent;
            self.spent_by_children = self.spent_by_children.saturating_add(spent.saturating_sub(*known));
            *known = spent.max(*known);
        }
    }

    /// The child's share counts as spent, unless it later reports otherwise.
    pub(super) fn stop_waiting_for(&mut self, child: AgentId) {
        self.holders.remove(&child);
        self.remote.remove(&child);
        self.due.remove(&child);
        self.recalling.remove(&child);
        self.denied_children.remove(&child);
        self.needs.retain(|&(needy, _)| needy != child);
    }

    /// Without a budget the child sends no final report, so keep its spending here for any later budget.
    pub(super) fn remove_child(&mut self, child: AgentId) {
        self.stop_waiting_for(child);
        if !self.is_limited()
            && let Some(share) = self.shares.remove(&child)
        {
            self.lent += (signed(share.spent) - share.lent).max(0);
        }
    }

    pub(super) fn unclaim(&mut self, ticket: u64, forfeit: bool) {
        self.waiting.remove(&ticket);
        if let Some(amount) = self.funded.remove(&ticket).filter(|_| forfeit) {
            self.forfeit(amount);
        }
    }

    pub(super) fn forfeit(&mut self, amount: u64) {
        if self.is_limited() {
            self.forfeited = self.forfeited.saturating_add(amount);
        }
    }

    fn lend(&mut self, child: AgentId, amount: i64) {
        self.shares.entry(child).or_default().lent += amount;
        self.lent += amount;
    }
}

impl Agent {
    /// What the agent has spent, plus what its descendants last reported.
    pub(crate) fn family_spent(&self, meter: Meter) -> u64 {
        self.own_spent(meter).saturating_add(self.budgets[meter].spent_by_children)
    }

    pub(crate) fn family_tokens(&self) -> u64 {
        self.family_spent(Meter::Tokens)
    }

    /// Whether it or an ancestor has a cost limit.
    pub fn has_cost_limit(&self) -> bool {
        self.budgets.cost.is_limited()
    }

    /// The most that one of its replies may cost. None with no cost limit.
    pub fn reply_allowance(&self) -> Option<Cost> {
        let cost = &self.budgets.cost;
        let own = cost.bounds.limit.map(models::reply_allowance);
        // The parent's first grant carries the allowance. Until then, any non-zero amount makes the agent ask.
        let inherited = cost.bounds.leased.then(|| cost.reply_allowance.unwrap_or(1));
        own.into_iter().chain(inherited).min().map(Cost::from_billionths)
    }

    pub fn terms(&self) -> Terms {
        self.conversation.terms
    }

    pub fn claim(&self, meter: Meter, ticket: u64) -> Claim {
        let budget = &self.budgets[meter];
        if budget.funded.contains_key(&ticket) {
            Claim::Funded
        } else if budget.waiting.contains_key(&ticket) {
            Claim::Waiting
        } else {
            Claim::Refused(budget.refusal.clone())
        }
    }

    pub(crate) fn budget_use(&self) -> Option<BudgetUse> {
        Some(BudgetUse { limit: self.budgets.tokens.bounds.limit?, spent: self.family_tokens() })
    }

    pub(crate) fn cost_use(&self) -> Option<CostUse> {
        let [limit, spent] =
            [self.budgets.cost.bounds.limit?, self.family_spent(Meter::Cost)].map(Cost::from_billionths);
        Some(CostUse { limit, spent })
    }

    /// All that is spent, lent, or set aside for requests under way.
    pub(crate) fn committed(&self, meter: Meter) -> i64 {
        let budget = &self.budgets[meter];
        let asking = matches!(self.phase(), Some(Phase::Asking(_))).then(|| self.request_estimate(meter));
        let set_aside = budget.funded.values().copied().chain(asking).fold(0, u64::saturating_add);
        signed(self.own_spent(meter).saturating_add(set_aside)) + budget.lent
    }

    /// What its own limit leaves.
    pub(crate) fn headroom(&self, meter: Meter) -> i64 {
        let budget = &self.budgets[meter];
        let limit = budget.bounds.limit.into_iter().chain(budget.goal_cap).min();
        limit.map_or(UNLIMITED, signed) - self.committed(meter)
    }

    /// What it can spend or grant without asking its parent.
    pub(crate) fn free(&self, meter: Meter) -> i64 {
        let budget = &self.budgets[meter];
        match budget.bounds.leased {
            true => self.headroom(meter).min(budget.lease - self.committed(meter)),
            false => self.headroom(meter),
        }
    }

    /// An estimate of the next request's input.
    pub(crate) fn request_tokens(&self) -> u64 {
        self.conversation.request_tokens(self.profile.as_ref().map_or(0, |profile| profile.system.len()))
    }

    /// What to reserve for the next request. It is 0 with no price; the runtime then reports the price first.
    pub(crate) fn request_estimate(&self, meter: Meter) -> u64 {
        match meter {
            Meter::Tokens => self.request_tokens(),
            Meter::Cost => self.reply_allowance().map_or(0, |allowance| {
                self.terms().worst_cost(self.request_tokens(), allowance).billionths()
            }),
        }
    }

    fn own_spent(&self, meter: Meter) -> u64 {
        meter.read(self.usage).saturating_add(self.budgets[meter].forfeited)
    }
}
