//! The settings that a seed chooses. It turns on only some faults, since a constant one hides rarer ones.

use fastrand::Rng;
use troupe_core::{Limits, ResultMode};

use crate::fixtures::LIMITS;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Plan {
    pub(crate) seed: u64,
    pub(crate) limits: Limits,
    /// After this many replies with calls the model only answers, so that every family can end.
    pub(crate) cells: u32,
    pub(crate) commands: u32,
    /// Users address descendants too, and not only roots.
    pub(crate) meddling: bool,
    /// The token budget of each family. Some children get half of it.
    pub(crate) budget: Option<u64>,
    /// In billionths of a dollar.
    pub(crate) max_cost: Option<u64>,
    /// Requests overflow, and cells and users ask for compactions.
    pub(crate) compacts: bool,
    pub(crate) faults: Faults,
    pub(crate) trace: bool,
}

/// Rates are per mille.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Faults {
    pub(crate) drops: u32,
    pub(crate) repeats: u32,
    pub(crate) delays: u32,
    /// One lane carries nothing for a long while, and the others go on.
    pub(crate) stalls: u32,
    pub(crate) worker_crashes: u32,
    pub(crate) node_crashes: u32,
    pub(crate) crash: Option<Crash>,
    /// An injected bug, which the checks must catch: a receiver forgets which envelopes it has accepted.
    pub(crate) forgets_accepted: bool,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Crash {
    pub(crate) boundary: u64,
    pub(crate) target: CrashTarget,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum CrashTarget {
    /// Only the worker crashes. Its kernel and its waiting jobs survive.
    Worker,
    Node,
}

impl Plan {
    pub(crate) fn from_seed(seed: u64) -> Self {
        let mut rng = Rng::with_seed(!seed);
        let mut rate = |most: u32| if rng.u8(..3) == 0 { 0 } else { rng.u32(..=most) };
        let faults = Faults {
            drops: rate(250),
            repeats: rate(250),
            delays: rate(300),
            stalls: rate(200),
            worker_crashes: rate(60),
            node_crashes: rate(15),
            ..Faults::default()
        };
        let modes = [ResultMode::FileAndMessage, ResultMode::File, ResultMode::Message];
        let limits = Limits {
            max_depth: rng.u32(1..=3),
            max_running_children: rng.usize(1..=3),
            max_steps: rng.u32(2..=8),
            result_mode: rng.choice(modes).unwrap(),
            checkpoints: seed as usize % 3,
            ..LIMITS
        };
        let (cells, commands, meddling) = (rng.u32(3..=14), rng.u32(..=10), rng.bool());
        let budget = (rng.u8(..3) == 0).then(|| rng.u64(1_000..40_000));
        let max_cost = (rng.u8(..3) == 0).then(|| rng.u64(1_000..40_000));
        Self {
            seed,
            limits,
            cells,
            commands,
            meddling,
            budget,
            max_cost,
            compacts: rng.bool(),
            faults,
            trace: false,
        }
    }
}
