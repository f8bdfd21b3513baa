//! `tools`: the kernel runs the function, and the node decides whether it may run and what to do after a failure.

use std::time::Duration;

use troupe_config::FaultClass;
use troupe_core::breaker::{Denial, Verdict};
use troupe_protocol::{
    Refusal,
    tools::{Admission, Fallback, NextAction, ToolFault},
};

use super::Caller;
use crate::{
    services::{gateway::LONGEST_RETRY_WAIT, skills, tools::ToolCall},
    support::{
        clock, secrets,
        telemetry::{Recovery, Target},
    },
};

/// For a rule with no `cache_ttl_seconds`.
const CACHE_LIFE: Duration = Duration::from_secs(300);
/// The `source` of a call that nothing could serve.
const NO_SOURCE: &str = "none";

impl<'a> Caller<'a> {
    pub(super) async fn hold_tool(self, call: String, tool: String) -> Result<(), Refusal> {
        let has_rule = |name: &str| self.api.settings.current().config.tools.contains_key(name);
        let tool = skills::rule_name(&self.profile.spec, tool, has_rule);
        let _hold = self.api.tools.hold((self.profile.spec.id, call), tool);
        std::future::pending().await
    }

    pub(super) async fn admit_tool(self, call: String) -> Result<Admission, Refusal> {
        let call = self.tool_call(call).await?;
        let current = self.api.settings.current();
        let rule = current.config.tools.get(&call.tool);
        let order = current.config.degrade.tool_order.iter().copied();
        let mut fallbacks = Vec::new();
        for fallback in rule.and_then(|rule| rule.fallback).into_iter().chain(order) {
            if !fallbacks.contains(&fallback) {
                fallbacks.push(fallback);
            }
        }
        Ok(Admission {
            denied: call.admit().await.err().map(|denial| explain(&call.tool, denial)),
            timeout: rule.and_then(|rule| rule.timeout).map(|timeout| timeout.as_secs_f64()),
            idempotent: rule.is_some_and(|rule| rule.idempotent),
            fallbacks,
            cache_life: rule.and_then(|rule| rule.cache_ttl).unwrap_or(CACHE_LIFE).as_secs_f64(),
        })
    }

    pub(super) async fn settle_tool(
        self,
        call: String,
        attempt: u32,
        fault: Option<ToolFault>,
    ) -> Result<NextAction, Refusal> {
        let call = self.tool_call(call).await?;
        // A tool that rejects a call is still healthy, so this does not count against its breaker.
        let Some(fault) = fault.filter(|fault| fault.kind != FaultClass::BusinessError) else {
            call.settle(Verdict::Success).await;
            return Ok(NextAction::Stands);
        };
        let asked = fault.retry_after.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let throttled = fault.kind == FaultClass::RateLimit;
        let open_until =
            call.settle(if throttled { Verdict::Throttled(asked) } else { Verdict::Failure }).await;

        let current = self.api.settings.current();
        let (fault, detail) = (fault.kind, fault.error);
        if !current.config.faults.is_recoverable(fault) {
            self.record(&call, |target| Recovery::Degrade {
                target,
                source: NO_SOURCE,
                fault: Some(fault),
                detail,
            });
            return Ok(NextAction::Stands);
        }
        let policy = current.retry_policy();
        let delay = policy.delay(attempt, asked);
        let retries = current.config.tools.get(&call.tool).is_some_and(|rule| rule.retryable)
            && current.config.faults.is_retried(fault)
            && attempt < policy.max_attempts
            && asked.is_none_or(|asked| asked <= LONGEST_RETRY_WAIT)
            && open_until.is_none_or(|until| until <= clock::now().plus_millis(clock::millis(delay)));
        if !retries {
            return Ok(NextAction::Degrade);
        }
        self.record(&call, |target| Recovery::Retry { target, fault, attempt, delay, detail });
        tokio::time::sleep(delay).await;
        Ok(NextAction::Retry)
    }

    pub(super) async fn degrade_tool(
        self,
        call: String,
        source: Option<Fallback>,
        fault: FaultClass,
        detail: String,
    ) -> Result<(), Refusal> {
        let call = self.tool_call(call).await?;
        let (source, fault) = (source.map_or(NO_SOURCE, Into::into), Some(fault));
        self.record(&call, |target| Recovery::Degrade { target, source, fault, detail });
        Ok(())
    }

    pub(super) async fn secret_names(self) -> Result<Vec<String>, Refusal> {
        let (environment, _) = self.api.environments.environment(self.profile.spec.root).await?;
        Ok(secrets::names(&environment))
    }

    fn record(self, call: &ToolCall<'_>, event: impl FnOnce(Target) -> Recovery) {
        self.api.telemetry.record(Some(self.profile.spec.id), event(Target::Tool(call.tool.clone())));
    }

    async fn tool_call(self, call: String) -> Result<ToolCall<'a>, Refusal> {
        self.api.tools.find((self.profile.spec.id, call)).await
    }
}

fn explain(tool: &str, denial: Denial) -> String {
    let remedy = match denial {
        Denial::OpenUntil(until) => {
            format!("Try again in {} s", until.millis_since(clock::now()).div_ceil(1000))
        }
        Denial::Probing => "Other calls are testing it now, so try again shortly".to_owned(),
    };
    format!(
        "{tool} was not called: it has failed repeatedly on this node, and its circuit breaker is open. {remedy}."
    )
}
