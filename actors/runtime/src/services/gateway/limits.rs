//! The actor that lets model requests through. It keeps each provider's limit on concurrent requests, and each model's
//! [`Traffic`]. Requests go in the order in which they came.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use ractor::ActorRef;
use tokio::{
    sync::{oneshot, watch},
    time::Instant,
};
use troupe_core::breaker::{Policy, State, Verdict};
use troupe_protocol::AgentId;

use super::traffic::{Pass, Refused, Traffic};
use crate::support::{
    settings::Settings,
    supervision::{ChildSpec, Context, Handler, Port},
    telemetry::{self, Recovery, Telemetry},
};

/// Agents may name any model, so those that no request uses are forgotten past this many.
const KEPT_MODELS: usize = 256;

#[derive(Default)]
pub(super) struct Limits {
    port: Port<Message>,
    /// Tells parked requests that a probe has ended or a breaker has closed.
    mended: watch::Sender<()>,
}

pub(super) struct LimitedModel {
    /// `provider/id`.
    pub(super) name: String,
    pub(super) provider: String,
    /// For all of the provider's models together.
    pub(super) max_concurrent: usize,
    /// The server's address and the model's id.
    pub(super) key: (String, String),
}

/// The model takes no request until the given time or, if there is none, until its probes have ended.
pub(super) struct Closed {
    pub(super) until: Option<Instant>,
    pub(super) last_fault: String,
}

/// A request's slot within the limits. It is released on drop, including when the request is cancelled.
pub(super) struct Place {
    actor: ActorRef<Message>,
    request: Request,
    pass: Pass,
    pub(super) outcome: Outcome,
}

#[derive(Clone)]
pub(super) struct Outcome {
    pub(super) verdict: Verdict,
    pub(super) fault: Option<String>,
    /// How long all requests for the model must wait.
    pub(super) pause: Option<Duration>,
}

#[derive(Clone)]
struct Request {
    model: Arc<LimitedModel>,
    agent: AgentId,
}

enum Message {
    Enter(Request, oneshot::Sender<Admission>),
    Leave(Request, Pass, Outcome),
    ClosedUntil(Arc<LimitedModel>, oneshot::Sender<Option<Instant>>),
    Alarm,
}

enum Admission {
    Decided(Result<Place, Closed>),
    /// A rate limit holds it up, and the decision follows.
    Slowed(oneshot::Receiver<Admission>),
}

impl Limits {
    pub(super) fn spec(&self, settings: Settings, telemetry: Telemetry) -> ChildSpec {
        let mended = self.mended.clone();
        ChildSpec::handler("gateway", &self.port, move |context| {
            // A restart has closed every breaker.
            mended.send_replace(());
            let (settings, telemetry, mended) = (settings.clone(), telemetry.clone(), mended.clone());
            let (models, running, arrivals) = Default::default();
            Limiter { context, settings, telemetry, mended, models, running, arrivals }
        })
    }

    /// Waits for room. `on_slowed` is called if a rate limit is the reason.
    pub(super) async fn enter(
        &self,
        model: &Arc<LimitedModel>,
        agent: AgentId,
        mut on_slowed: impl FnMut(),
    ) -> Result<Place, Closed> {
        let enter = |reply| Message::Enter(Request { model: model.clone(), agent }, reply);
        loop {
            let mut admission = Ok(self.port.ask(enter).await);
            while let Ok(Admission::Slowed(next)) = admission {
                on_slowed();
                admission = next.await;
            }
            if let Ok(Admission::Decided(decision)) = admission {
                return decision;
            }
        }
    }

    /// When the model takes requests again, if it takes none now.
    pub(super) async fn closed_until(&self, model: &Arc<LimitedModel>) -> Option<Instant> {
        self.port.ask(|reply| Message::ClosedUntil(model.clone(), reply)).await
    }

    pub(super) fn mended(&self) -> watch::Receiver<()> {
        self.mended.subscribe()
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let _ = self.actor.cast(Message::Leave(self.request.clone(), self.pass, self.outcome.clone()));
    }
}

struct Limiter {
    context: Context<Message>,
    settings: Settings,
    telemetry: Telemetry,
    mended: watch::Sender<()>,
    models: HashMap<(String, String), Queue>,
    /// By provider.
    running: HashMap<String, usize>,
    arrivals: u64,
}

struct Queue {
    traffic: Traffic,
    waiting: VecDeque<Waiting>,
}

struct Waiting {
    request: Request,
    arrival: u64,
    is_slowed: bool,
    reply: oneshot::Sender<Admission>,
}

impl Handler for Limiter {
    type Message = Message;

    async fn handle(&mut self, message: Message) {
        let (policy, now) = (self.settings.current().breaker_policy(), Instant::now());
        match message {
            Message::Enter(request, reply) => {
                if self.models.len() > KEPT_MODELS {
                    self.models.retain(|_, queue| queue.traffic.running > 0 || !queue.waiting.is_empty());
                }
                let fresh = || Queue { traffic: Traffic::new(now), waiting: VecDeque::new() };
                let queue = self.models.entry(request.model.key.clone()).or_insert_with(fresh);
                self.arrivals += 1;
                queue.waiting.push_back(Waiting { request, arrival: self.arrivals, is_slowed: false, reply });
            }
            Message::Leave(request, pass, outcome) => self.leave(&request, pass, outcome, &policy, now),
            Message::ClosedUntil(model, reply) => {
                let _ = reply.send(
                    self.models.get(&model.key).and_then(|queue| queue.traffic.closed_until(&policy, now)),
                );
            }
            Message::Alarm => {}
        }
        self.admit(&policy, now);
    }
}

impl Limiter {
    fn leave(&mut self, request: &Request, pass: Pass, outcome: Outcome, policy: &Policy, now: Instant) {
        self.running.entry(request.model.provider.clone()).and_modify(|running| *running -= 1);
        let Some(Queue { traffic, .. }) = self.models.get_mut(&request.model.key) else { return };
        let before = traffic.state();
        outcome.fault.into_iter().for_each(|fault| traffic.last_fault = fault);
        outcome.pause.into_iter().for_each(|pause| traffic.pause_until(now + pause));
        traffic.leave(pass, outcome.verdict, policy, now);
        request.log_breaker(&self.telemetry, before, traffic.state());
        if before == State::HalfOpen || (before == State::Open && traffic.state() == State::Closed) {
            self.mended.send_replace(());
        }
    }

    /// Decides on the oldest request of each model, until all that are left must wait.
    fn admit(&mut self, policy: &Policy, now: Instant) {
        let mut queues: Vec<&mut Queue> =
            self.models.values_mut().filter(|queue| !queue.waiting.is_empty()).collect();
        loop {
            let firsts = queues
                .iter()
                .enumerate()
                .filter_map(|(place, queue)| Some((queue.waiting.front()?.arrival, place)));
            let Some((_, place)) = firsts.min() else { return };
            let Queue { traffic, waiting } = &mut *queues[place];
            let Some(mut first) = waiting.pop_front().filter(|first| !first.reply.is_closed()) else {
                continue;
            };
            let running = self.running.entry(first.request.model.provider.clone()).or_default();
            let must_wait =
                *running >= first.request.model.max_concurrent && traffic.closed_until(policy, now).is_none();
            let before = traffic.state();
            let entered = (!must_wait).then(|| traffic.enter(policy, now));
            first.request.log_breaker(&self.telemetry, before, traffic.state());
            let decision = match entered {
                Some(Ok(pass)) => {
                    *running += 1;
                    let outcome = Outcome { verdict: Verdict::Void, fault: None, pause: None };
                    Ok(Place { actor: self.context.myself(), request: first.request, pass, outcome })
                }
                Some(Err(Refused::Closed(until))) => {
                    Err(Closed { until, last_fault: traffic.last_fault.clone() })
                }
                None | Some(Err(Refused::Crowded(_))) => {
                    if let Some(Err(Refused::Crowded(until))) = entered {
                        first.tell_of_slowing();
                        self.context.set_alarm(until, Message::Alarm);
                    }
                    waiting.push_front(first);
                    queues.swap_remove(place);
                    continue;
                }
            };
            let _ = first.reply.send(Admission::Decided(decision));
        }
    }
}

impl Request {
    fn log_breaker(&self, telemetry: &Telemetry, before: State, state: State) {
        if state != before {
            let target = telemetry::Target::Model(self.model.name.clone());
            telemetry.record(Some(self.agent), Recovery::Breaker { target, state });
        }
    }
}

impl Waiting {
    fn tell_of_slowing(&mut self) {
        if !std::mem::replace(&mut self.is_slowed, true) {
            let (reply, next) = oneshot::channel();
            let _ = std::mem::replace(&mut self.reply, reply).send(Admission::Slowed(next));
        }
    }
}
