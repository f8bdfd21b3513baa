//! Gives a target to libFuzzer.

use std::{env, fs, path::Path};

use crate::{Target, mutate};

/// JSON's smallest values take some hundred times their size once parsed, and a check holds several copies.
const MEMORY_PER_BYTE: usize = 1024;

#[macro_export]
macro_rules! fuzz {
    ($target:expr) => {
        libfuzzer_sys::fuzz_target!(init: $crate::engine::write_seeds(&$target), |input: &[u8]| {
            $crate::engine::check(&$target, input)
        });
        libfuzzer_sys::fuzz_mutator!(|buffer: &mut [u8], size: usize, limit: usize, seed: u32| {
            $crate::engine::mutate(buffer, size, limit, seed)
        });
    };
}

/// Writes the seed inputs into the folder that `TROUPE_FUZZ_CORPUS` names.
pub fn write_seeds(target: &Target) {
    let Some(folder) = env::var_os("TROUPE_FUZZ_CORPUS") else { return };
    for (number, seed) in (target.seeds)().iter().enumerate() {
        fs::write(Path::new(&folder).join(format!("seed-{number}")), seed).unwrap();
    }
}

pub fn check(target: &Target, input: &[u8]) {
    let held = allocation_counter::measure(|| _ = (target.check)(input)).bytes_max;
    assert!(held as usize <= target.memory + MEMORY_PER_BYTE * input.len(), "it held {held} bytes at once");
}

/// libFuzzer's mutations rarely leave valid JSON, so every second mutation is made by `crate::mutate`.
pub fn mutate(buffer: &mut [u8], size: usize, limit: usize, seed: u32) -> usize {
    let mut random = fastrand::Rng::with_seed(seed.into());
    if random.bool() {
        return libfuzzer_sys::fuzzer_mutate(buffer, size, limit);
    }
    let mut input = buffer[..size].to_vec();
    mutate::once(&mut input, &mut random);
    input.truncate(limit);
    buffer[..input.len()].copy_from_slice(&input);
    input.len()
}
