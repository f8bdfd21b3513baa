//! Supervision as data: which children restart after a crash, how soon, and how often.

use std::{collections::VecDeque, ops::Range, time::Duration};

use troupe_protocol::Timestamp;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Strategy {
    /// Only the child that crashed.
    OneForOne,
    /// The child that crashed and those started after it, which depend on it.
    RestForOne,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, derive_more::Display)]
#[display("{strategy}, {max_restarts} restarts in {} s", window.as_secs())]
pub struct Policy {
    pub strategy: Strategy,
    /// One more crash than this inside `window` and the supervisor gives up.
    pub max_restarts: usize,
    pub window: Duration,
    /// Doubles with each crash inside the window.
    pub first_delay: Duration,
    pub max_delay: Duration,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    /// Stop the children at these positions, last first, and start them again in order after the delay.
    Restart { children: Range<usize>, after: Duration },
    /// The supervisor itself fails, and its own supervisor decides.
    Escalate,
}

/// The crashes that still count against a policy.
#[derive(Debug, Clone, Default)]
pub struct Crashes(VecDeque<Timestamp>);

impl Policy {
    /// The child at `position` of `count` has crashed.
    pub fn judge(&self, crashes: &mut Crashes, position: usize, count: usize, now: Timestamp) -> Verdict {
        crashes.0.retain(|&at| u128::from(now.millis_since(at)) < self.window.as_millis());
        let earlier = crashes.0.len();
        if earlier >= self.max_restarts {
            return Verdict::Escalate;
        }
        crashes.0.push_back(now);
        let end = match self.strategy {
            Strategy::OneForOne => position + 1,
            Strategy::RestForOne => count,
        };
        let after = self.first_delay.saturating_mul(1 << earlier.min(20)).min(self.max_delay);
        Verdict::Restart { children: position..end, after }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POLICY: Policy = Policy {
        strategy: Strategy::OneForOne,
        max_restarts: 3,
        window: Duration::from_secs(10),
        first_delay: Duration::from_millis(100),
        max_delay: Duration::from_millis(300),
    };

    fn restart(children: Range<usize>, millis: u64) -> Verdict {
        Verdict::Restart { children, after: Duration::from_millis(millis) }
    }

    #[test]
    fn crashes_back_off_then_escalate_and_are_forgotten_in_time() {
        let mut crashes = Crashes::default();
        let verdicts = [0, 1, 2, 3, 20_000].map(|at| POLICY.judge(&mut crashes, 1, 3, Timestamp(at)));
        let expected = [
            restart(1..2, 100),
            restart(1..2, 200),
            restart(1..2, 300),
            Verdict::Escalate,
            restart(1..2, 100),
        ];
        assert_eq!(verdicts, expected);
    }

    #[test]
    fn rest_for_one_takes_the_later_children_too() {
        let policy = Policy { strategy: Strategy::RestForOne, ..POLICY };
        assert_eq!(policy.judge(&mut Crashes::default(), 1, 4, Timestamp(0)), restart(1..4, 100));
    }
}
