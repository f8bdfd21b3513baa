//! The recovery chain: retries, then the fallback model and parking, in the configured order.

use std::{
    ops::RangeInclusive,
    sync::{Arc, LazyLock},
    time::Duration,
};

use tokio::time::{Instant, sleep, sleep_until};
use troupe_config::{FaultClass, LlmFallback};
use troupe_core::prompt;
use troupe_protocol::{
    Refusal, RefusalKind,
    conversation::{Delta, EmptyReply, ModelReply},
    peer::{Completion, Progress},
};
use troupe_providers::{Fault, FaultKind, Prompt, Tool};

use super::{
    attempt::{Miss, Request},
    target::Target,
};
use crate::{
    node::Shared,
    telemetry::{self, Recovery},
};

/// No wait that a server or a setting asks for is longer, so that none overflows the clock.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// A retry that would wait longer gives way to the next stage.
pub(crate) const LONGEST_RETRY_WAIT: Duration = Duration::from_secs(60);

static TOOL: LazyLock<Arc<Tool>> = LazyLock::new(|| {
    Arc::new(Tool {
        name: prompt::TOOL_NAME,
        description: prompt::TOOL_DESCRIPTION,
        parameters: prompt::tool_parameters(),
    })
});

/// Why a model gave no reply.
struct Setback {
    reason: String,
    class: Option<FaultClass>,
    prospect: Prospect,
    /// The server has said when its quota starts again, so `max_queue_seconds` does not end the wait.
    has_an_end: bool,
}

impl Setback {
    fn new(reason: impl ToString, class: Option<FaultClass>, prospect: Prospect) -> Self {
        Self { reason: reason.to_string(), class, prospect, has_an_end: false }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Prospect {
    /// The same request would fail again.
    Hopeless(RefusalKind),
    /// It might pass, but `retry_on`, the server or the kind of fault rules out asking this model again.
    NotRetried,
    /// Worth another try then, or with no time once a probe has ended.
    Later(Option<Instant>),
}

struct Chain<'a> {
    request: Request<'a>,
    completion: &'a Completion,
}

pub(crate) async fn complete(
    node: &Shared,
    completion: &Completion,
    mut progress: impl FnMut(Progress) + Send,
) -> Result<ModelReply, Refusal> {
    let prompt = Prompt {
        system: completion.system.clone(),
        messages: completion.messages.clone(),
        tool: completion.with_tool.then(|| TOOL.clone()),
        thinking: completion.thinking,
        cache_key: completion.with_tool.then(|| format!("troupe-{}", completion.agent)),
        may_be_empty: false,
    };
    progress(Progress::BlockedReason(None));
    let Completion { root, agent, reply_allowance, .. } = *completion;
    let request =
        Request { node, root, agent, prompt, reply_allowance, progress: &mut progress, blocked_reason: None };
    let mut chain = Chain { request, completion };
    let primary = chain.primary().await?;
    chain.run(&primary).await
}

impl Chain<'_> {
    async fn run(&mut self, primary: &Target) -> Result<ModelReply, Refusal> {
        let current = self.request.node.settings.current();
        let attempts = current.config.retry.max_attempts;
        let mut setback = match self.ask(primary, 1..=attempts).await {
            Ok(reply) => return Ok(reply),
            Err(setback) => setback,
        };
        let was_turned_away = setback.class.is_none() && matches!(setback.prospect, Prospect::Later(_));
        if was_turned_away && !current.config.degrade.llm_order.contains(&LlmFallback::QueueAndRetry) {
            setback.reason = format!(
                "no request was sent, as a circuit breaker or a `Retry-After` holds the model back. The last failure: {}",
                setback.reason
            );
        }
        let mut fallback_is_due = false;
        for stage in &current.config.degrade.llm_order {
            match (stage, setback.prospect) {
                (_, Prospect::Hopeless(_)) => break,
                (LlmFallback::FallbackModel, _) => {
                    fallback_is_due = true;
                    if let Some(reply) = self.fall_back(&mut setback, 1..=attempts).await {
                        return Ok(reply);
                    }
                }
                (LlmFallback::QueueAndRetry, Prospect::NotRetried) => {}
                // Boxed, or every request would be as large as a parked one.
                (LlmFallback::QueueAndRetry, _) => {
                    match Box::pin(self.park(setback, fallback_is_due)).await {
                        Ok(reply) => return Ok(reply),
                        Err(last) => setback = last,
                    }
                }
            }
        }
        let kind = match setback.prospect {
            Prospect::Hopeless(kind) => kind,
            Prospect::NotRetried => RefusalKind::Failed,
            Prospect::Later(_) => RefusalKind::Outage,
        };
        Err(kind.because(setback.reason))
    }

    /// While this node lacks the provider, its key or the proxy's password, it waits for a client to
    /// bring them.
    async fn primary(&mut self) -> Result<Target, Refusal> {
        let node = self.request.node;
        let mut changes = node.settings.changes();
        loop {
            changes.mark_unchanged();
            match Target::find(node, self.completion.root, &self.completion.model).await {
                Ok(target) => return Ok(target),
                Err(lack) if lack.kind == RefusalKind::Config => {
                    self.request.set_blocked(Some(format!("waiting: {lack}")))
                }
                Err(refusal) => return Err(refusal),
            }
            let _ = changes.changed().await;
        }
    }

    async fn ask(&mut self, target: &Target, attempts: RangeInclusive<u32>) -> Result<ModelReply, Setback> {
        let current = self.request.node.settings.current();
        let retry = current.retry_policy();
        let mut attempt = *attempts.start();
        loop {
            let is_last = attempt >= *attempts.end()
                || !current.config.faults.is_retried(FaultClass::ServiceUnavailable);
            self.request.prompt.may_be_empty = match self.completion.empty_reply {
                EmptyReply::Fails => false,
                EmptyReply::PassesAfterRetries => is_last,
                EmptyReply::Passes => true,
            };
            let fault = match self.request.attempt(target, retry.delay(attempt, None)).await {
                Ok(reply) => return Ok(reply),
                Err(Miss::Failed(fault)) => fault,
                Err(Miss::Closed(until)) => {
                    let reason = target.limiter.traffic.lock().last_fault.clone();
                    return Err(Setback::new(reason, None, Prospect::Later(until)));
                }
                Err(Miss::Unsent(Refusal { kind: RefusalKind::Outage, message, .. })) => {
                    let due = Instant::now() + retry.delay(attempt, None).min(LONGEST_WAIT);
                    return Err(Setback::new(
                        message,
                        Some(FaultClass::ServiceUnavailable),
                        Prospect::Later(Some(due)),
                    ));
                }
                Err(Miss::Unsent(refusal)) => {
                    return Err(Setback::new(refusal.message, None, Prospect::Hopeless(refusal.kind)));
                }
            };
            let setback = |class, prospect| Setback::new(&fault, class, prospect);
            if let Some(wait) = fault.resets_in {
                let due = Instant::now() + wait.max(retry.delay(attempt, None).min(LONGEST_WAIT));
                return Err(Setback {
                    has_an_end: true,
                    ..setback(Some(FaultClass::RateLimit), Prospect::Later(Some(due)))
                });
            }
            if fault.kind == FaultKind::Refused {
                (self.request.progress)(Progress::Delta(Delta::Retry(fault.to_string())));
                return Err(setback(None, Prospect::NotRetried));
            }
            let Some(class) = class_of(&fault).filter(|&class| current.config.faults.is_recoverable(class))
            else {
                let is_overflow = fault.kind == FaultKind::Overflow;
                let kind = if is_overflow { RefusalKind::Overflow } else { RefusalKind::Failed };
                return Err(setback(None, Prospect::Hopeless(kind)));
            };
            (self.request.progress)(Progress::Delta(Delta::Retry(fault.to_string())));
            if !current.config.faults.is_retried(class) || fault.is_final {
                return Err(setback(Some(class), Prospect::NotRetried));
            }
            let (delay, now) = (retry.delay(attempt, fault.retry_after).min(LONGEST_WAIT), Instant::now());
            let closed = target.limiter.traffic.lock().closed_until(&current.breaker_policy(), now);
            let is_long = fault.retry_after.is_some_and(|asked| asked > LONGEST_RETRY_WAIT);
            if attempt >= *attempts.end() || closed.is_some() || is_long {
                if matches!(fault.kind, FaultKind::Garbled | FaultKind::NoAnswer) {
                    return Err(setback(Some(class), Prospect::NotRetried));
                }
                return Err(setback(Some(class), Prospect::Later(closed.or(Some(now + delay)))));
            }
            let model = telemetry::Target::Model(target.name.clone());
            self.request.record(Recovery::Retry {
                target: model,
                fault: class,
                attempt,
                delay,
                detail: fault.to_string(),
            });
            self.request.set_blocked(Some(format!("retrying in {:.1} s: {fault}", delay.as_secs_f64())));
            sleep(delay).await;
            attempt += 1;
        }
    }

    /// A fallback that fails adds its own trouble and prospect to the primary's.
    async fn fall_back(
        &mut self,
        primary: &mut Setback,
        attempts: RangeInclusive<u32>,
    ) -> Option<ModelReply> {
        let (node, from) = (self.request.node, &self.completion.model);
        let providers = node.providers(self.completion.root).await.ok()?;
        let to = providers.spell_out(Some(providers.config().harness.fallback_model.as_deref()?), None);
        let target = match to {
            Ok(to) if to == *from => return None,
            Ok(to) => Target::find(node, self.completion.root, &to).await,
            Err(lack) => Err(lack),
        };
        let trouble = match target {
            Ok(target) => {
                let to = target.name.clone();
                if target
                    .limiter
                    .traffic
                    .lock()
                    .closed_until(&node.settings.current().breaker_policy(), Instant::now())
                    .is_none()
                {
                    self.request.record(Recovery::Fallback { from: from.clone(), to, fault: primary.class });
                }
                match self.ask(&target, attempts).await {
                    Ok(reply) => return Some(reply),
                    Err(setback) => {
                        if let (Prospect::Later(own), Prospect::Later(Some(other))) =
                            (&mut primary.prospect, setback.prospect)
                        {
                            *own = Some(own.map_or(other, |own| own.min(other)));
                        }
                        setback.reason
                    }
                }
            }
            Err(lack) => lack.message,
        };
        primary.reason = format!("{} The fallback failed too: {trouble}", primary.reason);
        None
    }

    /// Asks again whenever that is worth it, until a model answers or the request's time in the queue is up.
    async fn park(&mut self, mut setback: Setback, with_fallback: bool) -> Result<ModelReply, Setback> {
        let node = self.request.node;
        let (began, earlier) =
            (Instant::now(), Duration::from_millis(self.completion.parked_millis.unwrap_or(0)));
        let (mut edits, mut mended) = (node.settings.changes(), node.gateway.mended.subscribe());
        // A probe may have ended since this request was turned away.
        if setback.prospect == Prospect::Later(None) {
            mended.mark_changed();
        }
        (self.request.progress)(Progress::Parked(setback.reason.clone()));
        self.request.record(Recovery::Degrade {
            target: telemetry::Target::Model(self.completion.model.clone()),
            source: "queue_and_retry",
            fault: setback.class,
            detail: setback.reason.clone(),
        });
        let mut round = 0;
        while let Prospect::Later(due) = setback.prospect {
            let limit = edits.borrow_and_update().config.degrade.max_queue;
            let left = limit.checked_sub(earlier + began.elapsed()).filter(|left| !left.is_zero());
            // A limit of 0, or a caller that has used up its time, wants no parking at all.
            let waits_to_the_end =
                setback.has_an_end && !limit.is_zero() && self.completion.parked_millis != Some(u64::MAX);
            let Some(left) = left.or(waits_to_the_end.then_some(LONGEST_WAIT)) else {
                setback.reason = format!(
                    "no model answered in {} s (`max_queue_seconds`). Send a message to try again. The last failure: {}",
                    limit.as_secs_f64(),
                    setback.reason
                );
                break;
            };
            self.request.set_blocked(Some(format!("parked until a model answers: {}", setback.reason)));
            let deadline =
                Instant::now() + if waits_to_the_end { LONGEST_WAIT } else { left.min(LONGEST_WAIT) };
            tokio::select! {
                () = sleep_until(due.map_or(deadline, |due| due.min(deadline))) => {}
                _ = edits.changed() => {}
                _ = mended.changed() => {}
            }
            mended.mark_unchanged();
            round += 1;
            let primary = self
                .primary()
                .await
                .map_err(|refusal| Setback::new(refusal.message, None, Prospect::Hopeless(refusal.kind)))?;
            setback = match self.ask(&primary, round..=round).await {
                Ok(reply) => return Ok(reply),
                Err(setback) => setback,
            };
            if with_fallback
                && !matches!(setback.prospect, Prospect::Hopeless(_))
                && let Some(reply) = self.fall_back(&mut setback, round..=round).await
            {
                return Ok(reply);
            }
        }
        Err(setback)
    }
}

/// None for what no retry mends.
fn class_of(fault: &Fault) -> Option<FaultClass> {
    match fault.kind {
        FaultKind::Timeout => Some(FaultClass::Timeout),
        FaultKind::RateLimit => Some(FaultClass::RateLimit),
        kind => kind.is_retryable().then_some(FaultClass::ServiceUnavailable),
    }
}
