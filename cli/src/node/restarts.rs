//! What the keeper does after its node has exited.

use std::time::Duration;

use crate::failure::Exit;

/// Crashes in a row after which the keeper gives up.
pub(super) const MAX_CRASHES: u32 = 10;
/// A node that ran this long resets the count of crashes.
const STABLE_UPTIME: Duration = Duration::from_secs(30);
const FIRST_DELAY: Duration = Duration::from_millis(25);
const LONGEST_DELAY: Duration = Duration::from_secs(2);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Next {
    Start(Duration),
    Stop,
    /// The node is of a release that needs another keeper.
    Retire,
    /// The node cannot start and has logged why. Pass its exit code on to the waiting client.
    Fail(Exit),
    GiveUp,
}

#[derive(Default)]
pub(super) struct Policy {
    crashes: u32,
}

impl Policy {
    /// `code` is absent when a signal killed the node.
    pub(super) fn after(&mut self, code: Option<i32>, lived: Duration) -> Next {
        let is = |exit: Exit| code == Some(exit as i32);
        if lived >= STABLE_UPTIME || is(Exit::Restart) {
            self.crashes = 0;
        }
        match code {
            Some(0) => Next::Stop,
            _ if is(Exit::Restart) => Next::Start(Duration::ZERO),
            _ if is(Exit::Incompatible) => Next::Retire,
            _ if is(Exit::Taken) => Next::Fail(Exit::Taken),
            _ if is(Exit::Usage) => Next::Fail(Exit::Usage),
            // A failed start is final, unless it follows a crash: low memory or a full disk may clear up.
            _ if is(Exit::Failed) && self.crashes == 0 => Next::Fail(Exit::Failed),
            _ if self.crashes + 1 == MAX_CRASHES => Next::GiveUp,
            _ => {
                self.crashes += 1;
                Next::Start(LONGEST_DELAY.min(FIRST_DELAY * (1 << (self.crashes - 1))))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn crashes_back_off_until_the_budget_is_spent() {
        let mut policy = Policy::default();
        for millis in [25, 50, 100, 200, 400, 800, 1600, 2000, 2000] {
            assert_eq!(policy.after(None, Duration::ZERO), Next::Start(Duration::from_millis(millis)));
        }
        assert_eq!(policy.after(Some(101), Duration::ZERO), Next::GiveUp);
        assert_eq!(policy.after(None, STABLE_UPTIME), Next::Start(FIRST_DELAY));
    }

    #[test]
    fn an_end_on_purpose_is_no_crash() {
        let after = |code| Policy::default().after(Some(code), Duration::ZERO);
        assert_eq!(after(0), Next::Stop);
        assert_eq!(after(Exit::Restart as i32), Next::Start(Duration::ZERO));
        for exit in [Exit::Failed, Exit::Usage, Exit::Taken] {
            assert_eq!(after(exit as i32), Next::Fail(exit));
        }
    }

    #[test]
    fn a_failed_start_after_a_crash_is_tried_again() {
        let mut policy = Policy { crashes: 1 };
        assert!(matches!(policy.after(Some(Exit::Failed as i32), Duration::ZERO), Next::Start(_)));
    }
}
