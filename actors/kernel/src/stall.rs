//! Notices that a process has stopped answering.
//!
//! It counts ticks and not elapsed time, so a suspended node or machine does not look like a stall.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use troupe_protocol::environment::Environment;

use crate::system;

const LIMIT_VARIABLE: &str = "TROUPE_TEMPLATE_STALL_SECONDS";
const DEFAULT_LIMIT: Duration = Duration::from_secs(30);
const TICK: Duration = Duration::from_millis(250);
/// A process that is running or waiting for the disk gets this many times as long.
const BUSY_FACTOR: u32 = 10;

pub(crate) struct StallDetector {
    pid: u32,
    limit: Duration,
    counted: Duration,
    next_tick: Instant,
}

impl StallDetector {
    pub(crate) fn limit(environment: &Environment) -> Duration {
        let seconds = environment.get(LIMIT_VARIABLE).and_then(|text| text.trim().parse::<u32>().ok());
        seconds
            .filter(|&seconds| seconds > 0)
            .map_or(DEFAULT_LIMIT, |seconds| Duration::from_secs(seconds.into()))
    }

    pub(crate) fn new(pid: u32, limit: Duration) -> Self {
        Self { pid, limit, counted: Duration::ZERO, next_tick: Instant::now() + TICK }
    }

    pub(crate) fn reset(&mut self) {
        *self = Self::new(self.pid, self.limit);
    }

    /// Safe to cancel.
    pub(crate) async fn reached(&mut self) {
        while self.counted < self.limit {
            sleep_until(self.next_tick).await;
            self.next_tick = Instant::now() + TICK;
            self.counted += if system::is_working(self.pid) { TICK / BUSY_FACTOR } else { TICK };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_freeze_counts_as_one_tick() {
        let mut stall = StallDetector::new(0, TICK * 2);
        std::thread::sleep(TICK * 3);
        let thawed = Instant::now();
        stall.reached().await;
        assert!(thawed.elapsed() >= TICK);
    }
}
