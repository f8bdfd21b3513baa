//! Budgets of tokens and of money. An agent under one spends only from a share that its parent has leased to it.

use serde::{Deserialize, Serialize};

use crate::conversation::{Cost, Usage};

/// What a budget counts. An agent may be under one of each, and they work alike and apart.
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
    /// An ancestor has a limit.
    pub leased: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct BudgetUse {
    pub limit: u64,
    /// Its descendants' part is as they last reported it.
    pub spent: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CostUse {
    pub limit: Cost,
    /// Its descendants' part is as they last reported it.
    pub spent: Cost,
}

/// What a parent and its child tell each other about the child's share.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "news", rename_all = "snake_case")]
pub enum Lease {
    Account(Account),
    Grant {
        #[serde(rename = "tokens")]
        amount: u64,
        /// Of money: the most that one reply may cost under the limits above.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reply_allowance: Option<u64>,
    },
    /// The parent has run short, and wants an account.
    Recall,
    Deny {
        reason: String,
    },
}

/// A child gives back all that it has not spent or promised.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Account {
    /// Negative if a reply was larger than its share. It is a difference, so that it may cross a grant.
    pub returned: i64,
    /// By it and its descendants, in all.
    pub spent: u64,
    /// What its next request needs, if one waits.
    pub need: u64,
    pub answers_recall: bool,
    /// Some of what it has promised may yet come back.
    pub has_more: bool,
    /// It is being deleted.
    pub last: bool,
}
