//! Orphaned processes that this home's kernels started.

use std::{
    collections::{HashMap, HashSet},
    io, iter,
    time::Duration,
};

use tokio::time::{Instant, sleep};

use super::{
    Check, Finding,
    Health::{Bad, Fixed, Good, Warning},
    list,
    node::Presence,
    os::{self, Process, Signal},
};
use crate::{services::pythons::HOME_MARK, storage::home::Home, support::files::blocking};

const PROCESSES: Check = Check("processes");
/// How long strays get to end after each signal.
const GRACE: Duration = Duration::from_secs(2);
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(50);

pub(super) async fn check(home: &Home, presence: &Presence, fix: bool) -> Finding {
    let node = match presence {
        Presence::Absent => None,
        Presence::Running(status) => Some(status.pid),
        Presence::Silent(_) | Presence::Unknown(_) => {
            return PROCESSES.finds(Warning, "not checked, because it is not known which are the node's");
        }
    };
    judge(home, node, fix).await.unwrap_or_else(|error| {
        PROCESSES.finds(Warning, format!("not checked: {error}. Run `troupe doctor` again."))
    })
}

async fn judge(home: &Home, node: Option<u32>, fix: bool) -> io::Result<Finding> {
    let strays = find(home, node).await?;
    if strays.is_empty() {
        return Ok(PROCESSES.finds(Good, "no strays"));
    }
    let found = format!("kernels of this home left these behind:{}", names(&strays));
    if !fix {
        return Ok(PROCESSES.finds(Bad, format!("{found}\nRun `troupe doctor --fix` to end them.")));
    }
    let mut left = strays;
    for signal in [Signal::TERM, Signal::KILL] {
        let (deadline, mut told) = (Instant::now() + GRACE, HashSet::new());
        while !left.is_empty() && Instant::now() < deadline {
            left.iter()
                .filter(|stray| told.insert(stray.pid))
                .for_each(|stray| os::signal(stray.pid, signal));
            sleep(LOOK_AGAIN_AFTER).await;
            left = find(home, node).await?;
        }
    }
    Ok(if left.is_empty() {
        PROCESSES.finds(Fixed, format!("{found}\nThey are ended."))
    } else {
        PROCESSES
            .finds(Bad, format!("these strays outlive SIGKILL; a hung disk may hold them:{}", names(&left)))
    })
}

/// Arguments may hold secrets, so only the program is named.
fn names(processes: &[Process]) -> String {
    list(processes.iter().map(|process| format!("pid {} ({})", process.pid, process.name)))
}

async fn find(home: &Home, node: Option<u32>) -> io::Result<Vec<Process>> {
    let path = home.path().to_owned();
    let all = blocking(move || os::processes(HOME_MARK, &path)).await?;
    // The kernels of a node that has started since would all look like strays.
    if node.map_or_else(
        || home.has_node() || home.has_keeper(),
        |pid| all.iter().all(|process| process.pid != pid),
    ) {
        return Err(io::Error::other("a node started or ended meanwhile"));
    }
    Ok(strays_among(all, node, home.has_keeper(), std::process::id()))
}

/// A command in a kernel can start this doctor, or a node and its keeper, so those may carry the mark too.
fn strays_among(mut all: Vec<Process>, node: Option<u32>, has_keeper: bool, doctor: u32) -> Vec<Process> {
    let parents: HashMap<u32, u32> = all.iter().map(|process| (process.pid, process.parent)).collect();
    // Bounded, because the process list is not an atomic snapshot and may contain a cycle.
    let lineage = |pid| iter::successors(Some(pid), |pid| parents.get(pid).copied()).take(parents.len() + 1);
    let spared: HashSet<u32> = node.into_iter().chain([doctor]).flat_map(lineage).collect();
    // Kernels descend from the keeper, which is the node's parent unless the node holds its own.
    let keeper = node
        .and_then(|node| parents.get(&node))
        .filter(|&&parent| has_keeper && parent > 1)
        .copied()
        .or(node);
    let is_the_nodes = |pid| lineage(pid).any(|ancestor| Some(ancestor) == keeper);
    // A job that a shell put in the background loses its parent, but stays in its kernel's group.
    all.retain(|process| {
        process.is_marked
            && !spared.contains(&process.pid)
            && !is_the_nodes(process.pid)
            && !is_the_nodes(process.group)
    });
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_marked_processes_that_no_one_looks_after_are_strays() {
        let (keeper, node, kernel, background_job, shell, doctor, orphan) = (10, 11, 12, 13, 20, 21, 30);
        let strays = |node_pid| {
            let tree = [
                (keeper, 1, keeper),
                (node, keeper, keeper),
                (kernel, keeper, kernel),
                (background_job, 1, kernel),
                (shell, 1, shell),
                (doctor, shell, shell),
                (orphan, 1, orphan),
                (40, 1, 40),
            ];
            let all = tree.map(|(pid, parent, group)| Process {
                pid,
                parent,
                group,
                name: String::new(),
                is_marked: pid != 40,
            });
            strays_among(all.into(), node_pid, true, doctor).iter().map(|stray| stray.pid).collect::<Vec<_>>()
        };
        assert_eq!(strays(Some(node)), [orphan]);
        assert_eq!(strays(None), [keeper, node, kernel, background_job, orphan]);
    }
}
