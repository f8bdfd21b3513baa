//! Telling a sandboxed process from the node's owner, though both run as one user.
//!
//! A sandboxed kernel lowers its hard limit on file locks, which Linux keeps and no longer applies. All of its
//! descendants inherit that, whoever their parent becomes, and none can raise it.

use std::fs;

use tokio::net::UnixStream;

pub(super) fn is_sandboxed(stream: &UnixStream) -> bool {
    // Without a /proc of its own the node starts no sandbox.
    let is_ours = fs::read_link("/proc/self").ok() == Some(std::process::id().to_string().into());
    let Some(own) = lock_limit("self").filter(|_| is_ours) else { return false };
    match stream.peer_cred().map(|peer| peer.pid()) {
        // It is outside this container, and so descends from nothing in it.
        Ok(None | Some(0)) => false,
        // One that has ended may have left the connection to a child.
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
