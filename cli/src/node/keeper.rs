//! The keeper: a small parent process that starts the node again after a crash or a `restart`.

use std::{
    io,
    process::{Child, Command, ExitStatus, Stdio},
    sync::mpsc::Receiver,
    time::{Duration, Instant},
};

use crate::{
    failure::{Context, Exit, Result},
    os::{self, KeeperSignal},
    terminal,
};

/// Crashes in a row after which the keeper gives up.
const MAX_CRASHES: u32 = 10;
/// A node that ran this long resets the count of crashes.
const STABLE_UPTIME: Duration = Duration::from_secs(30);
const FIRST_DELAY: Duration = Duration::from_millis(25);
const LONGEST_DELAY: Duration = Duration::from_secs(2);
/// How long a node may take to stop after SIGTERM.
const STOP_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) fn keep() -> Result {
    os::leave_session().context("cannot leave the terminal's session")?;
    let signals = os::keeper_signals().context("cannot catch signals")?;
    let binary = os::binary_path()?;
    let mut policy = Policy::default();
    loop {
        let began = Instant::now();
        let mut node = Command::new(&binary)
            .args(["serve", "--kept"])
            .stdin(Stdio::null())
            .spawn()
            .context(format!("cannot run {}", binary.display()))?;
        let Some(status) = watch(&mut node, &signals).context("cannot watch the node")? else {
            return Ok(());
        };
        let code = if os::was_terminated(status) { Some(0) } else { status.code() };
        match policy.after(code, began.elapsed()) {
            Next::Stop => return Ok(()),
            Next::Fail(exit) => return Err(exit.silently()),
            Next::GiveUp => {
                return Err(Exit::Failed.because(format!(
                    "the node crashed {MAX_CRASHES} times in a row ({status}); run `troupe doctor`"
                )));
            }
            Next::Start(delay) => {
                let (now, millis) = (jiff::Timestamp::now(), delay.as_millis());
                terminal::note(&format!(
                    "{now:.6} keeper: the node ended ({status}); starting it again in {millis} ms"
                ));
                if is_terminated_within(delay, &signals) {
                    return Ok(());
                }
            }
        }
    }
}

/// The node's exit status, or `None` if the keeper was told to terminate it.
fn watch(node: &mut Child, signals: &Receiver<KeeperSignal>) -> io::Result<Option<ExitStatus>> {
    while signals.recv() == Ok(KeeperSignal::ChildChanged) {
        if let Some(status) = node.try_wait()? {
            return Ok(Some(status));
        }
    }
    os::terminate(node.id());
    let deadline = Instant::now() + STOP_TIMEOUT;
    while node.try_wait()?.is_none() {
        if signals.recv_timeout(deadline.saturating_duration_since(Instant::now())).is_err() {
            node.kill()?;
            node.wait()?;
        }
    }
    Ok(None)
}

fn is_terminated_within(delay: Duration, signals: &Receiver<KeeperSignal>) -> bool {
    let deadline = Instant::now() + delay;
    std::iter::from_fn(|| signals.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok())
        .any(|signal| signal == KeeperSignal::Terminate)
}

#[derive(Debug, PartialEq, Eq)]
enum Next {
    Start(Duration),
    Stop,
    /// The node cannot start and has logged why. Pass its exit code on to the waiting client.
    Fail(Exit),
    GiveUp,
}

#[derive(Default)]
struct Policy {
    crashes: u32,
}

impl Policy {
    /// `code` is absent when a signal killed the node.
    fn after(&mut self, code: Option<i32>, lived: Duration) -> Next {
        let is = |exit: Exit| code == Some(exit as i32);
        if lived >= STABLE_UPTIME || is(Exit::Restart) {
            self.crashes = 0;
        }
        match code {
            Some(0) => Next::Stop,
            _ if is(Exit::Restart) => Next::Start(Duration::ZERO),
            _ if is(Exit::Taken) => Next::Fail(Exit::Taken),
            _ if is(Exit::Usage) => Next::Fail(Exit::Usage),
            // A failed start is final, unless it follows a crash: low memory or a full disk may clear up.
            _ if is(Exit::Failed) && self.crashes == 0 => Next::Fail(Exit::Failed),
            _ if self.crashes + 1 == MAX_CRASHES => Next::GiveUp,
            _ => {
                self.crashes += 1;
                Next::Start(LONGEST_DELAY.min(FIRST_DELAY * (1 << (self.crashes - 1))))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn crashes_back_off_until_the_budget_is_spent() {
        let mut policy = Policy::default();
        for millis in [25, 50, 100, 200, 400, 800, 1600, 2000, 2000] {
            assert_eq!(policy.after(None, Duration::ZERO), Next::Start(Duration::from_millis(millis)));
        }
        assert_eq!(policy.after(Some(101), Duration::ZERO), Next::GiveUp);
        assert_eq!(policy.after(None, STABLE_UPTIME), Next::Start(FIRST_DELAY));
    }

    #[test]
    fn an_end_on_purpose_is_no_crash() {
        let after = |code| Policy::default().after(Some(code), Duration::ZERO);
        assert_eq!(after(0), Next::Stop);
        assert_eq!(after(Exit::Restart as i32), Next::Start(Duration::ZERO));
        for exit in [Exit::Failed, Exit::Usage, Exit::Taken] {
            assert_eq!(after(exit as i32), Next::Fail(exit));
        }
    }

    #[test]
    fn a_failed_start_after_a_crash_is_tried_again() {
        let mut policy = Policy { crashes: 1 };
        assert!(matches!(policy.after(Some(Exit::Failed as i32), Duration::ZERO), Next::Start(_)));
    }
}
