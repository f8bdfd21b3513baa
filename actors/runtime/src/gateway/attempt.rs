//! One attempt at one model: waiting for room, asking, and telling the limiter how it went.

use std::{pin::pin, time::Duration};

use tokio::{
    sync::SemaphorePermit,
    time::{Instant, timeout_at},
};
use troupe_core::breaker::{Policy, State, Verdict};
use troupe_protocol::{
    AgentId, Refusal,
    conversation::{Cost, ModelReply, Usage},
    models,
    peer::Progress,
};
use troupe_providers::{Endpoint, Fault, FaultKind, KeySource, Prompt};

use super::{
    limiter::{Pass, Refused, Traffic},
    spending,
    target::Target,
    terms,
};
use crate::{
    node::Shared,
    telemetry::{self, Recovery},
};

/// A request on its way, and the caller's view of it.
pub(super) struct Request<'a> {
    pub(super) node: &'a Shared,
    pub(super) root: AgentId,
    pub(super) agent: AgentId,
    pub(super) prompt: Prompt,
    pub(super) reply_allowance: Option<Cost>,
    pub(super) progress: &'a mut (dyn FnMut(Progress) + Send),
    pub(super) blocked_reason: Option<String>,
}

pub(super) enum Miss {
    /// The limiter takes no request until then, or with no time until its probes have ended.
    Closed(Option<Instant>),
    /// Nothing was sent, for want of a key, a price or money.
    Unsent(Refusal),
    Failed(Fault),
}

/// Holds a place in the limiter, and gives it back even if the request is cancelled.
struct Place<'a> {
    node: &'a Shared,
    agent: AgentId,
    target: &'a Target,
    policy: Policy,
    pass: Pass,
    verdict: Verdict,
    _slot: Option<SemaphorePermit<'a>>,
}

impl<'a> Request<'a> {
    pub(super) fn set_blocked(&mut self, blocked_reason: Option<String>) {
        if self.blocked_reason != blocked_reason {
            self.blocked_reason.clone_from(&blocked_reason);
            (self.progress)(Progress::BlockedReason(blocked_reason));
        }
    }

    pub(super) fn record(&self, event: Recovery) {
        self.node.telemetry.record(Some(self.agent), event);
    }

    /// After a rate limit that names no time, the whole limiter waits for `back_off`.
    pub(super) async fn attempt(&mut self, target: &Target, back_off: Duration) -> Result<ModelReply, Miss> {
        let (node, access) = (self.node, &target.access);
        // A local server costs nothing, unless it has been given a price.
        let is_billed = !access.choice.provider.is_local() && !access.endpoint.is_ollama();
        let daily = access.providers.config().max_cost_per_day;
        let needs_price = self.reply_allowance.is_some() || (is_billed && daily.is_some());
        let (terms, output_ceiling) = terms::of(node, access, needs_price).await;
        if needs_price && terms.price.is_none() {
            return Err(Miss::Unsent(super::no_price(&target.name)));
        }
        let mut place = self.take_place(target).await?;
        let mut endpoint =
            Endpoint { served_window: terms.served_window, output_ceiling, ..access.endpoint.clone() };
        let daily = daily.map(|limit| Cost::from_billionths(models::reply_allowance(limit.billionths())));
        let mut worst_cost = Cost::from_billionths(0);
        if let Some(allowance) = self.reply_allowance.into_iter().chain(daily).min() {
            let input = self.prompt.estimated_tokens();
            endpoint.max_output_tokens = terms.reply_limit(input, allowance).or(endpoint.max_output_tokens);
            worst_cost = terms.worst_cost(input, allowance);
        }
        sign(node, target, &mut endpoint, false).await.map_err(Miss::Unsent)?;
        let reservation = spending::reserve(node, worst_cost).await.map_err(Miss::Unsent)?;
        // The node may have been frozen while this request waited.
        self.node.failover.until_entitled(self.root).await;
        let began = Instant::now();
        let Self { prompt, progress, blocked_reason, .. } = self;
        let mut on_delta = |delta| {
            if blocked_reason.take().is_some() {
                progress(Progress::BlockedReason(None));
            }
            progress(Progress::Delta(delta));
        };
        let priced = |usage: Usage| Usage {
            cost: usage.cost.or(terms.price.filter(|_| usage.tokens() > 0).map(|price| price.of(usage))),
            ..usage
        };
        let mut may_renew = matches!(endpoint.key_source, KeySource::Command | KeySource::OAuth);
        let result = loop {
            match node.gateway.servers.models.attempt(&endpoint, prompt, &mut on_delta).await {
                Err(fault)
                    if may_renew
                        && (fault.kind == FaultKind::Key || matches!(fault.status, Some(401 | 403))) =>
                {
                    may_renew = false
                }
                result => break result,
            }
            if let Err(refusal) = sign(node, target, &mut endpoint, true).await {
                reservation.settle(None);
                return Err(Miss::Unsent(refusal));
            }
        };
        let usage = priced(result.as_ref().map_or_else(|fault| fault.usage, |reply| reply.usage));
        reservation.settle(usage.cost);
        match result {
            Ok(reply) => {
                place.verdict = Verdict::Success;
                drop(place);
                node.telemetry.count_request(&target.name, Ok(()), usage, began.elapsed());
                target.note_answer(node).await;
                Ok(ModelReply { usage, model: target.name.clone(), ..reply })
            }
            Err(fault) => {
                place.fail(&fault, back_off);
                node.telemetry.count_request(&target.name, Err(fault.kind), usage, began.elapsed());
                if usage.tokens() > 0 {
                    progress(Progress::Wasted(usage));
                }
                if fault.kind.is_retryable() && fault.status.is_some() {
                    target.note_answer(node).await;
                }
                Err(Miss::Failed(fault))
            }
        }
    }

    async fn take_place<'t>(&mut self, target: &'t Target) -> Result<Place<'t>, Miss>
    where
        'a: 't,
    {
        let (node, agent, limiter) = (self.node, self.agent, &target.limiter);
        let policy = node.settings.current().breaker_policy();
        if let Some(until) = limiter.traffic.lock().closed_until(&policy, Instant::now()) {
            return Err(Miss::Closed(Some(until)));
        }
        let _first_in_line = limiter.line.lock().await;
        loop {
            let slot = target.slots.acquire().await.ok();
            let mut left = pin!(limiter.left.notified());
            left.as_mut().enable();
            let until = match watching(node, agent, target, |traffic| traffic.enter(&policy, Instant::now()))
            {
                Ok(pass) => {
                    return Ok(Place {
                        node,
                        agent,
                        target,
                        policy,
                        pass,
                        verdict: Verdict::Void,
                        _slot: slot,
                    });
                }
                Err(Refused::Closed(until)) => return Err(Miss::Closed(until)),
                Err(Refused::Crowded(until)) => until,
            };
            // The provider's other models may use it meanwhile.
            drop(slot);
            if self.blocked_reason.is_none() {
                self.set_blocked(Some(format!("slowed by a rate limit of {}", target.name)));
            }
            let _ = timeout_at(until, left).await;
        }
    }
}

/// The node learns each new key, so that it is blanked like the others.
async fn sign(
    node: &Shared,
    target: &Target,
    endpoint: &mut Endpoint,
    is_refused: bool,
) -> Result<(), Refusal> {
    if matches!(endpoint.key_source, KeySource::Command | KeySource::OAuth) {
        node.gateway.servers.sign(&target.access, endpoint, is_refused).await?;
        node.settings.learn_key(endpoint.api_key.as_deref().unwrap_or_default());
    }
    Ok(())
}

impl Place<'_> {
    fn fail(mut self, fault: &Fault, back_off: Duration) {
        // A wrong key must fail every request promptly, and not open the breaker and park them. Nor does one
        // model's empty reply say anything about the server.
        if !fault.kind.is_retryable() || fault.kind == FaultKind::NoAnswer || fault.is_final {
            return;
        }
        let is_throttled = fault.kind == FaultKind::RateLimit;
        self.verdict = if is_throttled { Verdict::Throttled(fault.retry_after) } else { Verdict::Failure };
        let mut traffic = self.target.limiter.traffic.lock();
        traffic.last_fault = fault.to_string();
        if let Some(pause) = fault.retry_after.or(is_throttled.then_some(back_off)) {
            traffic.pause_until(Instant::now() + pause.min(super::chain::LONGEST_WAIT));
        }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let may_have_mended = watching(self.node, self.agent, self.target, |traffic| {
            let before = traffic.state();
            traffic.leave(self.pass, self.verdict, &self.policy, Instant::now());
            before == State::HalfOpen || (before == State::Open && traffic.state() == State::Closed)
        });
        self.target.limiter.left.notify_waiters();
        if may_have_mended {
            self.node.gateway.mended.send_replace(());
        }
    }
}

/// Changes the limiter's traffic, and logs what that did to its breaker.
fn watching<T>(node: &Shared, agent: AgentId, target: &Target, change: impl FnOnce(&mut Traffic) -> T) -> T {
    let mut traffic = target.limiter.traffic.lock();
    let before = traffic.state();
    let result = change(&mut traffic);
    let state = traffic.state();
    if state != before {
        let target = telemetry::Target::Model(target.name.clone());
        node.telemetry.record(Some(agent), Recovery::Breaker { target, state });
    }
    result
}
