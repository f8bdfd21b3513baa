//! Notices that a peer has gone silent, without every node probing every other.
//!
//! A link is probed often only while it has open requests, or someone holds an [`Attention`] for it. When such a link
//! falls silent, its node raises an alarm, and every node that hears it checks all its own links once. So one watcher
//! is enough for the whole cluster to notice a loss, and in the same time.
//!
//! A probe is a datagram, and QUIC's acknowledgement is its answer.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use quinn::{Connection, ConnectionError};
use tokio::{
    sync::{Notify, watch},
    task::AbortHandle,
    time::{sleep, timeout},
};

use crate::{CloseReason, NetError, quic};

/// Silence is counted in ticks and not in elapsed time, so a node that was frozen does not blame its peers.
const TICK: Duration = Duration::from_millis(550);
const TICKS_TO_ALARM: u32 = 2;
const TICKS_TO_CLOSE: u32 = 6;
/// A link at rest is probed after one of these times, which are short enough to keep a NAT's mapping.
const REST_MILLIS: std::ops::Range<u64> = 20_000..25_000;

const PROBE: &[u8] = b"p";
/// A probe that promises another within a tick. So the receiver watches the sender too, at no cost.
const WATCHING: &[u8] = b"w";
const ALARM: &[u8] = b"a";

/// Shared by the links of one node.
#[derive(Debug, Clone, Default)]
pub(crate) struct Alarms {
    /// By this node, for its peers to hear.
    raised: watch::Sender<()>,
    /// From any node.
    heard: watch::Sender<()>,
}

impl Alarms {
    fn raise(&self) {
        self.raised.send_replace(());
        self.heard.send_replace(());
    }
}

/// Watches one connection until it is dropped.
#[derive(Debug)]
pub(crate) struct Liveness {
    watcher: Arc<Watcher>,
    task: AbortHandle,
}

/// While it exists, its link is probed about twice a second.
#[derive(Debug)]
pub struct Attention(Arc<Liveness>);

#[derive(Debug)]
struct Watcher {
    connection: Connection,
    alarms: Alarms,
    attentions: AtomicUsize,
    attended: Notify,
    doubted: Notify,
    was_silent: AtomicBool,
}

impl Liveness {
    pub(crate) fn watch(connection: Connection, alarms: Alarms) -> Arc<Self> {
        let (attentions, attended, doubted, was_silent) = Default::default();
        let watcher = Arc::new(Watcher { connection, alarms, attentions, attended, doubted, was_silent });
        Arc::new(Self { task: tokio::spawn(watcher.clone().run()).abort_handle(), watcher })
    }

    pub(crate) fn attend(self: &Arc<Self>) -> Attention {
        if self.watcher.attentions.fetch_add(1, Ordering::Relaxed) == 0 {
            self.watcher.attended.notify_one();
        }
        Attention(self.clone())
    }

    pub(crate) fn check(&self) {
        self.watcher.doubted.notify_one();
    }

    /// QUIC knows only that this node closed the connection, and not why.
    pub(crate) fn explain(&self, error: impl Into<NetError>) -> NetError {
        match error.into() {
            NetError::Closed(_) if self.watcher.was_silent.load(Ordering::SeqCst) => {
                NetError::Closed(CloseReason::Silent)
            }
            other => other,
        }
    }
}

impl Drop for Liveness {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Attention {
    pub(crate) fn explain(&self, error: impl Into<NetError>) -> NetError {
        self.0.explain(error)
    }
}

impl Drop for Attention {
    fn drop(&mut self) {
        self.0.watcher.attentions.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Watcher {
    async fn run(self: Arc<Self>) {
        tokio::select! {
            // The peer has restarted, or this node has slept. Other links are then stale too.
            loss = self.listen() => if matches!(loss, ConnectionError::Reset | ConnectionError::TimedOut) {
                self.alarms.raise();
            },
            () = self.until_silent() => {
                self.was_silent.store(true, Ordering::SeqCst);
                self.connection.close(quic::CLOSED, b"");
            }
            () = self.pass_on_alarms() => {}
        }
    }

    /// Reads the peer's probes, and has the link checked when the next is overdue.
    async fn listen(&self) -> ConnectionError {
        let mut is_watched = false;
        loop {
            let wait =
                if is_watched { TICK * 5 / 4 } else { Duration::from_millis(fastrand::u64(REST_MILLIS)) };
            match timeout(wait, self.connection.read_datagram()).await {
                Ok(Ok(signal)) if signal == ALARM => self.alarms.heard.send_replace(()),
                Ok(Ok(signal)) => is_watched |= signal == WATCHING,
                Ok(Err(loss)) => return loss,
                Err(_) => {
                    is_watched = false;
                    self.doubted.notify_one();
                }
            }
        }
    }

    async fn pass_on_alarms(&self) {
        let mut raised = self.alarms.raised.subscribe();
        while raised.changed().await.is_ok() {
            self.send(ALARM);
            sleep(TICK).await;
        }
    }

    async fn until_silent(&self) {
        let mut alarms = self.alarms.heard.subscribe();
        loop {
            let (signal, silent_ticks) = if self.attentions.load(Ordering::Relaxed) > 0 {
                (Some(WATCHING), 0)
            } else {
                tokio::select! {
                    biased;
                    // Whoever raised it has waited that long already.
                    _ = alarms.changed() => (Some(PROBE), TICKS_TO_ALARM),
                    () = self.doubted.notified() => (Some(PROBE), 0),
                    // The request is the first probe.
                    () = self.attended.notified() => (None, 0),
                }
            };
            alarms.mark_unchanged();
            if !self.answers(signal, silent_ticks).await {
                return;
            }
        }
    }

    async fn answers(&self, mut signal: Option<&'static [u8]>, silent_ticks: u32) -> bool {
        let before = self.signs_of_life();
        for tick in silent_ticks + 1..=TICKS_TO_CLOSE {
            if let Some(signal) = signal.replace(PROBE) {
                self.send(signal);
            }
            sleep(TICK).await;
            if self.signs_of_life() != before {
                return true;
            }
            if tick == TICKS_TO_ALARM {
                self.alarms.raise();
            }
        }
        false
    }

    /// Frames and not packets, since only frames are authenticated.
    fn signs_of_life(&self) -> u64 {
        let frames = self.connection.stats().frame_rx;
        frames.acks + frames.ping + frames.datagram + frames.stream
    }

    /// A probe that cannot be sent counts as unanswered.
    fn send(&self, signal: &'static [u8]) {
        let _ = self.connection.send_datagram(Bytes::from_static(signal));
    }
}
