//! What all requests for one model share: its breaker, and the concurrency learned from rate limits.

use std::time::Duration;

use tokio::time::Instant;
use troupe_core::breaker::{Breaker, Denial, Permit, Policy, State, Verdict};
use troupe_protocol::Timestamp;

use crate::support::clock;

/// A longer pause is an outage: requests go to the fallback or are parked, and do not wait in line.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A reduced concurrency limit rises by one after this many replies.
const REPLIES_TO_WIDEN: usize = 4;
/// After this long with no rate limit, the concurrency limit returns to the provider's maximum.
const FORGIVEN_AFTER: Duration = Duration::from_secs(60);

pub(super) struct Traffic {
    /// The breaker's times count from here.
    created: Instant,
    breaker: Breaker,
    pub(super) running: usize,
    paused_until: Option<Instant>,
    narrowed: Option<Narrowing>,
    /// For requests that are turned away without an attempt of their own.
    pub(super) last_fault: String,
}

struct Narrowing {
    width: usize,
    since: Instant,
    replies: usize,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Pass {
    permit: Permit,
    began: Instant,
}

#[derive(Debug, PartialEq)]
pub(super) enum Refused {
    /// Wait in line until a request leaves, or until then.
    Crowded(Instant),
    /// The breaker is open until then. With no time, probes are under way.
    Closed(Option<Instant>),
}

impl Traffic {
    pub(super) fn new(now: Instant) -> Self {
        let (breaker, running, paused_until, narrowed, last_fault) = Default::default();
        Self { created: now, breaker, running, paused_until, narrowed, last_fault }
    }

    fn breaker_time(&self, now: Instant) -> Timestamp {
        Timestamp(clock::millis(now - self.created))
    }

    pub(super) fn state(&self) -> State {
        self.breaker.state()
    }

    /// When it takes requests again, if it takes none now.
    pub(super) fn closed_until(&self, policy: &Policy, now: Instant) -> Option<Instant> {
        let open = self
            .breaker
            .open_until(policy, self.breaker_time(now))
            .map(|at| self.created + Duration::from_millis(at.0));
        open.max(self.paused_until.filter(|&until| until > now + LONGEST_PAUSE))
    }

    pub(super) fn enter(&mut self, policy: &Policy, now: Instant) -> Result<Pass, Refused> {
        if let Some(until) = self.closed_until(policy, now) {
            return Err(Refused::Closed(Some(until)));
        }
        if let Some(until) = self.paused_until.filter(|&until| until > now) {
            return Err(Refused::Crowded(until));
        }
        self.narrowed.take_if(|narrowed| narrowed.since + FORGIVEN_AFTER <= now);
        if let Some(narrowed) = self.narrowed.as_ref().filter(|narrowed| self.running >= narrowed.width) {
            return Err(Refused::Crowded(narrowed.since + FORGIVEN_AFTER));
        }
        match self.breaker.admit(policy, self.breaker_time(now)) {
            Ok(permit) => {
                self.running += 1;
                Ok(Pass { permit, began: now })
            }
            Err(Denial::Probing) => Err(Refused::Closed(None)),
            Err(Denial::OpenUntil(_)) => Err(Refused::Closed(Some(now))),
        }
    }

    pub(super) fn leave(&mut self, pass: Pass, verdict: Verdict, policy: &Policy, now: Instant) {
        match (verdict, &mut self.narrowed) {
            // Requests that began before the limit was last reduced say nothing about the new limit.
            (Verdict::Throttled(_), Some(narrowed)) if pass.began <= narrowed.since => {}
            (Verdict::Throttled(_), _) => {
                self.narrowed = Some(Narrowing { width: self.running.div_ceil(2), since: now, replies: 0 });
            }
            (Verdict::Success, Some(narrowed)) => {
                narrowed.replies += 1;
                if narrowed.replies >= narrowed.width.min(REPLIES_TO_WIDEN) {
                    (narrowed.width, narrowed.replies) = (narrowed.width + 1, 0);
                }
            }
            _ => {}
        }
        self.running -= 1;
        self.breaker.settle(pass.permit, verdict, policy, self.breaker_time(now));
    }

    pub(super) fn pause_until(&mut self, until: Instant) {
        self.paused_until = self.paused_until.max(Some(until));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POLICY: Policy =
        Policy { fail_threshold: 100, reset_timeout: Duration::from_secs(30), half_open_probes: 1 };
    const SECOND: Duration = Duration::from_secs(1);

    fn fill(traffic: &mut Traffic, now: Instant) -> Vec<Pass> {
        (0..16).map_while(|_| traffic.enter(&POLICY, now).ok()).collect()
    }

    #[test]
    fn one_burst_of_rate_limits_halves_the_limiter_once_and_replies_widen_it() {
        let (mut traffic, start) = (Traffic::new(Instant::now()), Instant::now());
        for pass in fill(&mut traffic, start) {
            traffic.leave(pass, Verdict::Throttled(None), &POLICY, start + SECOND);
        }
        let passes = fill(&mut traffic, start + SECOND * 2);
        assert_eq!(passes.len(), 8);
        passes
            .into_iter()
            .for_each(|pass| traffic.leave(pass, Verdict::Success, &POLICY, start + SECOND * 3));
        assert_eq!(fill(&mut traffic, start + SECOND * 3).len(), 10);
        assert_eq!(fill(&mut traffic, start + SECOND + FORGIVEN_AFTER).len(), 16);
    }

    #[test]
    fn a_short_pause_is_waited_out_in_line_and_a_long_one_closes_the_limiter() {
        let (mut traffic, now) = (Traffic::new(Instant::now()), Instant::now());
        traffic.pause_until(now + SECOND);
        assert_eq!(traffic.enter(&POLICY, now), Err(Refused::Crowded(now + SECOND)));
        traffic.pause_until(now + SECOND * 600);
        traffic.pause_until(now + SECOND);
        assert_eq!(traffic.enter(&POLICY, now), Err(Refused::Closed(Some(now + SECOND * 600))));
        assert!(traffic.enter(&POLICY, now + SECOND * 600).is_ok());
    }
}
