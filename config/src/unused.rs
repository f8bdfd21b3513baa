//! Keys that are accepted and have no effect in this release. A key leaves its list once it is read.

pub(crate) const CONFIG: &[&str] = &[
    "cluster.failover_after_seconds",
    "harness.allow_refine",
    "harness.circuit_breaker.fail_threshold",
    "harness.circuit_breaker.half_open_probes",
    "harness.circuit_breaker.reset_timeout_seconds",
    "harness.degrade.llm_fallback_order",
    "harness.degrade.max_queue_seconds",
    "harness.degrade.tool_fallback_order",
    "harness.llm.fallback_model",
    "harness.name",
    "harness.retry.retry_on",
    "harness.supplemental_state_dir",
    "runtime.auto_attach",
];

/// In `[provider]` and each `[providers.NAME]`.
pub(crate) const PROVIDER: &[&str] = &["proxy"];

pub(crate) const SETTINGS: &[&str] = &[
    "fault_classification",
    "harness.refine_targets",
    "harness.require_evidence",
    "mcpServers",
    "runtime.log_level",
    "runtime.metrics_port",
    "runtime.recovery_log_path",
    "skills",
    "tools",
];
