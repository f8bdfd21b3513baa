//! One rule at a time, in a family whose mail arrives at once unless a test holds it back.

mod budget_shares;
mod children;
mod compaction;
mod damaged_journal;
mod goals;
mod hops;
mod mail_limits;
mod mail_modes;
mod notices;
mod relocation;
mod restores;
mod scene;
mod stored_format;
mod timers;
mod turns;
mod withdrawals;
