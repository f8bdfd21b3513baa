//! Keys that are read and checked, and have no effect in this release. A key leaves its list once it has one.

pub(crate) const CONFIG: &[&str] =
    &["cluster.failover_after_seconds", "harness.allow_refine", "harness.supplemental_state_dir"];

pub(crate) const SETTINGS: &[&str] =
    &["harness.refine_targets", "harness.require_evidence", "mcpServers", "skills"];
