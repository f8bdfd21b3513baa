//! What this node's requests have cost today, and `max_cost_per_day`.

use std::pin::pin;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, OnceCell};
use troupe_protocol::{Refusal, RefusalKind, conversation::Cost};

use super::Gateway;
use crate::{storage::journal::Fact, support::clock};

const KEY: &str = "today";

#[derive(Default)]
pub(super) struct Spending {
    ledger: OnceCell<Mutex<Ledger>>,
    released: Notify,
}

/// In billionths of a dollar.
#[derive(Default, Serialize, Deserialize)]
struct Ledger {
    date: String,
    spent: u64,
    /// For the requests under way.
    #[serde(skip)]
    reserved: u64,
}

/// Holds a request's estimate until it is dropped.
pub(super) struct Reservation<'a> {
    gateway: &'a Gateway,
    ledger: &'a Mutex<Ledger>,
    amount: u64,
}

impl Ledger {
    fn turn_to_today(&mut self) {
        let today = clock::date(clock::now()).to_string();
        if self.date != today {
            (self.date, self.spent) = (today, 0);
        }
    }
}

impl Gateway {
    /// Waits if only in-flight requests keep this one from fitting, since they usually cost less than their estimates.
    pub(super) async fn reserve_cost(&self, estimate: Cost) -> Result<Reservation<'_>, Refusal> {
        let spending = &self.spending;
        let load = async || {
            self.journal
                .get(Fact::Spending, KEY.to_owned())
                .await
                .map(|it| Mutex::new(it.unwrap_or_default()))
        };
        let ledger: &Mutex<Ledger> = spending.ledger.get_or_try_init(load).await?;
        let limit = self.settings.current().config.max_cost_per_day;
        let Some((limit, amount @ 1..)) = limit.map(|limit| (limit, estimate.billionths())) else {
            return Ok(Reservation { gateway: self, ledger, amount: 0 });
        };
        loop {
            let mut released = pin!(spending.released.notified());
            released.as_mut().enable();
            {
                let mut today = ledger.lock();
                today.turn_to_today();
                let left = limit.billionths().saturating_sub(today.spent);
                if amount > left {
                    let [left, amount] = [left, amount].map(Cost::from_billionths);
                    return Err(RefusalKind::Limit.because(format!(
                    "node {} has reached its cost limit for today: {left} of {limit} is left, and a request may cost {amount}. Send a message after midnight, or first raise `max_cost_per_day` under [limits] in config.toml.",
                    self.node_name
                )));
                }
                if today.reserved + amount <= left {
                    today.reserved += amount;
                    return Ok(Reservation { gateway: self, ledger, amount });
                }
            }
            released.await;
        }
    }
}

impl Reservation<'_> {
    pub(super) fn settle(mut self, cost: Option<Cost>) {
        self.end(cost.map_or(0, Cost::billionths));
    }

    fn end(&mut self, cost: u64) {
        let mut today = self.ledger.lock();
        today.reserved -= std::mem::take(&mut self.amount);
        if cost > 0 {
            today.turn_to_today();
            today.spent = today.spent.saturating_add(cost);
            // The write is queued now, so it is on disk by the time that the reply is.
            drop(self.gateway.journal.set_unsynced(Fact::Spending, KEY.to_owned(), &*today));
        }
        self.gateway.spending.released.notify_waiters();
    }
}

/// Nobody reports the cost of a request that is cancelled, so its estimate counts.
impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        if self.amount > 0 {
            self.end(self.amount);
        }
    }
}
