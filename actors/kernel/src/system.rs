//! What depends on the operating system.

use std::{
    collections::HashSet,
    fs::{self, Permissions},
    io::{self, IoSlice, Write},
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use rustix::{
    net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags},
    process::{Pid, Signal},
};
use tokio::net::UnixStream;

/// Each process that a kernel starts is tagged through its soft limit on file locks, which holds the kernel's
/// pid and the cell's number. `python/troupe_kernel/system.py` sets it.
const FIRST_TAG: u64 = 1 << 62;
const CELL_BITS: u32 = 32;
const KILL_ROUNDS: usize = 20;

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// Writes a file that appears whole or not at all. Nothing is synced, since these files can be made again.
pub(crate) fn replace_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
    file.write_all(contents)?;
    Ok(file.persist(path).map(drop)?)
}

/// A connected pair of sockets: ours, and the one to hand to a child process.
pub(crate) fn socket_pair() -> io::Result<(UnixStream, OwnedFd)> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    Ok((UnixStream::from_std(ours)?, theirs.into()))
}

/// Does nothing if the process is gone.
pub(crate) fn signal(pid: u32, signal: Signal) {
    let _ = to_pid(pid).map(|pid| rustix::process::kill_process(pid, signal));
}

pub(crate) fn kill_group(leader: u32) {
    // A process that was only just forked does not lead its group yet.
    signal(leader, Signal::KILL);
    let _ = to_pid(leader).map(|pid| rustix::process::kill_process_group(pid, Signal::KILL));
}

/// Kills every process that these kernels started, even if it left their group. It repeats, since a process may
/// fork as it is killed. It blocks, and works on Linux only.
pub(crate) fn kill_tagged(kernels: &[u32]) {
    let kernels: HashSet<_> = kernels.iter().collect();
    // In another pid namespace, the same pid is a different kernel.
    let pid_namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/pid")).ok();
    let is_tagged = |pid: &u32| {
        kernel_of(*pid).is_some_and(|kernel| kernels.contains(&kernel))
            && pid_namespace(&pid.to_string()) == pid_namespace("self")
    };
    let mut killed = HashSet::new();
    for _ in 0..KILL_ROUNDS {
        let known = killed.len();
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        for pid in pids.filter(is_tagged) {
            signal(pid, Signal::KILL);
            killed.insert(pid);
        }
        if killed.len() == known {
            return;
        }
    }
}

/// The kernel or job that a process is tagged with.
pub(crate) fn kernel_of(pid: u32) -> Option<u32> {
    let tag = number_after(&format!("/proc/{pid}/limits"), "Max file locks")?;
    u32::try_from(tag.checked_sub(FIRST_TAG)? >> CELL_BITS).ok()
}

/// Whether it is running, runnable or waiting for the disk. Always false outside Linux.
pub(crate) fn is_working(pid: u32) -> bool {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit_once(") ").is_some_and(|(_, state)| state.starts_with(['R', 'D']))
}

/// Refuses pid 1, because killing group 1 would signal every process.
fn to_pid(pid: u32) -> Option<Pid> {
    i32::try_from(pid).ok().filter(|pid| *pid > 1).and_then(Pid::from_raw)
}

/// Sends the start of `bytes` together with the descriptors, and returns how many bytes went.
pub(crate) fn send_descriptors(
    socket: impl AsFd,
    bytes: &[u8],
    descriptors: [BorrowedFd<'_>; 2],
) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    Ok(rustix::net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::empty())?)
}

/// Takes what is in the pipe at this moment, and nothing that a busy writer adds meanwhile.
pub(crate) fn take_buffered(pipe: impl AsFd) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; rustix::io::ioctl_fionread(&pipe)? as usize];
    if !bytes.is_empty() {
        let count = rustix::io::read(&pipe, &mut bytes)?;
        bytes.truncate(count);
    }
    Ok(bytes)
}

/// The bytes available without swapping, within the container's limit if there is one. Linux only.
pub fn available_memory() -> Option<u64> {
    let machine = number_after("/proc/meminfo", "MemAvailable:")? * 1024;
    let container = number_after("/sys/fs/cgroup/memory.max", "")
        .and_then(|limit| Some(limit.saturating_sub(number_after("/sys/fs/cgroup/memory.stat", "anon ")?)));
    Some(container.map_or(machine, |container| container.min(machine)))
}

/// The machine's bytes of memory, or the container's limit if that is lower. Linux only.
pub fn total_memory() -> Option<u64> {
    let machine = number_after("/proc/meminfo", "MemTotal:")? * 1024;
    Some(number_after("/sys/fs/cgroup/memory.max", "").map_or(machine, |container| container.min(machine)))
}

fn number_after(path: &str, label: &str) -> Option<u64> {
    number_in(&fs::read_to_string(path).ok()?, label)
}

/// The number on the line of a `/proc` file that starts with `label`.
pub(crate) fn number_in(text: &str, label: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}
