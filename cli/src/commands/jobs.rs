//! `jobs`: the commands that agents run in the background.

use std::time::Duration;

use console::style;
use troupe_protocol::{
    client::{Reply, Request},
    jobs::{JobId, JobInfo, JobKind},
};

use crate::{
    arguments::{Format, JobAction, Jobs},
    connection::{Connection, Flow, LocalHome, unpack},
    failure::{Exit, Failure, Result},
    terminal::{
        self, table,
        text::{self, one_line},
    },
};

const COMMAND_COLUMNS: usize = 80;

pub(super) async fn run(local: &LocalHome, Jobs { agent, all, format, action }: Jobs) -> Result {
    match action {
        None => list(local, agent, all, format).await,
        Some(JobAction::Log { id, follow }) => log(local, id, follow).await,
        Some(JobAction::Kill { id, format }) => {
            let jobs = unpack!(local.call(Request::KillJob { id }).await?, Jobs { jobs });
            let (job, end) =
                jobs.first().and_then(|job| Some((job, job.end?))).ok_or_else(Failure::unexpected_reply)?;
            format.print(job, &format!("job {id} {}", end.describe()))
        }
    }
}

async fn list(local: &LocalHome, agent: Option<String>, all: bool, format: Format) -> Result {
    let jobs = unpack!(local.call(Request::Jobs { agent, all }).await?, Jobs { jobs });
    let lines = table::with_headings(["ID", "AGENT", "STATUS", "TIME", "COMMAND"], jobs.iter().map(row));
    format.print_list(
        &jobs,
        &lines,
        if all { "no jobs" } else { "no running jobs; --all includes ended ones" },
    )
}

/// It is not asked for again after a restart, which would print its start twice.
async fn log(local: &LocalHome, id: JobId, follow: bool) -> Result {
    let print = |reply| match reply {
        Reply::Output { text } => terminal::print(&text),
        _ => Ok(Flow::More),
    };
    let last = Connection::open(local).await?.attempt(&Request::JobLog { id, follow }, print).await?;
    last.map(drop)
        .ok_or_else(|| Exit::Failed.because("the node restarted; run this again for the rest of the log"))
}

fn row(JobInfo { job, agent_name, end, .. }: &JobInfo) -> [String; 5] {
    let status = match end {
        None if job.kind == JobKind::Service => style("service".to_owned()).cyan(),
        None => style("running".to_owned()).cyan(),
        Some(end) if end.exit_code == 0 => style("exit 0".to_owned()).green(),
        Some(end) => style(format!("exit {}", end.exit_code)).red(),
    };
    let time = end.map_or_else(
        || text::time_since(job.started),
        |end| text::duration(Duration::from_millis(end.millis)),
    );
    let command = console::truncate_str(&one_line(&job.command), COMMAND_COLUMNS, "…").into_owned();
    [job.id.to_string(), one_line(agent_name), status.to_string(), time, command]
}
