//! Tests of `troupe-core`: a seeded simulator of whole clusters, and examples of single rules.
//!
//! `TROUPE_SEED=N cargo test -p troupe-core --test simulator seeds` replays one seed and prints each commit.

#![allow(clippy::unwrap_used, reason = "every helper here is part of a test")]

mod failover;
mod fixtures;
mod scenarios;
mod world;

use world::{Crash, CrashTarget, Faults, Plan, World};

#[test]
fn a_thousand_seeds_keep_every_promise() {
    let replayed = std::env::var("TROUPE_SEED").ok().map(|seed| seed.parse().expect("a number"));
    for seed in replayed.map_or(0..=999, |seed| seed..=seed) {
        World::run(Plan { trace: replayed.is_some(), ..Plan::from_seed(seed) });
    }
}

#[test]
fn a_crash_at_any_one_boundary_loses_nothing() {
    for seed in 0..3 {
        let short = Plan { cells: 3, commands: 3, faults: Faults::default(), ..Plan::from_seed(seed) };
        let boundaries = World::run(short);
        assert!(boundaries > 20, "seed {seed} does too little to be worth a sweep");
        for boundary in 0..boundaries {
            for target in [CrashTarget::Worker, CrashTarget::Node] {
                let faults = Faults { crash: Some(Crash { boundary, target }), ..short.faults };
                World::run(Plan { faults, ..short });
            }
        }
    }
}

#[test]
#[should_panic(expected = "entered the context twice")]
fn the_checker_objects_when_receivers_forget_what_they_have_seen() {
    for seed in 0..20 {
        let faults = Faults { repeats: 300, forgets_accepted: true, ..Faults::default() };
        World::run(Plan { faults, ..Plan::from_seed(seed) });
    }
}
