//! A circuit breaker, for a model or a tool. Time is an argument.

use std::time::Duration;

use troupe_protocol::Timestamp;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Policy {
    /// This many failures in a row open the breaker.
    pub fail_threshold: u32,
    pub reset_timeout: Duration,
    /// How many attempts may run while it is half open, and how many successes close it.
    pub half_open_probes: u32,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum State {
    #[default]
    Closed,
    Open,
    HalfOpen,
}

/// Permission for one attempt. Pass it to [`Breaker::settle`], however the attempt ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct Permit {
    period: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Denial {
    OpenUntil(Timestamp),
    /// It is half open, and all the allowed probes are running.
    Probing,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Success,
    Failure,
    /// The server is up but refused the request. It may have said how long to wait.
    Throttled(Option<Duration>),
    /// The attempt was cancelled, or failed in a way that says nothing of the other side's health.
    Void,
}

#[derive(Debug, Clone, Default)]
pub struct Breaker {
    state: State,
    /// Counts changes of state, so that the result of an attempt from an earlier state is ignored.
    period: u64,
    failures: u32,
    opened: Timestamp,
    /// Set while it is open because of throttling. Holds the wait that the server asked for, if any.
    throttled: Option<Option<Duration>>,
    probes_running: u32,
    probes_passed: u32,
}

impl State {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

impl Breaker {
    pub fn state(&self) -> State {
        self.state
    }

    /// When the breaker will next allow a probe, if it is open now.
    pub fn open_until(&self, policy: &Policy, now: Timestamp) -> Option<Timestamp> {
        let wait =
            self.throttled.flatten().map_or(policy.reset_timeout, |named| named.min(policy.reset_timeout));
        let until = self.opened.plus_millis(u64::try_from(wait.as_millis()).unwrap_or(u64::MAX));
        // A clock that was set back must not keep it open.
        (self.state == State::Open && (self.opened..until).contains(&now)).then_some(until)
    }

    pub fn admit(&mut self, policy: &Policy, now: Timestamp) -> Result<Permit, Denial> {
        if let Some(until) = self.open_until(policy, now) {
            return Err(Denial::OpenUntil(until));
        }
        if self.state == State::Open {
            self.enter(State::HalfOpen);
        }
        if self.state == State::HalfOpen {
            // Always allow one probe, even if `half_open_probes` has been lowered meanwhile.
            if self.probes_running > 0 && self.probes_running + self.probes_passed >= policy.half_open_probes
            {
                return Err(Denial::Probing);
            }
            self.probes_running += 1;
        }
        Ok(Permit { period: self.period })
    }

    pub fn settle(&mut self, permit: Permit, verdict: Verdict, policy: &Policy, now: Timestamp) {
        if permit.period != self.period {
            // Refusals arrive sooner than replies, so a server that only limits concurrency opens the breaker.
            // A late success shows that the server works.
            if verdict == Verdict::Success && self.throttled == Some(None) {
                self.enter(State::Closed);
            }
            return;
        }
        self.probes_running = self.probes_running.saturating_sub(1);
        match verdict {
            Verdict::Void => {}
            Verdict::Success => {
                self.failures = 0;
                self.probes_passed += u32::from(self.state == State::HalfOpen);
                if self.probes_passed >= policy.half_open_probes {
                    self.enter(State::Closed);
                }
            }
            Verdict::Failure | Verdict::Throttled(_) => {
                self.failures += 1;
                if self.state == State::HalfOpen || self.failures >= policy.fail_threshold {
                    self.enter(State::Open);
                    self.opened = now;
                    if let Verdict::Throttled(wait) = verdict {
                        self.throttled = Some(wait);
                    }
                }
            }
        }
    }

    fn enter(&mut self, state: State) {
        *self = Self { state, period: self.period + 1, ..Self::default() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POLICY: Policy =
        Policy { fail_threshold: 3, reset_timeout: Duration::from_secs(30), half_open_probes: 2 };

    fn attempts(breaker: &mut Breaker, at: u64, verdicts: &[Verdict]) -> State {
        for &verdict in verdicts {
            let permit = breaker.admit(&POLICY, Timestamp(at)).unwrap();
            breaker.settle(permit, verdict, &POLICY, Timestamp(at));
        }
        breaker.state()
    }

    #[test]
    fn failures_in_a_row_open_it_and_probes_close_it() {
        use Verdict::{Failure, Success, Void};
        let breaker = &mut Breaker::default();
        assert_eq!(attempts(breaker, 0, &[Failure, Failure, Success, Failure, Void, Failure]), State::Closed);
        assert_eq!(attempts(breaker, 5, &[Failure]), State::Open);
        assert_eq!(breaker.admit(&POLICY, Timestamp(30_004)), Err(Denial::OpenUntil(Timestamp(30_005))));
        assert_eq!(attempts(breaker, 30_005, &[Success, Void]), State::HalfOpen);
        assert_eq!(attempts(breaker, 30_006, &[Failure]), State::Open);
        assert_eq!(attempts(breaker, 70_000, &[Success, Success]), State::Closed);
    }

    #[test]
    fn only_so_many_probes_run_and_a_late_result_has_no_say() {
        let (breaker, later) = (&mut Breaker::default(), Timestamp(30_000));
        let slow = breaker.admit(&POLICY, Timestamp(0)).unwrap();
        attempts(breaker, 0, &[Verdict::Failure; 3]);
        let probes = [(); 3].map(|()| breaker.admit(&POLICY, later).err());
        assert_eq!(probes, [None, None, Some(Denial::Probing)]);
        breaker.settle(slow, Verdict::Failure, &POLICY, later);
        assert_eq!(breaker.admit(&POLICY, later), Err(Denial::Probing));
    }

    #[test]
    fn throttling_opens_it_for_the_named_wait_or_until_a_reply_comes() {
        let breaker = &mut Breaker::default();
        attempts(breaker, 0, &[Verdict::Throttled(Some(Duration::from_secs(2))); 3]);
        assert_eq!(breaker.open_until(&POLICY, Timestamp(1)), Some(Timestamp(2_000)));

        let breaker = &mut Breaker::default();
        let slow = breaker.admit(&POLICY, Timestamp(0)).unwrap();
        assert_eq!(attempts(breaker, 0, &[Verdict::Throttled(None); 3]), State::Open);
        breaker.settle(slow, Verdict::Success, &POLICY, Timestamp(1));
        assert_eq!(breaker.state(), State::Closed);
    }

    #[test]
    fn a_clock_set_back_does_not_keep_it_open() {
        let breaker = &mut Breaker::default();
        attempts(breaker, 9_000_000, &[Verdict::Failure; 3]);
        assert_eq!(attempts(breaker, 1_000, &[Verdict::Success]), State::HalfOpen);
    }
}
