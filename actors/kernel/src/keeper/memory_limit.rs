//! Holds each agent to its memory limit, by measuring its processes and killing the largest.
//!
//! A cgroup would be exact, but an ordinary user often cannot make one, and a limit on address space breaks programs that
//! reserve much and use little.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use rustix::process::Signal;
use tokio::time::Instant;
use troupe_protocol::{AgentId, jobs::JobCause};

use super::{
    memory_use::{self, Member},
    protocol::Report,
    server::{Message, Server},
};
use crate::{Command, job::JobCommand, system};

const MEGABYTE: u64 = 1 << 20;
/// A busy agent is measured before it could reach its limit at this many bytes a second.
const FASTEST_GROWTH: f64 = (2u64 << 30) as f64;
const SHORTEST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_BUSY_WAIT: Duration = Duration::from_secs(2);
/// The wait grows fourfold up to this while a kernel has no cell or process, and does not grow.
const LONGEST_IDLE_WAIT: Duration = Duration::from_secs(60);
/// A shorter cell cannot have changed much.
const NOTABLE_CELL_MILLIS: u64 = 10;
/// A kernel whose restored variables alone are near the limit gets this much more, so that a cell can delete some.
const ROOM_AFTER_RESTORE: u64 = 64 * MEGABYTE;

#[derive(Default)]
pub(super) struct MemoryLimit {
    limit: Option<u64>,
    agents: HashMap<AgentId, Watched>,
    next_round: Option<Instant>,
    /// Shared by the agents that have reached the longest wait.
    idle_round: Option<Instant>,
    is_measuring: bool,
}

#[derive(Default)]
struct Watched {
    bytes: u64,
    /// What the node was last told.
    shown: u64,
    /// What its kernel used before any cell.
    restored: u64,
    due: Option<Instant>,
    wait: Duration,
}

impl MemoryLimit {
    pub(super) fn set_limit(&mut self, limit: Option<u64>) {
        if std::mem::replace(&mut self.limit, limit) != limit {
            self.agents
                .keys()
                .copied()
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|agent| self.note_change(agent));
        }
    }

    pub(super) fn next_round(&self) -> Option<Instant> {
        self.next_round.filter(|_| !self.is_measuring)
    }

    pub(super) fn shown(&self) -> Vec<(AgentId, u64)> {
        self.agents.iter().map(|(&agent, watched)| (agent, watched.shown)).collect()
    }

    pub(super) fn note_start(&mut self, agent: AgentId, kernel: u32) {
        self.agents.entry(agent).or_default().restored = memory_use::member(kernel, kernel).bytes;
        self.note_change(agent);
    }

    pub(super) fn note_work(&mut self, agent: AgentId) {
        self.measure_in(agent, SHORTEST_WAIT);
    }

    pub(super) fn note_cell_end(&mut self, agent: AgentId, millis: u64) {
        if millis >= NOTABLE_CELL_MILLIS {
            self.note_change(agent);
        }
    }

    pub(super) fn note_change(&mut self, agent: AgentId) {
        self.measure_in(agent, Duration::ZERO);
    }

    fn measure_in(&mut self, agent: AgentId, wait: Duration) {
        let (watched, now) = (self.agents.entry(agent).or_default(), Instant::now());
        let mut due = now + wait;
        if wait == LONGEST_IDLE_WAIT {
            self.idle_round.take_if(|round| *round <= now);
            due = *self.idle_round.get_or_insert(due);
        }
        if watched.due.is_none_or(|earlier| due < earlier) {
            (watched.due, watched.wait) = (Some(due), wait);
        }
        self.next_round = self.next_round.into_iter().chain([due]).min();
    }

    fn limit_of(&self, agent: AgentId) -> u64 {
        let restored = self.agents.get(&agent).map_or(0, |watched| watched.restored);
        self.limit.map_or(u64::MAX, |limit| limit.max(restored + ROOM_AFTER_RESTORE))
    }
}

impl Server {
    /// Measures the agents that are due, off this task.
    pub(super) fn measure(&mut self) {
        let mut roots: HashMap<AgentId, Vec<u32>> = HashMap::new();
        let kernels =
            self.kernels.values().filter_map(|held| Some((held.agent, held.running()?.kernel.pid())));
        for (agent, pid) in kernels.chain(self.jobs.values().filter_map(|job| Some((job.agent, job.runner?))))
        {
            roots.entry(agent).or_default().push(pid);
        }
        let all_roots: HashSet<u32> = roots.values().flatten().copied().collect();
        let mut due = Vec::new();
        for (&agent, watched) in &mut self.memory.agents {
            // Those that are nearly due come along, so that many agents share one round.
            let soon = Instant::now() + watched.wait / 4;
            due.extend(watched.due.take_if(|due| *due <= soon).map(|_| agent));
        }
        let subject = |agent| (agent, roots.remove(&agent).unwrap_or_default(), self.memory.limit_of(agent));
        let (subjects, inbox) = (due.into_iter().map(subject).collect(), self.inbox.clone());
        self.memory.next_round = self.memory.agents.values().filter_map(|watched| watched.due).min();
        self.memory.is_measuring = true;
        self.tasks.spawn_blocking(move || {
            drop(inbox.send(Message::Measured(memory_use::measure(subjects, &all_roots))))
        });
    }

    pub(super) fn enforce_memory_limit(&mut self, measured: Vec<(AgentId, Vec<Member>)>) {
        self.memory.is_measuring = false;
        for (agent, members) in measured {
            let (bytes, limit) = (memory_use::total(&members), self.memory.limit_of(agent));
            if let Some(largest) = members.iter().max_by_key(|member| member.bytes).filter(|_| bytes > limit)
            {
                self.kill_for_memory(agent, largest, bytes);
            }
            let kernel = self.kernel_of.get(&agent).and_then(|id| self.kernels.get(id));
            let is_in_a_cell = kernel.is_some_and(|held| held.kept.running.is_some());
            let Some(watched) = self.memory.agents.get_mut(&agent) else { continue };
            let wait = if is_in_a_cell || members.len() > 1 || bytes > watched.bytes + MEGABYTE {
                Duration::from_secs_f64(
                    (limit.saturating_sub(bytes) as f64 / FASTEST_GROWTH)
                        .min(LONGEST_BUSY_WAIT.as_secs_f64()),
                )
            } else {
                LONGEST_IDLE_WAIT.min(watched.wait * 4)
            };
            watched.bytes = bytes;
            // Each report changes the agent's row on every node.
            let is_news = bytes.abs_diff(watched.shown) > watched.shown / 16;
            if is_news {
                watched.shown = bytes;
            }
            if !members.is_empty() {
                self.memory.measure_in(agent, wait.max(SHORTEST_WAIT));
            } else if watched.due.is_none() {
                self.memory.agents.remove(&agent);
            }
            if is_news {
                self.report(Report::Memory(agent, bytes));
            }
        }
    }

    fn kill_for_memory(&mut self, agent: AgentId, largest: &Member, total: u64) {
        let cause = format!(
            "your kernel, jobs and processes used {} MB of memory, past the limit of {} MB (`memory_limit_mb` under [repl] in config.toml). Use less at once",
            total / MEGABYTE,
            self.memory.limit.unwrap_or_default() / MEGABYTE
        );
        tracing::warn!("agent {agent} is past its memory limit, so its process {} is killed", largest.pid);
        let remark = format!("The process {} ({}) was killed because {cause}.", largest.pid, largest.name);
        let is_root = largest.pid == largest.root;

        if let Some(held) = self
            .kernels
            .values_mut()
            .find(|held| held.running().is_some_and(|running| running.kernel.pid() == largest.root))
        {
            held.send(if is_root { Command::Kill(cause) } else { Command::Remark(remark) });
        } else if let Some(job) = self.jobs.values().find(|job| job.runner == Some(largest.root)) {
            job.tell(if is_root {
                JobCommand::Kill(JobCause::Memory)
            } else {
                JobCommand::OutOfMemory(remark)
            });
        }
        if !is_root {
            system::signal(largest.pid, Signal::KILL);
        }
    }
}
