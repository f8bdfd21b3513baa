//! What a waiting command shows on stderr: a live tree on a terminal, and elsewhere only blocked reasons.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    convert::Infallible,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{sync::watch, time::sleep};
use troupe_protocol::{
    AgentId,
    client::{AgentInfo, Reply, Request},
};
use troupe_runtime::{Client, ClientError};

use crate::{
    connection::LocalHome,
    terminal::{self, family, text},
};

/// The same line is repeated after this long, so that a long outage still prints something.
const REPEAT_AFTER: Duration = Duration::from_secs(60);
/// The most lines of one kind in that time. The limit is per kind, so retries cannot hide a parked request.
const LINES: usize = 3;
/// The wait before each connection. Quick work ends sooner, and needs none.
const DELAY: Duration = Duration::from_millis(150);

/// The warnings already shown, so that each is printed once.
#[derive(Default)]
pub(super) struct Warnings(Mutex<HashSet<String>>);

impl Warnings {
    pub(super) fn show(&self, agent: &AgentInfo) {
        if let Some(warning) = agent.warning.as_ref().filter(|&warning| self.0.lock().insert(warning.clone()))
        {
            terminal::warn(warning);
        }
    }
}

/// Runs until it is dropped. It never fails or starts a node; the request that waits does both.
pub(super) async fn show(local: &LocalHome, agent: AgentId, warnings: &Warnings) -> Infallible {
    let (trees, latest) = watch::channel(Vec::new());
    let is_live = terminal::live_size().is_some();
    let follow = async {
        let mut blocked_reasons = BlockedReasons::default();
        loop {
            sleep(DELAY).await;
            let Err(_) = follow(local, agent, |agents| {
                agents.iter().for_each(|agent| warnings.show(agent));
                if is_live {
                    trees.send_replace(agents);
                } else {
                    note_blocked(&mut blocked_reasons, &agents);
                }
            })
            .await;
            trees.send_replace(Vec::new());
        }
    };
    tokio::select! {
        never = follow => never,
        never = draw(latest), if is_live => never,
    }
}

async fn follow(
    local: &LocalHome,
    agent: AgentId,
    mut changed: impl FnMut(Vec<AgentInfo>),
) -> Result<Infallible, ClientError> {
    let mut client = Client::connect(&local.home, &local.environment).await?;
    client.send(&Request::Watch { agent: agent.to_string() }).await?;
    loop {
        match client.next().await? {
            Reply::Tree { agents } => changed(agents),
            Reply::Remark { text } => terminal::note_once(&text),
            _ => {}
        }
    }
}

async fn draw(latest: watch::Receiver<Vec<AgentInfo>>) -> Infallible {
    let began = Instant::now();
    loop {
        sleep(family::FRAME).await;
        let agents = latest.borrow();
        match terminal::live_size() {
            Some(size) if !agents.is_empty() => {
                terminal::draw_live(&family::live(&agents, began.elapsed(), size.rows));
            }
            _ => terminal::clear_live(),
        }
    }
}

fn note_blocked(blocked_reasons: &mut BlockedReasons, agents: &[AgentInfo]) {
    let blocked =
        agents.iter().filter_map(|agent| Some((agent.name.as_str(), agent.blocked_reason.as_deref()?)));
    for line in blocked_reasons.new_lines(&blocked.collect::<Vec<_>>(), Instant::now()) {
        terminal::note(&line);
    }
}

/// Rate-limits the lines about retries and waits. It holds the causes already shown and when, by kind, which is
/// the reason's first word.
#[derive(Default)]
struct BlockedReasons(HashMap<String, VecDeque<(Instant, String)>>);

impl BlockedReasons {
    /// The lines to show, given the name and blocked reason of each blocked agent.
    fn new_lines(&mut self, blocked: &[(&str, &str)], now: Instant) -> Vec<String> {
        let mut lines = Vec::new();
        for &(name, blocked_reason) in blocked {
            let (kind, cause) = kind_and_cause(blocked_reason);
            let shown = self.0.entry(kind.to_owned()).or_default();
            shown.retain(|(at, _)| now.duration_since(*at) < REPEAT_AFTER);
            if shown.len() >= LINES || shown.iter().any(|(_, known)| known == cause) {
                continue;
            }
            shown.push_back((now, cause.to_owned()));
            lines.push(
                match blocked.iter().filter(|(_, other)| kind_and_cause(other) == (kind, cause)).count() - 1 {
                    0 => format!("{name}: {blocked_reason}"),
                    others => format!("{name} and {}: {blocked_reason}", text::count(others, "other")),
                },
            );
        }
        lines
    }
}

/// Drops the part that changes with each attempt, such as the delay in `retrying in 0.7 s: CAUSE`.
fn kind_and_cause(blocked_reason: &str) -> (&str, &str) {
    let kind = blocked_reason.split([' ', ':']).next().unwrap_or_default();
    (kind, blocked_reason.split_once(": ").map_or(blocked_reason, |(_, cause)| cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_cause_is_one_line_a_minute_for_the_whole_family() {
        let (mut blocked_reasons, now) = (BlockedReasons::default(), Instant::now());
        let blocked = [("a", "retrying in 0.5 s: 429"), ("b", "retrying in 0.7 s: 429")];
        assert_eq!(blocked_reasons.new_lines(&blocked, now), ["a and 1 other: retrying in 0.5 s: 429"]);
        assert_eq!(blocked_reasons.new_lines(&blocked[1..], now + REPEAT_AFTER / 2), [""; 0]);
        assert_eq!(
            blocked_reasons.new_lines(&blocked[1..], now + REPEAT_AFTER),
            ["b: retrying in 0.7 s: 429"]
        );
    }

    #[test]
    fn causes_that_never_repeat_neither_flood_nor_hide_another_kind() {
        let (mut blocked_reasons, now) = (BlockedReasons::default(), Instant::now());
        let retry =
            |id| blocked_reasons.new_lines(&[("a", &format!("retrying in 1 s: request {id} failed"))], now);
        assert_eq!((0..100).flat_map(retry).count(), LINES);
        assert_eq!(blocked_reasons.new_lines(&[("a", "parked: 503")], now), ["a: parked: 503"]);
    }
}
