//! The actor that wakes agents when their timers come due.
//!
//! It knows only the alarms in the directory's rows, so a sleeping agent costs it one entry, and a restart
//! loses nothing. Whether a tick is due is for the agent's own step to say, so ringing twice is harmless.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::Instant;
use troupe_protocol::{AgentId, agent::Status, timers::Alarm};

use crate::{agents, clock, node::Shared};

/// The wall clock jumps when it is set or a laptop wakes, and a sleep does not notice.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
/// After a long outage every alarm is due, and each waking costs a replay.
const RINGS_PER_LOOK: usize = 32;
const RING_AGAIN_AFTER: Duration = Duration::from_secs(2);
const ROWS_AT_ONCE: usize = 256;

struct Watched {
    alarm: Alarm,
    rung: Option<Instant>,
}

pub(crate) async fn run(node: Arc<Shared>) {
    let feed = node.directory.feed();
    let mut watched: HashMap<AgentId, Watched> = HashMap::new();
    let mut next_look = Instant::now();
    loop {
        tokio::select! {
            rows = node.directory.next_rows(&feed, ROWS_AT_ONCE) => {
                for row in rows {
                    match row.timers.alarm.filter(|_| row.node == node.id && row.status != Status::Deleted) {
                        None => drop(watched.remove(&row.id)),
                        Some(alarm) if watched.get(&row.id).is_some_and(|known| known.alarm == alarm) => {}
                        Some(alarm) => {
                            watched.insert(row.id, Watched { alarm, rung: None });
                            next_look = next_look.min(look_for(alarm));
                        }
                    }
                }
            }
            () = tokio::time::sleep_until(next_look), if !watched.is_empty() => {
                next_look = look(&node, &mut watched);
            }
        }
    }
}

/// Rings the alarms that are due, and says when to look again.
fn look(node: &Arc<Shared>, watched: &mut HashMap<AgentId, Watched>) -> Instant {
    let now = clock::now();
    let mut unrung: Vec<_> = watched
        .iter_mut()
        .filter(|(_, entry)| entry.rung.is_none_or(|at| at.elapsed() >= RING_AGAIN_AFTER))
        .collect();
    let mut due: Vec<_> = unrung.extract_if(.., |(_, entry)| entry.alarm.rings(now)).collect();
    // Those that have never rung come first, so that agents that cannot answer hold up no others.
    due.sort_by_key(|(_, entry)| (entry.rung, entry.alarm.due));
    if due.len() > RINGS_PER_LOOK {
        unrung.extend(due.drain(RINGS_PER_LOOK..));
    }
    let mut gone = Vec::new();
    for (&id, entry) in due {
        entry.rung = Some(Instant::now());
        match node.directory.get(id).filter(|row| row.node == node.id && row.status != Status::Deleted) {
            Some(_) => agents::ring(node, id),
            None => gone.push(id),
        }
    }
    let soonest =
        unrung.iter().map(|(_, entry)| entry.alarm).min_by_key(|alarm| (!alarm.rings(now), alarm.due));
    for id in gone {
        watched.remove(&id);
    }
    soonest.map_or_else(|| Instant::now() + LONGEST_PAUSE, look_for)
}

fn look_for(alarm: Alarm) -> Instant {
    let now = clock::now();
    let millis = if alarm.rings(now) { 0 } else { alarm.due.millis_since(now) };
    Instant::now() + Duration::from_millis(millis).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}
