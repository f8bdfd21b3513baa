//! Properties that each decoder must keep for any input. A [`Target`] panics if one is broken.
//!
//! The scenario tests run each target on seeded mutations, and the binaries run it under libFuzzer.

#![allow(clippy::unwrap_used, reason = "all of this is test code")]

#[cfg(feature = "targets")]
pub mod engine;
mod frames;
pub mod golden;
mod invites;
mod model_streams;
mod mutate;
mod reads;
mod schedules;
mod session_files;

use std::{fs, panic, path::Path};

pub use crate::{
    frames::{CLIENT_FRAMES, KERNEL_FRAMES, PEER_FRAMES},
    invites::INVITES,
    model_streams::MODEL_STREAMS,
    schedules::SCHEDULES,
    session_files::SESSION_FILES,
};

pub struct Target {
    /// Returns whether the decoder accepted the input.
    pub check: fn(&[u8]) -> bool,
    /// Inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// The memory that a check may use, on top of an allowance for each byte of input.
    pub memory: usize,
}

impl Target {
    /// Checks each seed and `count` mutations. Returns how many mutations the decoder accepted.
    pub fn try_mutations(&self, count: u64) -> usize {
        let check = |input: &[u8]| {
            panic::catch_unwind(|| (self.check)(input))
                .unwrap_or_else(|_| panic!("the input was b\"{}\"", input.escape_ascii()))
        };
        let seeds = (self.seeds)();
        for seed in &seeds {
            check(seed);
        }
        let is_taken = |number: &u64| {
            let mut random = fastrand::Rng::with_seed(*number);
            let mut input = random.choice(&seeds).unwrap().clone();
            for _ in 0..random.u8(1..4) {
                mutate::once(&mut input, &mut random);
            }
            check(&input)
        };
        (0..count).filter(is_taken).count()
    }
}

/// The files in a folder of `seeds`, by name.
fn seeds_in(folder: &str) -> Vec<Vec<u8>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds").join(folder);
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths.iter().map(|path| fs::read(path).unwrap()).collect()
}

/// Errors are printed on a terminal, so they must be safe to print for any input.
#[track_caller]
fn assert_showable(message: &str) {
    assert!(message.chars().count() < 2_000 && !message.contains(char::is_control), "{message:?}");
}
