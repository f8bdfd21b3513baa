//! One attempt at one model: waiting for room, asking, and telling the limiter how it went.

use std::time::Duration;

use tokio::time::Instant;
use troupe_core::breaker::Verdict;
use troupe_protocol::{
    Refusal,
    conversation::{Cost, ModelReply, Usage},
    models,
    peer::{Completion, Progress},
};
use troupe_providers::{Endpoint, Fault, FaultKind, KeySource, Prompt};

use super::{
    Gateway,
    credentials::KeyError,
    limits::{Closed, Outcome, Place},
    retry::LONGEST_WAIT,
    target::Target,
};
use crate::support::telemetry::Recovery;

/// A request on its way, and the caller's view of it.
pub(super) struct Request<'a> {
    pub(super) gateway: &'a Gateway,
    pub(super) completion: &'a Completion,
    pub(super) prompt: Prompt,
    pub(super) progress: &'a mut (dyn FnMut(Progress) + Send),
    pub(super) blocked_reason: Option<String>,
}

pub(super) enum Miss {
    Closed(Closed),
    /// Nothing was sent, because there is no key.
    NoKey(KeyError),
    /// Nothing was sent, because the price is unknown or the cost limit is reached.
    Unsent(Refusal),
    Failed(Fault),
}

impl Request<'_> {
    pub(super) fn set_blocked(&mut self, blocked_reason: Option<String>) {
        if self.blocked_reason != blocked_reason {
            self.blocked_reason.clone_from(&blocked_reason);
            (self.progress)(Progress::BlockedReason(blocked_reason));
        }
    }

    pub(super) fn record(&self, event: Recovery) {
        self.gateway.telemetry.record(Some(self.completion.agent), event);
    }

    /// After a rate limit that names no time, the whole limiter waits for `back_off`.
    pub(super) async fn attempt(&mut self, target: &Target, back_off: Duration) -> Result<ModelReply, Miss> {
        let (gateway, access) = (self.gateway, &target.access);
        let Completion { root, agent, reply_allowance, .. } = *self.completion;
        // A local server costs nothing, unless it has been given a price.
        let is_billed = !access.choice.provider.is_local() && !access.endpoint.is_ollama();
        let daily = access.providers.config().max_cost_per_day;
        let needs_price = reply_allowance.is_some() || (is_billed && daily.is_some());
        let (terms, output_ceiling) = gateway.terms_of(access, needs_price).await;
        if needs_price && terms.price.is_none() {
            return Err(Miss::Unsent(super::no_price(&target.model.name)));
        }
        let on_slowed = || {
            if self.blocked_reason.is_none() {
                self.set_blocked(Some(format!("slowed by a rate limit of {}", target.model.name)));
            }
        };
        let mut place = gateway.limits.enter(&target.model, agent, on_slowed).await.map_err(Miss::Closed)?;
        let mut endpoint =
            Endpoint { served_window: terms.served_window, output_ceiling, ..access.endpoint.clone() };
        let daily = daily.map(|limit| Cost::from_billionths(models::reply_allowance(limit.billionths())));
        let mut worst_cost = Cost::from_billionths(0);
        if let Some(allowance) = reply_allowance.into_iter().chain(daily).min() {
            let input = self.prompt.estimated_tokens();
            endpoint.max_output_tokens = terms.reply_limit(input, allowance).or(endpoint.max_output_tokens);
            worst_cost = terms.worst_cost(input, allowance);
        }
        gateway.sign(target, &mut endpoint, false).await.map_err(Miss::NoKey)?;
        let reservation = gateway.reserve_cost(worst_cost).await.map_err(Miss::Unsent)?;
        // The node may have been frozen while this request waited.
        gateway.lease.until_may_act(root).await;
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
            match gateway.servers.models.attempt(&endpoint, prompt, &mut on_delta).await {
                Err(fault)
                    if may_renew
                        && (fault.kind == FaultKind::Key || matches!(fault.status, Some(401 | 403))) =>
                {
                    may_renew = false
                }
                result => break result,
            }
            if let Err(error) = gateway.sign(target, &mut endpoint, true).await {
                reservation.settle(None);
                return Err(Miss::NoKey(error));
            }
        };
        let usage = priced(result.as_ref().map_or_else(|fault| fault.usage, |reply| reply.usage));
        reservation.settle(usage.cost);
        match result {
            Ok(reply) => {
                place.outcome.verdict = Verdict::Success;
                drop(place);
                gateway.telemetry.count_request(&target.model.name, Ok(()), usage, began.elapsed());
                gateway.note_answer(target).await;
                Ok(ModelReply { usage, model: target.model.name.clone(), ..reply })
            }
            Err(fault) => {
                place.fail(&fault, back_off);
                gateway.telemetry.count_request(&target.model.name, Err(fault.kind), usage, began.elapsed());
                if usage.tokens() > 0 {
                    progress(Progress::Wasted(usage));
                }
                if fault.kind.is_retryable() && fault.status.is_some() {
                    gateway.note_answer(target).await;
                }
                Err(Miss::Failed(fault))
            }
        }
    }
}

impl Gateway {
    /// Registers each new key, so that it is redacted like the others.
    async fn sign(&self, target: &Target, endpoint: &mut Endpoint, is_refused: bool) -> Result<(), KeyError> {
        if matches!(endpoint.key_source, KeySource::Command | KeySource::OAuth) {
            Box::pin(self.servers.sign(&target.access, endpoint, is_refused)).await?;
            self.settings.learn_key(endpoint.api_key.as_deref().unwrap_or_default());
        }
        Ok(())
    }
}

impl Place {
    fn fail(mut self, fault: &Fault, back_off: Duration) {
        // A wrong key must fail every request promptly, and not open the breaker and park them. Nor does one
        // model's empty reply say anything about the server.
        if !fault.kind.is_retryable() || fault.kind == FaultKind::NoAnswer || fault.is_final {
            return;
        }
        let is_throttled = fault.kind == FaultKind::RateLimit;
        self.outcome = Outcome {
            verdict: if is_throttled { Verdict::Throttled(fault.retry_after) } else { Verdict::Failure },
            fault: Some(fault.to_string()),
            pause: fault
                .retry_after
                .or(is_throttled.then_some(back_off))
                .map(|pause| pause.min(LONGEST_WAIT)),
        };
    }
}
