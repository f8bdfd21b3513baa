//! Measures the memory of kernels, jobs and their processes. It reads `/proc`, so it blocks, and finds nothing outside
//! Linux.
//!
//! Only memory that the system cannot drop counts, so the pages of a mapped file do not.

use std::{
    collections::{HashMap, HashSet},
    fs,
};

use troupe_protocol::AgentId;

use crate::system;

/// One of an agent's processes.
#[derive(Debug)]
pub(super) struct Member {
    pub(super) pid: u32,
    /// The kernel or the job's runner that it descends from, which may be itself.
    pub(super) root: u32,
    pub(super) name: String,
    pub(super) bytes: u64,
}

/// An agent to measure: its kernel and its jobs' runners, and the bytes above which the count must be exact.
pub(super) type Subject = (AgentId, Vec<u32>, u64);

/// `all_roots` holds those of every agent, which saves looking at their tags.
pub(super) fn measure(subjects: Vec<Subject>, all_roots: &HashSet<u32>) -> Vec<(AgentId, Vec<Member>)> {
    let roots = subjects.iter().flat_map(|(_, roots, _)| roots);
    let templates: HashSet<u32> = roots
        .filter_map(|&root| system::number_in(&read(root, "status"), "PPid:")?.try_into().ok())
        .collect();
    // A template adopts the processes that have lost their parent.
    let mut orphans: HashMap<u32, Vec<u32>> = HashMap::new();
    for pid in templates.into_iter().flat_map(children).filter(|pid| !all_roots.contains(pid)) {
        orphans.entry(system::kernel_of(pid).unwrap_or_default()).or_default().push(pid);
    }
    let measure = |(agent, roots, exact_above): Subject| {
        let mut members = Vec::new();
        for root in roots {
            let mut waiting = orphans.remove(&root).unwrap_or_default();
            waiting.push(root);
            while let Some(pid) = waiting.pop() {
                members.push(member(pid, root));
                // A process that saves variables is tagged with no kernel. It shares all its memory with one.
                waiting
                    .extend(children(pid).into_iter().filter(|&child| system::kernel_of(child) != Some(0)));
            }
        }
        // Forks share pages, which the quick count has added up once for each. The exact one walks every page.
        if members.len() > 1 && total(&members) > exact_above {
            for member in &mut members {
                member.bytes =
                    bytes(&read(member.pid, "smaps_rollup"), ["Pss_Anon:", "Pss_Shmem:", "SwapPss:"])
                        .unwrap_or(member.bytes);
            }
        }
        (agent, members)
    };
    subjects.into_iter().map(measure).collect()
}

pub(super) fn total(members: &[Member]) -> u64 {
    members.iter().map(|member| member.bytes).sum()
}

pub(super) fn member(pid: u32, root: u32) -> Member {
    let status = read(pid, "status");
    let name =
        status.lines().find_map(|line| line.strip_prefix("Name:")).unwrap_or_default().trim().to_owned();
    Member { pid, root, name, bytes: bytes(&status, ["RssAnon:", "RssShmem:", "VmSwap:"]).unwrap_or(0) }
}

fn bytes(text: &str, labels: [&str; 3]) -> Option<u64> {
    labels.iter().map(|label| Some(system::number_in(text, label)? * 1024)).sum()
}

fn children(parent: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
    let lists: Vec<_> =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    lists.iter().flat_map(|list| list.split_whitespace()).filter_map(|pid| pid.parse().ok()).collect()
}

fn read(pid: u32, file: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default()).into_owned()
}
