//! Keys that are read and checked, and have no effect in this release. A key leaves its list once it has one.

pub(crate) const CONFIG: &[&str] = &["cluster.failover_after_seconds"];

pub(crate) const SETTINGS: &[&str] = &[];
