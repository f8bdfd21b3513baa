//! `doctor`: prints what the runtime finds in this home. It starts no node.

use console::style;
use troupe_runtime::doctor::{self, Finding, Health};

use crate::{
    arguments::Format,
    connection::LocalHome,
    failure::{Exit, Result},
    terminal::{table, text},
};

pub(super) async fn run(local: &LocalHome, fix: bool, format: Format) -> Result {
    let findings = doctor::examine(&local.home, &local.environment, fix).await;
    let rows: Vec<_> = findings.iter().flat_map(rows).collect();
    format.print_list(&findings, &table::align(&rows), "nothing was checked")?;
    match findings.iter().filter(|finding| matches!(finding.health, Health::Bad)).count() {
        0 => Ok(()),
        bad => Err(Exit::Failed.because(format!("{} failed", text::count(bad, "check")))),
    }
}

/// A detail of several lines stays in its column.
fn rows(finding: &Finding) -> Vec<[String; 3]> {
    let health = match finding.health {
        Health::Good => style("good").green(),
        Health::Warning => style("warning").yellow(),
        Health::Bad => style("bad").red(),
        Health::Fixed => style("fixed").cyan(),
    };
    let mut head = Some((health.to_string(), text::one_line(&finding.check)));
    let row = |line: &str| {
        let (health, check) = head.take().unwrap_or_default();
        [health, check, line.to_owned()]
    };
    text::escape(finding.detail.trim_end()).split('\n').map(row).collect()
}
