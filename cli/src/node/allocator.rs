//! Keeps the node's resident size near what it uses.
//!
//! Agents are loaded on whichever thread is free. glibc gives those threads up to eight arenas for each core, and
//! each arena keeps its own peak for good, so a busy node would grow for hours with nothing leaked.

#![allow(unsafe_code, reason = "glibc's allocator has no safe interface")]

use std::{io, thread, time::Duration};

const TRIM_EVERY: Duration = Duration::from_secs(60);

/// Must come before the runtime's threads start.
pub(super) fn limit_arenas(workers: usize) -> io::Result<()> {
    let arenas = libc::c_int::try_from(workers + 1).map_err(io::Error::other)?;
    // SAFETY: it takes no pointer, and sets a number under the allocator's lock.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, arenas) };
    let trim = || {
        loop {
            thread::sleep(TRIM_EVERY);
            // SAFETY: it takes no pointer, and gives back only free pages, under each arena's lock.
            unsafe { libc::malloc_trim(0) };
        }
    };
    thread::Builder::new().name("trim".to_owned()).spawn(trim).map(drop)
}
