//! Detects sandboxed clients, which run as the same user as the node.
//!
//! A sandboxed kernel lowers its hard limit on file locks, which Linux stores but no longer enforces. All its
//! descendants inherit the lower limit, even if they are orphaned, and none can raise it.

use std::fs;

use tokio::net::UnixStream;

pub(super) fn is_sandboxed(stream: &UnixStream) -> bool {
    // Without a /proc of its own the node starts no sandbox.
    let is_ours = fs::read_link("/proc/self").ok() == Some(std::process::id().to_string().into());
    let Some(own) = lock_limit("self").filter(|_| is_ours) else { return false };
    match stream.peer_cred().map(|peer| peer.pid()) {
        // The client is outside this pid namespace, so none of our kernels started it.
        Ok(None | Some(0)) => false,
        // A process that has exited counts as sandboxed: it may have passed the connection to a child.
        Ok(Some(pid)) => lock_limit(&pid.to_string()).is_none_or(|theirs| theirs < own),
        Err(_) => true,
    }
}

fn lock_limit(process: &str) -> Option<u64> {
    let limits = fs::read_to_string(format!("/proc/{process}/limits")).ok()?;
    let hard =
        limits.lines().find_map(|line| line.strip_prefix("Max file locks"))?.split_whitespace().nth(1)?;
    if hard == "unlimited" { Some(u64::MAX) } else { hard.parse().ok() }
}
