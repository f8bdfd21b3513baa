//! Budgets of tokens and of money. An agent under one spends only from a share that its parent has leased to it.

use serde::{Deserialize, Serialize};

use crate::conversation::{Cost, Usage};

/// What a budget counts. An agent can have one budget of each kind, and they are independent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Meter {
    /// Input and output.
    #[default]
    Tokens,
    /// In billionths of a dollar.
    Cost,
}

impl Meter {
    pub const ALL: [Self; 2] = [Self::Tokens, Self::Cost];

    pub fn read(self, usage: Usage) -> u64 {
        match self {
            Self::Tokens => usage.tokens(),
            Self::Cost => usage.cost.map_or(0, Cost::billionths),
        }
    }

    pub fn is_tokens(&self) -> bool {
        *self == Self::Tokens
    }
}

/// What an agent and its descendants may spend.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Budget {
    /// In the unit of its [`Meter`].
    pub limit: Option<u64>,
    /// An ancestor has a limit, so it spends only what its parent grants.
    pub leased: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct BudgetUse {
    pub limit: u64,
    /// Includes what its descendants last reported.
    pub spent: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CostUse {
    pub limit: Cost,
    /// Includes what its descendants last reported.
    pub spent: Cost,
}

/// What a parent and its child tell each other about the child's share.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "news", rename_all = "snake_case")]
pub enum BudgetLease {
    Account(Account),
    Grant {
        #[serde(rename = "tokens")]
        amount: u64,
        /// For cost budgets: the most that one reply may cost under the ancestors' limits.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reply_allowance: Option<u64>,
    },
    /// The parent is running out, and asks the child to return what it has not used.
    Recall,
    Deny {
        reason: String,
    },
}

/// A child's report to its parent. It returns everything that it has not spent, reserved or passed on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Account {
    /// Negative if a reply cost more than the share. It is a delta, so it stays right if a grant is in flight.
    pub returned: i64,
    /// The total for the child and its descendants.
    pub spent: u64,
    /// What its next request needs, if one waits.
    pub need: u64,
    pub answers_recall: bool,
    /// More may be returned later, from its own children or from requests in flight.
    pub has_more: bool,
    /// The child is at work on another node than the one on which its family was started.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub is_remote: bool,
    /// The final report, from a child that is being deleted.
    pub last: bool,
}
