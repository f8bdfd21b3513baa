//! The short way to write an actor: a state, and a method that takes its messages.

use std::{marker::PhantomData, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::FutureExt;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::{
    sync::watch,
    task::{AbortHandle, JoinSet},
    time::Instant,
};

use super::{ChildSpec, FINISHED, Restart, port::Port, supervisor::SupervisorMessage};

/// An actor's state. It is built anew at each start, so a restart resets it.
pub(crate) trait Handler: Send + 'static {
    type Message: Send + 'static;

    /// Other messages wait meanwhile, so slow work belongs in [`Context::spawn`].
    fn handle(&mut self, message: Self::Message) -> impl Future<Output = ()> + Send;
}

/// An actor's own address, and the tasks that it runs outside its handler.
pub(crate) struct Context<M> {
    myself: ActorRef<M>,
    tasks: JoinSet<()>,
    alarm: Option<(Instant, AbortHandle)>,
}

impl<M: Send + 'static> Context<M> {
    pub(crate) fn new(myself: ActorRef<M>) -> Self {
        Self { myself, tasks: JoinSet::new(), alarm: None }
    }

    /// Unlike a [`Port`], it does not lead to the actor that replaces this one.
    pub(crate) fn myself(&self) -> ActorRef<M> {
        self.myself.clone()
    }

    /// The task ends with the actor, and a panic in it crashes the actor.
    pub(crate) fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
        while self.tasks.try_join_next().is_some() {}
        let owner = self.myself();
        self.tasks.spawn(async move {
            if AssertUnwindSafe(task).catch_unwind().await.is_err() {
                owner.kill();
            }
        })
    }

    /// As [`Self::spawn`], and the task's result comes back as a message.
    pub(crate) fn run(&mut self, task: impl Future<Output = M> + Send + 'static) -> AbortHandle {
        let myself = self.myself();
        self.spawn(async move { drop(myself.cast(task.await)) })
    }

    /// Sends `message()` after each change.
    pub(crate) fn follow<T: Send + Sync + 'static>(
        &mut self,
        mut changes: watch::Receiver<T>,
        message: fn() -> M,
    ) {
        let myself = self.myself();
        self.spawn(async move { while changes.changed().await.is_ok() && myself.cast(message()).is_ok() {} });
    }

    /// There is one alarm, and the earlier time wins. So after each alarm the actor sets the next.
    pub(crate) fn set_alarm(&mut self, at: Instant, message: M) {
        if self.alarm.as_ref().is_some_and(|(pending, _)| Instant::now() < *pending && *pending <= at) {
            return;
        }
        let alarm = self.run(tokio::time::sleep_until(at).map(|()| message));
        // An alarm that is already due must still deliver its message, since the new alarm may be too late.
        if let Some((_, replaced)) = self.alarm.replace((at, alarm)).filter(|(due, _)| at < *due) {
            replaced.abort();
        }
    }

    /// Tells the supervisor of a crash in work that this actor outlives, for it to record.
    pub(crate) fn crash_reporter(&self, name: String) -> impl Fn(String) + use<M> {
        let myself = self.myself.get_cell();
        move |reason| {
            tracing::error!("{name} crashed: {reason}");
            let crash = Restart { name: name.clone(), reason, delay: Duration::ZERO };
            let _ = myself
                .try_get_supervisor()
                .map(|above| above.send_message(SupervisorMessage::Restarted(myself.get_id(), crash)));
        }
    }

    /// Ends the temporary subtree that this actor is in, without counting as a crash.
    pub(crate) fn finish_subtree(&self) {
        if let Some(supervisor) = self.myself.try_get_supervisor() {
            supervisor.stop(Some(FINISHED.to_owned()));
        }
    }
}

impl ChildSpec {
    /// An actor behind `port`. `start` is called for each start.
    pub(crate) fn handler<H: Handler>(
        name: impl Into<String>,
        port: &Port<H::Message>,
        start: impl Fn(Context<H::Message>) -> H + Send + Sync + 'static,
    ) -> Self {
        let (port, start): (_, Start<H>) = (port.clone(), Arc::new(start));
        Self::actor(name, || Adapter(PhantomData), move || (port.clone(), start.clone()))
    }
}

type Start<H> = Arc<dyn Fn(Context<<H as Handler>::Message>) -> H + Send + Sync>;

struct Adapter<H>(PhantomData<fn() -> H>);

impl<H: Handler> Actor for Adapter<H> {
    type Msg = H::Message;
    type State = H;
    type Arguments = (Port<H::Message>, Start<H>);

    async fn pre_start(
        &self,
        myself: ActorRef<H::Message>,
        (port, start): Self::Arguments,
    ) -> Result<H, ActorProcessingErr> {
        let state = start(Context::new(myself.clone()));
        port.open(myself);
        Ok(state)
    }

    async fn handle(
        &self,
        _: ActorRef<H::Message>,
        message: H::Message,
        state: &mut H,
    ) -> Result<(), ActorProcessingErr> {
        state.handle(message).await;
        Ok(())
    }
}
