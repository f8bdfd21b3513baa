//! Ending idle kernels. A restore resets what cells have set inside modules, so by default that waits until the
//! node needs the room: past `max_idle_kernels`, or when memory is short. The longest idle go first.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::actor::KernelMessage;
use crate::{
    agents::{registry::Agents, slot::Slot},
    support::settings::Settings,
};

/// Above the level at which kernel starts queue, so that room is made before they do.
const SHORT_BYTES: u64 = 384 << 20;
const MEMORY_CHECK: Duration = Duration::from_secs(2);
/// While no agent works, only other programs can use up the memory.
const RESTING_MEMORY_CHECK: Duration = Duration::from_secs(60);
/// Bounds of the back-off for asking again after a kernel refuses to sleep.
const SHORTEST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(300);

/// A live kernel with nothing to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Idle {
    since: Instant,
    /// None while it has been asked to sleep, and has not answered.
    next_ask: Option<Instant>,
}

impl Idle {
    pub(crate) fn from_now() -> Self {
        let now = Instant::now();
        Self { since: now, next_ask: Some(now) }
    }

    /// The kernel has state that sleeping would lose.
    pub(crate) fn note_refusal(&mut self) {
        self.next_ask = Some(Instant::now() + self.since.elapsed().clamp(SHORTEST_RETRY, LONGEST_RETRY));
    }
}

pub(crate) async fn end_idle_kernels((agents, settings): (Arc<Agents>, Settings)) {
    let mut settings = settings.changes();
    loop {
        let repl = settings.borrow_and_update().config.repl;
        let awake = agents.awake.all();
        let has_jobs =
            |slot: &Slot| agents.cluster.directory.get(slot.id).is_some_and(|row| !row.jobs.is_empty());
        let is_resting = awake.iter().all(|slot| slot.idle.lock().is_some() && !has_jobs(slot));
        let mut idle: Vec<(Idle, Arc<Slot>)> =
            awake.into_iter().filter_map(|slot| Some(((*slot.idle.lock())?, slot.clone()))).collect();
        idle.sort_by_key(|(state, _)| state.since);
        let states: Vec<Idle> = idle.iter().map(|(state, _)| *state).collect();
        let is_short =
            !idle.is_empty() && troupe_kernel::available_memory().is_some_and(|bytes| bytes < SHORT_BYTES);
        let now = Instant::now();
        for place in choose(&states, now, repl.idle, repl.max_idle_kernels, is_short) {
            let slot = &idle[place].1;
            slot.idle.lock().iter_mut().for_each(|state| state.next_ask = None);
            slot.kernel.cast(KernelMessage::Sleep);
        }
        let due =
            states.iter().filter_map(|state| Some(state.next_ask?.max(state.since.checked_add(repl.idle?)?)));
        let pause = if is_resting && !is_short { RESTING_MEMORY_CHECK } else { MEMORY_CHECK };
        let next_look = due.filter(|&due| due > now).fold(now + pause, Instant::min);
        drop(idle);
        tokio::select! {
            () = agents.idleness.notified() => {}
            _ = settings.changed() => {}
            () = tokio::time::sleep_until(next_look), if !states.is_empty() => {}
        }
    }
}

/// The indexes of the kernels to ask to sleep, in a list sorted longest idle first.
fn choose(idle: &[Idle], now: Instant, after: Option<Duration>, most: usize, is_short: bool) -> Vec<usize> {
    let leaving = idle.iter().filter(|state| state.next_ask.is_none()).count();
    // When memory is short, end one kernel at a time, since each may free enough.
    let mut wanted = idle.len().saturating_sub(most).max(usize::from(is_short)).saturating_sub(leaving);
    let mut chosen = Vec::new();
    for (place, state) in
        idle.iter().enumerate().filter(|(_, state)| state.next_ask.is_some_and(|at| at <= now))
    {
        if wanted > 0 || after.is_some_and(|after| now - state.since >= after) {
            wanted = wanted.saturating_sub(1);
            chosen.push(place);
        }
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_idle_go_and_only_when_room_or_a_setting_calls_for_it() {
        let (first, second) = (Instant::now(), Duration::from_secs(1));
        let now = first + 10 * second;
        let mut idle: Vec<Idle> =
            (0..4).map(|age| Idle { since: first + age * second, next_ask: Some(first) }).collect();
        assert_eq!(choose(&idle, now, None, 4, false), [0; 0]);
        assert_eq!(choose(&idle, now, None, 2, false), [0, 1]);
        assert_eq!(choose(&idle, now, None, 4, true), [0]);
        assert_eq!(choose(&idle, now, Some(8 * second), 4, false), [0, 1, 2]);
        idle[0].next_ask = None;
        assert_eq!(choose(&idle, now, None, 4, true), [0; 0], "one is leaving already");
        idle[0].next_ask = Some(now + second);
        assert_eq!(choose(&idle, now, None, 3, false), [1], "the first has refused");
    }
}
