//! The actor that wakes agents when their timers come due.
//!
//! It knows only the alarms in the directory's rows, so a sleeping agent costs it one entry, and a restart
//! loses nothing. Whether a tick is due is for the agent's own step to say, so ringing twice is harmless.

use std::{collections::HashMap, sync::Arc, time::Duration};

use ractor::ActorRef;
use tokio::{sync::oneshot, time::Instant};
use troupe_protocol::{
    AgentId, NodeId, Timestamp,
    agent::{Status, Summary},
    timers::Alarm,
};

use crate::{
    cluster::directory::Directory,
    support::supervision::{ChildSpec, Context, Handler, Port},
};

/// The wall clock jumps when it is set or a laptop wakes, and a sleeping timer misses the jump. Only Linux tells of it.
const LONGEST_PAUSE: Duration = Duration::from_secs(if cfg!(target_os = "linux") { 60 } else { 1 });
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
/// After a long outage every alarm is due, and waking each agent costs a replay.
const RINGS_PER_LOOK: usize = 32;
const RING_AGAIN_AFTER: Duration = Duration::from_secs(2);
const ROWS_AT_ONCE: usize = 256;

/// The wall clock.
type Clock = Arc<dyn Fn() -> Timestamp + Send + Sync>;

enum Message {
    /// The sender is dropped once the rows are processed, so that changes merge in the feed, not in the mailbox.
    Rows(Vec<Summary>, oneshot::Sender<()>),
    Look,
}

struct Timers {
    context: Context<Message>,
    node: NodeId,
    directory: Arc<Directory>,
    now: Clock,
    ring: Arc<dyn Fn(AgentId) + Send + Sync>,
    watched: HashMap<AgentId, Watched>,
}

struct Watched {
    alarm: Alarm,
    rung: Option<Instant>,
}

/// `ring` is called for each agent of `node` whose alarm is due.
pub(crate) fn spec(
    node: NodeId,
    directory: Arc<Directory>,
    now: Clock,
    ring: impl Fn(AgentId) + Send + Sync + 'static,
) -> ChildSpec {
    let ring = Arc::new(ring);
    ChildSpec::handler("heartbeats", &Port::default(), move |mut context| {
        context.spawn(forward_rows(directory.clone(), context.myself()));
        #[cfg(target_os = "linux")]
        context.spawn(look_after_jumps(context.myself()));
        Timers {
            context,
            node,
            directory: directory.clone(),
            now: now.clone(),
            ring: ring.clone(),
            watched: HashMap::new(),
        }
    })
}

async fn forward_rows(directory: Arc<Directory>, timers: ActorRef<Message>) {
    let feed = directory.feed();
    loop {
        let (taken, is_taken) = oneshot::channel();
        let _ = timers.cast(Message::Rows(directory.next_rows(&feed, ROWS_AT_ONCE).await, taken));
        let _ = is_taken.await;
    }
}

#[cfg(target_os = "linux")]
async fn look_after_jumps(timers: ActorRef<Message>) {
    loop {
        if troupe_kernel::boot_clock::until_wall_clock_jumps().await.is_err() {
            // The process is out of descriptors.
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        let _ = timers.cast(Message::Look);
    }
}

impl Handler for Timers {
    type Message = Message;

    async fn handle(&mut self, message: Message) {
        match message {
            Message::Rows(rows, _taken) => rows.iter().for_each(|row| self.watch(row)),
            Message::Look => self.ring_due(),
        }
    }
}

impl Timers {
    fn watch(&mut self, row: &Summary) {
        match row.timers.alarm.filter(|_| is_here(self.node, row)) {
            None => drop(self.watched.remove(&row.id)),
            Some(alarm) if self.watched.get(&row.id).is_some_and(|known| known.alarm == alarm) => {}
            Some(alarm) => {
                self.watched.insert(row.id, Watched { alarm, rung: None });
                self.look_for(Some(alarm));
            }
        }
    }

    fn ring_due(&mut self) {
        let now = (self.now)();
        let is_unrung = |entry: &Watched| entry.rung.is_none_or(|at| at.elapsed() >= RING_AGAIN_AFTER);
        let due = self.watched.iter().filter(|(_, entry)| is_unrung(entry) && entry.alarm.rings(now));
        // Alarms that have never fired come first, so that unresponsive agents do not delay others.
        let mut due: Vec<_> = due.map(|(&id, entry)| (entry.rung, entry.alarm.due, id)).collect();
        due.sort();
        for (.., id) in due.into_iter().take(RINGS_PER_LOOK) {
            // The feed does not report an agent that has moved away.
            if self.directory.get(id).is_some_and(|row| is_here(self.node, &row)) {
                self.watched.entry(id).and_modify(|entry| entry.rung = Some(Instant::now()));
                (self.ring)(id);
            } else {
                self.watched.remove(&id);
            }
        }
        if !self.watched.is_empty() {
            let unrung = self.watched.values().filter(|entry| is_unrung(entry)).map(|entry| entry.alarm);
            self.look_for(unrung.min_by_key(|alarm| (!alarm.rings(now), alarm.due)));
        }
        let rung = self.watched.values().filter(|entry| !is_unrung(entry)).filter_map(|entry| entry.rung);
        if let Some(first) = rung.min() {
            self.context.set_alarm(first + RING_AGAIN_AFTER, Message::Look);
        }
    }

    fn look_for(&mut self, alarm: Option<Alarm>) {
        let now = (self.now)();
        let millis =
            alarm.map_or(u64::MAX, |alarm| if alarm.rings(now) { 0 } else { alarm.due.millis_since(now) });
        let pause = Duration::from_millis(millis).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        self.context.set_alarm(Instant::now() + pause, Message::Look);
    }
}

fn is_here(node: NodeId, row: &Summary) -> bool {
    row.node == node && row.status != Status::Deleted
}

#[cfg(test)]
mod tests {
    use tokio::{
        sync::mpsc,
        time::{sleep, timeout},
    };
    use troupe_core::placeholder;

    use super::*;
    use crate::support::{
        clock,
        fixtures::{self, NODE},
        supervision::SupervisorRef,
    };

    const HOUR: Duration = Duration::from_secs(3600);

    /// The timers alone, on a wall clock that follows paused time.
    struct Rig {
        directory: Arc<Directory>,
        top: SupervisorRef,
        began: Instant,
        rings: mpsc::UnboundedReceiver<u64>,
    }

    impl Rig {
        async fn new() -> Self {
            let (directory, began, (ring, rings)) =
                (Arc::<Directory>::default(), Instant::now(), mpsc::unbounded_channel());
            let now = Arc::new(move || Timestamp(clock::millis(began.elapsed())));
            let top =
                spec(NODE, directory.clone(), now, move |id| ring.send(id.0).unwrap()).start_alone().await;
            Self { directory, top, began, rings }
        }

        fn set(&self, id: u64, node: NodeId, due: Option<Duration>) {
            let mut row = Summary { node, ..placeholder(&fixtures::profile(id, None).spec, Timestamp(0)) };
            row.timers.alarm =
                due.map(|due| Alarm { due: Timestamp(clock::millis(due)), since: Timestamp(0) });
            self.directory.publish(row);
        }

        /// The agent, and the second in which its alarm fires.
        async fn next(&mut self) -> Option<(u64, u64)> {
            let id = timeout(3 * HOUR, self.rings.recv()).await.ok()??;
            Some((id, self.began.elapsed().as_secs()))
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_alarm_rings_on_time_and_again_until_its_agent_answers() {
        let mut rig = Rig::new().await;
        rig.set(1, NODE, Some(HOUR));
        rig.set(2, NodeId(8), Some(HOUR / 2));
        assert_eq!(rig.next().await, Some((1, 3600)));
        assert_eq!(rig.next().await, Some((1, 3602)));
        rig.set(1, NODE, None);
        assert_eq!(rig.next().await, None, "one has answered, and the other is another node's");
    }

    #[cfg(target_os = "linux")]
    #[tokio::test(start_paused = true)]
    async fn a_distant_alarm_is_looked_at_once_a_minute() {
        let (directory, (look, looks)) = (Arc::<Directory>::default(), mpsc::unbounded_channel());
        let now = Arc::new(move || {
            look.send(()).unwrap();
            Timestamp(0)
        });
        let top = spec(NODE, directory.clone(), now, drop).start_alone().await;
        let rig = Rig { directory, top, began: Instant::now(), rings: mpsc::unbounded_channel().1 };
        rig.set(1, NODE, Some(24 * HOUR));
        sleep(HOUR).await;
        assert!(looks.len() <= 2 * 61, "each look reads the clock twice");
    }

    #[tokio::test(start_paused = true)]
    async fn a_restart_loses_no_alarm() {
        let mut rig = Rig::new().await;
        rig.set(1, NODE, Some(HOUR));
        sleep(HOUR / 2).await;
        rig.top.get_children()[0].kill_and_wait(None).await.unwrap();
        assert_eq!(rig.next().await, Some((1, 3600)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_backlog_rings_in_batches_and_each_agent_before_any_rings_twice() {
        let mut rig = Rig::new().await;
        (1..=100).for_each(|id| rig.set(id, NODE, Some(Duration::ZERO)));
        sleep(SHORTEST_PAUSE * 3 / 2).await;
        assert_eq!(rig.rings.len(), RINGS_PER_LOOK);
        for id in 1..=100 {
            assert_eq!(rig.next().await, Some((id, 0)));
        }
    }
}
