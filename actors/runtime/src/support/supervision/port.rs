//! An address that stays good when the actor behind it restarts.

use ractor::{ActorRef, ActorStatus, Message};
use smart_default::SmartDefault;
use tokio::sync::{oneshot, watch};

#[derive(SmartDefault)]
pub(crate) struct Port<M>(watch::Sender<Option<ActorRef<M>>>);

impl<M: Message> Port<M> {
    /// The actor calls this each time that it starts.
    pub(crate) fn open(&self, actor: ActorRef<M>) {
        self.0.send_replace(Some(actor));
    }

    /// It may have died since.
    pub(crate) fn latest(&self) -> Option<ActorRef<M>> {
        self.0.borrow().clone()
    }

    /// Drops the message while the actor restarts.
    pub(crate) fn cast(&self, message: M) {
        if let Some(actor) = &*self.0.borrow() {
            let _ = actor.cast(message);
        }
    }

    /// Waits until the actor runs.
    pub(crate) async fn actor(&self) -> ActorRef<M> {
        let mut changes = self.0.subscribe();
        loop {
            let latest = changes.borrow_and_update().clone();
            if let Some(actor) = latest.filter(|actor| actor.get_status() <= ActorStatus::Running) {
                return actor;
            }
            let _ = changes.changed().await;
        }
    }

    /// None if the actor dies before it answers.
    pub(crate) async fn ask_once<R>(&self, question: impl FnOnce(oneshot::Sender<R>) -> M) -> Option<R> {
        let (reply, answer) = oneshot::channel();
        let _ = self.actor().await.cast(question(reply));
        answer.await.ok()
    }

    /// Asks again if the actor dies before it answers, so the question must be safe to repeat.
    pub(crate) async fn ask<R>(&self, question: impl Fn(oneshot::Sender<R>) -> M) -> R {
        loop {
            if let Some(answer) = self.ask_once(&question).await {
                return answer;
            }
            tokio::task::yield_now().await;
        }
    }
}

impl<M> Clone for Port<M> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
