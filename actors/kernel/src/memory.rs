//! Delays kernel starts while memory is short.

use std::time::Duration;

use tokio::{sync::Mutex, time::Instant};

const LOW_MEMORY_BYTES: u64 = 256 * 1024 * 1024;
/// The wait is limited because the live kernels may all be waiting for this one.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(100);

/// First come, first served.
#[derive(Debug, Default)]
pub(crate) struct MemoryQueue(Mutex<()>);

impl MemoryQueue {
    pub(crate) async fn wait(&self, available: impl Fn() -> Option<u64>, live_kernels: impl Fn() -> usize) {
        let _turn = self.0.lock().await;
        let must_wait = || live_kernels() > 0 && available().is_some_and(|bytes| bytes < LOW_MEMORY_BYTES);
        if !must_wait() {
            return;
        }
        tracing::warn!("memory is short; a kernel waits to start");
        let deadline = Instant::now() + LONGEST_WAIT;
        while must_wait() && Instant::now() < deadline {
            tokio::time::sleep(POLL).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn a_start_waits_for_memory_unless_no_kernel_could_free_any() {
        for (live, expected) in [(1, 3), (0, 0)] {
            let looks = Cell::new(0);
            let available = || {
                looks.set(looks.get() + 1);
                Some(if looks.get() < 3 { LOW_MEMORY_BYTES - 1 } else { LOW_MEMORY_BYTES })
            };
            MemoryQueue::default().wait(available, || live).await;
            assert_eq!(looks.get(), expected);
        }
    }
}
