//! The supervisor actor: it starts children, and applies its policy when one exits.

use futures_util::{FutureExt, future::BoxFuture};
use ractor::{Actor, ActorCell, ActorId, ActorProcessingErr, ActorRef, SupervisionEvent};
use tokio::{sync::oneshot, task::JoinHandle};
use troupe_core::restart::{Crashes, Policy, Verdict};
use troupe_protocol::client::ActorInfo;

use super::{ChildSpec, FINISHED, Lifetime, Plan, Restart, SupervisorRef};
use crate::support::clock;

pub(crate) struct Supervisor;

pub(crate) enum SupervisorMessage {
    /// Ignored if a permanent child has that name.
    Add(ChildSpec),
    /// The back-off is over.
    StartMissing,
    /// Replaces every child at once. None has crashed, so the budget is not charged.
    StartOver,
    /// From the supervisor with this id, which has no restart hook for the child.
    Restarted(ActorId, Restart),
    Describe(oneshot::Sender<Description>),
}

pub(crate) struct Description {
    strategy: String,
    children: Vec<(String, u32, Option<ActorCell>)>,
}

pub(crate) struct State {
    policy: Policy,
    crashes: Crashes,
    children: Vec<Child>,
}

struct Child {
    spec: ChildSpec,
    running: Option<(ActorCell, JoinHandle<()>)>,
    restarts: u32,
}

impl Actor for Supervisor {
    type Msg = SupervisorMessage;
    type State = State;
    type Arguments = Plan;

    async fn pre_start(&self, myself: SupervisorRef, plan: Plan) -> Result<State, ActorProcessingErr> {
        let children =
            plan.children.into_iter().map(|spec| Child { spec, running: None, restarts: 0 }).collect();
        let mut state = State { policy: plan.policy, crashes: Crashes::default(), children };
        state.start_missing(&myself).await?;
        plan.port.open(myself);
        Ok(state)
    }

    async fn handle(
        &self,
        myself: SupervisorRef,
        message: SupervisorMessage,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            SupervisorMessage::Add(spec) => {
                let is_permanent = matches!(spec.lifetime, Lifetime::Permanent);
                if !(is_permanent && state.children.iter().any(|child| child.spec.name == spec.name)) {
                    state.children.push(Child { spec, running: None, restarts: 0 });
                    state.start(state.children.len() - 1, &myself).await?;
                }
            }
            SupervisorMessage::StartMissing => state.start_missing(&myself).await?,
            SupervisorMessage::StartOver => {
                stop_in_reverse(&mut state.children).await;
                state.start_missing(&myself).await?;
            }
            SupervisorMessage::Restarted(child, restart) => {
                state.report(state.position(child), restart, &myself);
            }
            SupervisorMessage::Describe(reply) => {
                let children = state.children.iter().map(|Child { spec, running, restarts }| {
                    (spec.name.clone(), *restarts, running.as_ref().map(|(cell, _)| cell.clone()))
                });
                let _ = reply
                    .send(Description { strategy: state.policy.to_string(), children: children.collect() });
            }
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: SupervisorRef,
        event: SupervisionEvent,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        let (actor, reason) = match event {
            SupervisionEvent::ActorFailed(actor, error) => (actor, error.to_string()),
            SupervisionEvent::ActorTerminated(actor, _, reason) => {
                (actor, reason.unwrap_or_else(|| "stopped".into()))
            }
            _ => return Ok(()),
        };
        // A child that this supervisor stopped has no position any more.
        match state.position(actor.get_id()) {
            Some(position) => state.exited(position, reason, &myself).await,
            None => Ok(()),
        }
    }

    async fn post_stop(&self, _: SupervisorRef, state: &mut State) -> Result<(), ActorProcessingErr> {
        stop_in_reverse(&mut state.children).await;
        Ok(())
    }
}

impl State {
    fn position(&self, actor: ActorId) -> Option<usize> {
        self.children
            .iter()
            .position(|child| child.running.as_ref().is_some_and(|(cell, _)| cell.get_id() == actor))
    }

    fn report(&self, position: Option<usize>, restart: Restart, myself: &SupervisorRef) {
        if let Some(restart_hook) =
            position.and_then(|position| self.children[position].spec.restart_hook.as_ref())
        {
            restart_hook(restart);
        } else if let Some(above) = myself.try_get_supervisor() {
            let _ = above.send_message(SupervisorMessage::Restarted(myself.get_id(), restart));
        }
    }

    async fn start_missing(&mut self, myself: &SupervisorRef) -> Result<(), ActorProcessingErr> {
        while let Some(position) = self.children.iter().position(|child| child.running.is_none()) {
            if !self.start(position, myself).await? {
                break;
            }
        }
        Ok(())
    }

    /// A child that cannot start counts as one that crashed.
    async fn start(&mut self, position: usize, myself: &SupervisorRef) -> Result<bool, ActorProcessingErr> {
        match (self.children[position].spec.start)(myself.get_cell()).await {
            Ok(running) => self.children[position].running = Some(running),
            Err(error) => return self.exited(position, error.to_string(), myself).await.map(|()| false),
        }
        Ok(true)
    }

    async fn exited(
        &mut self,
        position: usize,
        reason: String,
        myself: &SupervisorRef,
    ) -> Result<(), ActorProcessingErr> {
        let child = &self.children[position].spec;
        let name = child.name.clone();
        if matches!(child.lifetime, Lifetime::Temporary(_)) {
            if let Lifetime::Temporary(on_crash) = self.children.remove(position).spec.lifetime
                && reason != FINISHED
            {
                tracing::error!("{name} crashed: {reason}");
                on_crash(reason);
            }
            return Ok(());
        }
        match self.policy.judge(&mut self.crashes, position, self.children.len(), clock::now()) {
            Verdict::Restart { children, after } => {
                tracing::warn!("{name} crashed ({reason}); restarting it in {after:?}");
                self.report(Some(position), Restart { name, reason, delay: after }, myself);
                stop_in_reverse(&mut self.children[children.clone()]).await;
                self.children[children].iter_mut().for_each(|child| child.restarts += 1);
                myself.send_after(after, || SupervisorMessage::StartMissing);
                Ok(())
            }
            Verdict::Escalate => {
                stop_in_reverse(&mut self.children).await;
                Err(format!(
                    "its {name} crashed past the restart budget ({}); the last time: {reason}",
                    self.policy
                )
                .into())
            }
        }
    }
}

/// Actors clean up in `Drop`, which a crash also runs, so killing is the only way to stop one.
async fn stop_in_reverse(children: &mut [Child]) {
    for (cell, task) in children.iter_mut().rev().filter_map(|child| child.running.take()) {
        cell.kill();
        let _ = task.await;
    }
}

/// The tree below an actor. The walk happens here, so no supervisor waits for another.
pub(crate) fn describe(
    name: String,
    restarts: u32,
    actor: Option<ActorCell>,
) -> BoxFuture<'static, ActorInfo> {
    async move {
        let mut info = ActorInfo { name, strategy: None, restarts, children: Vec::new() };
        let (reply, description) = oneshot::channel();
        let supervisor = actor.filter(|actor| actor.is_message_type_of::<SupervisorMessage>() == Some(true));
        let _ = supervisor.map(|actor| ActorRef::from(actor).cast(SupervisorMessage::Describe(reply)));
        if let Ok(description) = description.await {
            info.strategy = Some(description.strategy);
            for (name, restarts, actor) in description.children {
                info.children.push(describe(name, restarts, actor).await);
            }
        }
        info
    }
    .boxed()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::sync::mpsc;
    use troupe_core::restart::Strategy;

    use super::*;
    use crate::support::supervision::{NODE, Port};

    type Life = (&'static str, oneshot::Sender<()>);

    /// Three children that announce each start, with a trigger that makes that instance panic.
    async fn supervise(strategy: Strategy) -> (SupervisorRef, JoinHandle<()>, mpsc::UnboundedReceiver<Life>) {
        let (announce, lives) = mpsc::unbounded_channel();
        let children = ["first", "second", "third"].map(|name| {
            ChildSpec::routine(name, (name, announce.clone()), |(name, announce)| {
                let (trigger, triggered) = oneshot::channel();
                announce.send((name, trigger)).unwrap();
                async move {
                    if triggered.await.is_ok() {
                        panic!("drill");
                    }
                    std::future::pending().await
                }
            })
        });
        let (window, delay) = (Duration::from_secs(600), Duration::from_millis(1));
        let policy = Policy { strategy, max_restarts: 2, window, first_delay: delay, max_delay: delay };
        let plan = Plan { policy, children: children.into(), port: Port::default() };
        let (supervisor, task) = Actor::spawn(None, Supervisor, plan).await.unwrap();
        (supervisor, task, lives)
    }

    async fn restarts_after_the_second_panics(strategy: Strategy) -> Vec<u32> {
        let (supervisor, _task, mut lives) = supervise(strategy).await;
        let [_, second, _] = [(); 3].map(|()| lives.try_recv().unwrap());
        second.1.send(()).unwrap();
        assert_eq!(lives.recv().await.unwrap().0, "second");
        let tree = describe("top".into(), 0, Some(supervisor.get_cell())).await;
        tree.children.iter().map(|child| child.restarts).collect()
    }

    #[tokio::test]
    async fn the_strategy_decides_who_restarts() {
        assert_eq!(restarts_after_the_second_panics(Strategy::OneForOne).await, [0, 1, 0]);
        assert_eq!(restarts_after_the_second_panics(Strategy::RestForOne).await, [0, 1, 1]);
    }

    #[tokio::test]
    async fn a_restart_is_told_to_the_nearest_restart_hook_above() {
        let inner =
            ChildSpec::supervisor("inner", NODE, |_| vec![ChildSpec::routine("brief", (), |()| async {})]);
        let (tell, mut told) = mpsc::unbounded_channel();
        let top = inner.on_restart(move |restart| drop(tell.send(restart))).start_alone().await;
        assert_eq!(told.recv().await.unwrap().name, "brief");
        top.stop(None);
    }

    #[tokio::test]
    async fn starting_over_is_not_charged_to_the_budget() {
        let (supervisor, _task, mut lives) = supervise(Strategy::RestForOne).await;
        for _ in 0..5 {
            for name in ["first", "second", "third"] {
                assert_eq!(lives.recv().await.unwrap().0, name);
            }
            supervisor.cast(SupervisorMessage::StartOver).unwrap();
        }
    }

    #[tokio::test]
    async fn past_its_budget_the_supervisor_itself_ends() {
        let (_supervisor, task, mut lives) = supervise(Strategy::OneForOne).await;
        let mut crashes = 0;
        while let Some((name, trigger)) = lives.recv().await {
            if name == "first" {
                trigger.send(()).unwrap();
                crashes += 1;
            }
        }
        task.await.unwrap();
        assert_eq!(crashes, 3);
    }
}
