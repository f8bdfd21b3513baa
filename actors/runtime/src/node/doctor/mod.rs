//! Checks of a home and its machine, and the remedies that need no person.
//!
//! They need no node and start none, ask no model, and create nothing in a home that does not exist.

mod cluster;
mod disk;
mod integrity;
mod node;
mod os;
mod sandbox;
mod setup;
mod strays;
#[cfg(test)]
mod tests;

use serde::Serialize;
use troupe_protocol::environment::Environment;

use crate::{storage::home::Home, support::settings};

/// A list in a finding ends after this many lines.
const LISTED: usize = 20;

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub check: String,
    pub health: Health,
    pub detail: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Good,
    Warning,
    Bad,
    Fixed,
}

/// With `fix`, also repairs what it can. Repairing the journal stops a running node, whose work resumes at the next
/// start.
pub async fn examine(home: &Home, environment: &Environment, fix: bool) -> Vec<Finding> {
    let loaded = settings::load(home.path(), environment);
    let config = loaded.as_ref().ok();
    let (python, provider, presence) = tokio::join!(
        setup::python(environment),
        setup::provider(home.path(), config, environment),
        node::Presence::find(home, environment)
    );
    let mut findings = setup::configuration(&loaded);
    findings.extend([python, provider, node::lock(home, &presence), node::socket(home, &presence, fix)]);
    findings.extend(node::monitoring(&presence));
    findings.extend([sandbox::check(), disk::privacy(home, fix)]);
    findings.extend(disk::room(home, config));
    findings.push(strays::check(home, &presence, fix).await);
    findings.extend(integrity::check(home, environment, &presence, fix).await);
    findings.extend(cluster::check(home).await);
    findings
}

/// The name under which findings are shown.
#[derive(Clone, Copy)]
struct Check(&'static str);

impl Check {
    fn finds(self, health: Health, detail: impl Into<String>) -> Finding {
        Finding { check: self.0.to_owned(), health, detail: detail.into() }
    }
}

/// Lines to follow a heading.
fn list(lines: impl IntoIterator<Item = String>) -> String {
    let mut lines: Vec<String> = lines.into_iter().collect();
    if lines.len() > LISTED {
        let more = lines.drain(LISTED..).count();
        lines.push(format!("and {more} more"));
    }
    lines.iter().flat_map(|line| ["\n  ", line]).collect()
}
