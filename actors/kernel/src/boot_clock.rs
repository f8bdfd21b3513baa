//! The clock that leases run on. Every process of a machine reads the same one.

use std::time::Duration;

#[cfg(target_os = "linux")]
use rustix::time::{TimerfdClockId, TimerfdTimerFlags};

/// A monotonic clock that keeps running while the machine sleeps.
pub fn since_boot() -> Duration {
    #[cfg(target_os = "linux")]
    let clock = rustix::time::ClockId::Boottime;
    #[cfg(not(target_os = "linux"))]
    let clock = rustix::time::ClockId::Monotonic;
    rustix::time::clock_gettime(clock).try_into().unwrap_or_default()
}

/// Sleeps until [`since_boot`] reaches `deadline`. Ordinary timers stand still while the machine sleeps, and would
/// ring late.
pub async fn sleep_until_since_boot(deadline: Duration) {
    const WITHOUT_TIMER: Duration = Duration::from_millis(50);
    #[cfg(target_os = "linux")]
    let _ = boot_timer(deadline).await;
    // macOS has no such timer, and Linux has none while the process is out of descriptors.
    while since_boot() < deadline {
        tokio::time::sleep(WITHOUT_TIMER).await;
    }
}

#[cfg(target_os = "linux")]
async fn boot_timer(deadline: Duration) -> std::io::Result<()> {
    timer(TimerfdClockId::Boottime, TimerfdTimerFlags::empty(), deadline).await
}

/// Waits until the wall clock is set, or the machine wakes from sleep.
#[cfg(target_os = "linux")]
pub async fn until_wall_clock_jumps() -> std::io::Result<()> {
    const NEVER: Duration = Duration::from_secs(1 << 33);
    timer(TimerfdClockId::Realtime, TimerfdTimerFlags::CANCEL_ON_SET, NEVER).await
}

#[cfg(target_os = "linux")]
async fn timer(clock: TimerfdClockId, flags: TimerfdTimerFlags, deadline: Duration) -> std::io::Result<()> {
    use rustix::time::{self, Itimerspec, TimerfdFlags};
    let timer = time::timerfd_create(clock, TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC)?;
    // Zero would turn the timer off.
    let it_value = deadline.max(Duration::from_nanos(1)).try_into().map_err(std::io::Error::other)?;
    time::timerfd_settime(
        &timer,
        TimerfdTimerFlags::ABSTIME | flags,
        &Itimerspec { it_interval: Default::default(), it_value },
    )?;
    // The safe way to have tokio watch a descriptor.
    tokio::net::unix::pipe::Receiver::from_owned_fd_unchecked(timer)?.readable().await
}
