//! Listing jobs, reading their logs, killing them, and running the user's own commands. A job is in its agent's journal,
//! so the agent's node answers for it.

use std::{
    cmp::Reverse,
    io::{self, Read, Seek, SeekFrom},
    os::unix::fs::MetadataExt,
    time::Duration,
};

use troupe_core::Agent;
use troupe_kernel::JobFiles;
use troupe_protocol::{
    AgentId, CommandId, Refusal, RefusalKind,
    client::{Reply, Request},
    conversation::CellStatus,
    jobs::{JobCause, JobId, JobInfo, JobKind},
};

use super::{ClientApi, listing::Listed, routing::Replies};
use crate::{cluster::directory::Row, support::files::blocking};

/// The most items in one answer, so that it fits in a frame.
const LISTED: usize = 10_000;
const READ_BYTES: u64 = 256 * 1024;
/// How often the log of a running job is read again.
const FOLLOW_EVERY: Duration = Duration::from_millis(50);
/// The system refuses an argument of 128 KiB.
const COMMAND_BYTES: usize = 100_000;

impl Listed for JobInfo {
    const PLURAL: &str = "jobs";

    fn request(agent: Option<String>, all: bool) -> Request {
        Request::Jobs { agent, all }
    }

    fn is_in(row: &Row, all: bool) -> bool {
        !row.jobs.is_empty() || (all && row.has_had_jobs)
    }

    fn of(agent: &Agent, all: bool) -> Vec<Self> {
        agent.jobs().filter(|job| all || job.running).collect()
    }

    fn into_reply(mut jobs: Vec<Self>, replies: &Replies) -> Reply {
        if jobs.len() > LISTED {
            replies.remark(format!("only {LISTED} of {} jobs are listed, running ones first", jobs.len()));
            jobs.sort_by_key(|info| (!info.running, Reverse(info.job.started)));
            jobs.truncate(LISTED);
        }
        jobs.sort_by_key(|info| info.job.started);
        Reply::Jobs { jobs }
    }

    fn from_reply(reply: Reply) -> Option<Vec<Self>> {
        if let Reply::Jobs { jobs } = reply { Some(jobs) } else { None }
    }
}

/// The job's agent.
pub(super) fn locate(api: &ClientApi, id: JobId) -> Result<String, Refusal> {
    let fitting = api.directory.with_id_prefix(&id.agent_prefix()).into_iter();
    fitting.max_by_key(|row| row.has_had_jobs).map(|row| row.id.to_string()).ok_or_else(|| unknown(id))
}

pub(super) async fn log_here(
    api: &ClientApi,
    agent: AgentId,
    id: JobId,
    follow: bool,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    Ok(Reply::Jobs { jobs: vec![stream_log(api, agent, id, follow, replies).await?] })
}

pub(super) async fn kill_here(
    api: &ClientApi,
    agent: AgentId,
    id: JobId,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    if find(api, agent, id).await?.running {
        api.agents.keeper.terminate_job(id, JobCause::Killed);
    } else {
        replies.remark(format!("job {id} had already ended"));
    }
    Ok(Reply::Jobs { jobs: vec![until_ended(api, agent, id).await?] })
}

pub(super) async fn shell_here(
    api: &ClientApi,
    agent: AgentId,
    command: CommandId,
    line: String,
    shown: bool,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    if line.len() > COMMAND_BYTES || line.contains('\0') {
        let message =
            format!("a command can have {COMMAND_BYTES} bytes, and no NUL. Put it in a file and run that.");
        return Err(RefusalKind::Limit.because(message));
    }
    let id = JobId::new(agent, command.0);
    let mut guard = EndIfAbandoned(Some((api, id)));
    if api.agents.get(agent).read(move |agent| agent.job(id).is_none()).await? {
        let kind = if shown { JobKind::Shown } else { JobKind::User };
        api.agents.get(agent).start_shell(&api.launcher, id, kind, line).await?;
    }
    let end = stream_log(api, agent, id, true, replies).await?.end;
    guard.0 = None;
    Ok(Reply::Executed { status: end.map_or(CellStatus::Interrupted, |end| end.status()) })
}

struct EndIfAbandoned<'a>(Option<(&'a ClientApi, JobId)>);

impl Drop for EndIfAbandoned<'_> {
    fn drop(&mut self) {
        // A client that a restart cuts off has not given its command up.
        if let Some((api, id)) = self.0.filter(|(api, _)| api.shutdown.require_running().is_ok()) {
            api.agents.keeper.terminate_job(id, JobCause::Killed);
        }
    }
}

async fn find(api: &ClientApi, agent: AgentId, id: JobId) -> Result<JobInfo, Refusal> {
    api.agents.get(agent).read(move |agent| agent.job(id)).await?.ok_or_else(|| unknown(id))
}

async fn until_ended(api: &ClientApi, agent: AgentId, id: JobId) -> Result<JobInfo, Refusal> {
    let ended = move |agent: &Agent| match agent.job(id).filter(|_| !agent.is_deleted()) {
        Some(job) => (!job.running).then_some(Ok(job)),
        None => Some(Err(unknown(id))),
    };
    api.agents.get(agent).until(ended).await?
}

async fn stream_log(
    api: &ClientApi,
    agent: AgentId,
    id: JobId,
    follow: bool,
    replies: &Replies,
) -> Result<JobInfo, Refusal> {
    let mut job = find(api, agent, id).await?;
    let mut reader =
        LogReader { files: JobFiles::new(&api.agents.profile(agent).await?.session_dir, id), place: None };
    let mut ended = std::pin::pin!(until_ended(api, agent, id));
    loop {
        let text;
        (reader, text) = blocking(move || {
            let text = reader.next();
            (reader, text)
        })
        .await;
        let text =
            text.map_err(|error| RefusalKind::NotFound.because(format!("cannot read {}: {error}", job.log)))?;
        if !text.is_empty() {
            replies.send(Reply::Output { text }).await;
        } else if !(follow && job.running) {
            return Ok(job);
        } else if let Ok(ended) = tokio::time::timeout(FOLLOW_EVERY, &mut ended).await {
            job = ended?;
        }
    }
}

struct LogReader {
    files: JobFiles,
    /// The file that was last read, and how far.
    place: Option<(u64, u64)>,
}

impl LogReader {
    /// Empty at the end of the log.
    fn next(&mut self) -> io::Result<String> {
        let mut log = self.files.open_log()?;
        let found = log.metadata()?;
        let offset = match self.place {
            Some((file, offset)) if file == found.ino() && offset <= found.len() => offset,
            Some(_) => {
                self.place = Some((found.ino(), found.len()));
                return Ok("\n[... the log reached its limit, so some output is skipped ...]\n".to_owned());
            }
            None => 0,
        };
        let mut bytes = Vec::new();
        log.seek(SeekFrom::Start(offset))?;
        log.take(READ_BYTES).read_to_end(&mut bytes)?;
        // A character that the read has split is read again.
        if let Err(error) = str::from_utf8(&bytes)
            && error.error_len().is_none()
        {
            bytes.truncate(error.valid_up_to());
        }
        self.place = Some((found.ino(), offset + bytes.len() as u64));
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

fn unknown(id: JobId) -> Refusal {
    RefusalKind::NotFound
        .because(format!("there is no job {id}. `troupe jobs --all` lists those that are remembered."))
}
