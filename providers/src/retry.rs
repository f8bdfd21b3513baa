//! How long to wait before the next attempt.

use std::time::Duration;

/// The longest wait that a server can ask for.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RetryPolicy {
    /// The first attempt included.
    pub max_attempts: u32,
    /// The first wait. Each later one is twice as long, up to `max_delay`.
    pub initial_delay: Duration,
    pub max_delay: Duration,
    /// A random part of this is added to each wait, so that agents do not all return at once.
    pub jitter: Duration,
}

impl RetryPolicy {
    /// The wait after `attempt` has failed, counted from 1.
    pub fn delay(&self, attempt: u32, retry_after: Option<Duration>) -> Duration {
        let back_off = self
            .initial_delay
            .saturating_mul(2u32.saturating_pow(attempt.saturating_sub(1)))
            .min(self.max_delay);
        let asked = retry_after.unwrap_or_default().min(MAX_RETRY_AFTER);
        back_off.max(asked).saturating_add(self.jitter.mul_f64(fastrand::f64()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POLICY: RetryPolicy = RetryPolicy {
        max_attempts: 3,
        initial_delay: Duration::from_secs(1),
        max_delay: Duration::from_secs(5),
        jitter: Duration::ZERO,
    };

    #[test]
    fn waits_double_up_to_the_longest() {
        assert_eq!(
            [1, 2, 3, 4, 10_000].map(|attempt| POLICY.delay(attempt, None).as_secs()),
            [1, 2, 4, 5, 5]
        );
    }

    #[test]
    fn a_server_may_ask_for_up_to_an_hour() {
        let asked = [0, 90, u64::MAX].map(|seconds| POLICY.delay(1, Some(Duration::from_secs(seconds))));
        assert_eq!(asked.map(|wait| wait.as_secs()), [1, 90, 3600]);
    }

    #[test]
    fn jitter_spreads_waits_within_its_bound() {
        let policy = RetryPolicy { jitter: Duration::from_secs(1), ..POLICY };
        let retry_after: Vec<_> = (0..100).map(|_| policy.delay(1, None).as_secs_f64()).collect();
        assert!(retry_after.iter().all(|wait| (1.0..=2.0).contains(wait)));
        assert!(retry_after.iter().any(|wait| *wait != retry_after[0]));
    }
}
