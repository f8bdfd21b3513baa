//! The keeper's jobs: starting them for a kernel or a user, and telling the node of them until it has recorded their end.

use std::time::{Duration, SystemTime};

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use troupe_protocol::{
    AgentId, Refusal, RefusalKind, Timestamp,
    jobs::{JOBS, Job, JobCall, JobCause, JobId, JobReport, NewJob},
    text,
};

use super::{
    protocol::{KernelId, Launch, Report},
    random,
    server::{Message, Server},
};
use crate::{
    Command, JobFiles, Template,
    job::{JobCommand, JobEvent, JobTask},
};

/// How much of a job's command, and of the line that matched, is reported.
const LINE_BYTES: usize = 1024;

/// A kernel, and the id of one of its calls.
pub(super) type Caller = (KernelId, u64);

pub(super) struct HeldJob {
    pub(super) agent: AgentId,
    pub(super) needs_lease: bool,
    /// The process that all of the job's descend from, while there is any.
    pub(super) runner: Option<u32>,
    stage: Stage,
    report: JobReport,
    commands: mpsc::UnboundedSender<JobCommand>,
    /// The calls that await its end.
    waiters: Vec<Caller>,
}

enum Stage {
    Starting(Starter),
    Reported,
    /// The node has recorded its end. It is held for the processes that it left behind.
    Forgotten,
}

#[derive(Clone, Copy)]
enum Starter {
    Kernel(Caller),
    Node { request: u64 },
}

/// An order that is answered once these jobs are gone.
pub(super) struct JobKill {
    request: u64,
    left: Vec<JobId>,
}

impl HeldJob {
    /// An end is left out while a cell awaits it, so that the node hears first whether the cell took the result.
    pub(super) fn report(&self) -> Option<(AgentId, JobReport)> {
        let end = self.report.end.filter(|_| self.waiters.is_empty());
        matches!(self.stage, Stage::Reported).then(|| (self.agent, JobReport { end, ..self.report.clone() }))
    }

    pub(super) fn tell(&self, command: JobCommand) {
        let _ = self.commands.send(command);
    }
}

impl Server {
    pub(super) fn job_call(&mut self, kernel: KernelId, call: u64, request: &Value) {
        let caller = (kernel, call);
        let Some((held, running)) = self.kernels.get(&kernel).and_then(|held| Some((held, held.running()?)))
        else {
            return;
        };
        let (agent, cell, launch) = (held.agent, held.kept.last_cell, &running.launch);
        let request = match JobCall::deserialize(request) {
            Ok(JobCall::Start(job)) if self.kernel_of.get(&agent) == Some(&kernel) => {
                let (template, launch) = (std::future::ready(Ok(running.template.clone())), launch.clone());
                return self.start_job(
                    Starter::Kernel(caller),
                    JobId::new(agent, random()),
                    cell,
                    template,
                    launch,
                    *job,
                );
            }
            Ok(request) => request,
            Err(error) => {
                return self.answer(
                    caller,
                    Err(RefusalKind::Usage.because(format!("cannot read this call: {error}"))),
                );
            }
        };
        let (JobCall::Poll { job: id } | JobCall::Wait { job: id } | JobCall::Signal { job: id, .. }) =
            request
        else {
            return self.answer(caller, Err(RefusalKind::Usage.because("a script cannot start a job")));
        };
        let Some(job) = self.jobs.get_mut(&id).filter(|job| job.agent == agent) else {
            let (files, kernel) = (JobFiles::new(&launch.options.session_dir, id), running.kernel.clone());
            self.tasks.spawn_blocking(move || {
                kernel.send(Command::Answer { id: call, result: Ok(json!(files.end())) })
            });
            return;
        };
        match request {
            JobCall::Wait { .. } if job.report.end.is_none() => return job.waiters.push(caller),
            JobCall::Signal { signal, grace, .. } => {
                let grace = grace.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
                job.tell(JobCommand::Signal { number: signal, grace });
            }
            _ => {}
        }
        let end = json!(job.report.end);
        self.answer(caller, Ok(end));
    }

    pub(super) fn start_users_job(&mut self, request: u64, id: JobId, launch: Launch, job: NewJob) {
        if self.jobs.contains_key(&id) {
            return self.report(Report::Done { request, result: Ok(()) });
        }
        let template = self.templates.get(&launch.python);
        self.start_job(Starter::Node { request }, id, u64::MAX, template, launch, job);
    }

    fn start_job(
        &mut self,
        starter: Starter,
        id: JobId,
        cell: u64,
        template: impl Future<Output = Result<Template, Refusal>> + Send + 'static,
        Launch { agent, needs_lease, options, .. }: Launch,
        job: NewJob,
    ) {
        let counts = |job: &&HeldJob| job.agent == agent && !matches!(job.stage, Stage::Forgotten);
        if self.jobs.values().filter(counts).count() >= JOBS {
            let message = format!(
                "{JOBS} jobs are running already, which is the limit. Await or kill some of them first."
            );
            return self.answer_starter(starter, Err(RefusalKind::Limit.because(message)));
        }
        let (secrets, mut command) = (options.keys.and(&options.secrets), job.command.clone());
        secrets.blank(&mut command);
        let started = Timestamp(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64);
        let described =
            Job { id, command: text::head(&command, LINE_BYTES).to_owned(), kind: job.kind, pid: 0, started };
        let report = JobReport { job: described, cell, matched: None, end: None, tail: String::new() };
        let ((commands, orders), inbox) = (mpsc::unbounded_channel(), self.inbox.clone());
        let stage = Stage::Starting(starter);
        self.jobs.insert(
            id,
            HeldJob { agent, needs_lease, runner: None, stage, report, commands, waiters: Vec::new() },
        );
        self.tasks.spawn(async move {
            let start = async {
                // Held while the job runs, since the job ends with its template.
                let template = template.await?;
                let (task, pid) =
                    JobTask::start(&template, &options, id, job).await.map_err(|mut reason| {
                        secrets.blank(&mut reason);
                        RefusalKind::Failed.because(format!("the job did not start: {reason}"))
                    })?;
                Ok((template, task, pid))
            };
            match start.await {
                Ok((_template, task, pid)) => {
                    let _ = inbox.send(Message::JobStarted(id, Ok((task.runner(), pid))));
                    task.run(orders, |event| drop(inbox.send(Message::Job(id, event)))).await;
                }
                Err(refusal) => drop(inbox.send(Message::JobStarted(id, Err(refusal)))),
            }
            let _ = inbox.send(Message::JobGone(id));
        });
    }

    pub(super) fn job_started(&mut self, id: JobId, started: Result<(u32, u32), Refusal>) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let Stage::Starting(starter) = std::mem::replace(&mut job.stage, Stage::Forgotten) else { return };
        let (runner, pid) = match started {
            Ok(pids) => pids,
            Err(refusal) => return self.answer_starter(starter, Err(refusal)),
        };
        (job.stage, job.runner, job.report.job.pid) = (Stage::Reported, Some(runner), pid);
        let (described, needs_lease) = (json!(job.report.job), job.needs_lease);
        self.memory.note_work(job.agent);
        self.report_job(id);
        self.answer_starter(starter, Ok(described));
        if needs_lease {
            self.enforce_lease();
        }
    }

    pub(super) fn job_event(&mut self, id: JobId, event: JobEvent) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        match event {
            JobEvent::Matched(line) => job.report.matched = Some(text::head(&line, LINE_BYTES).to_owned()),
            JobEvent::Ended { end, tail } => {
                (job.report.end, job.report.tail) = (Some(end), tail);
                job.waiters.clone().into_iter().for_each(|waiter| self.answer(waiter, Ok(json!(end))));
            }
        }
        self.report_job(id);
    }

    pub(super) fn job_gone(&mut self, id: JobId) {
        if let Some(job) = self.jobs.get_mut(&id) {
            job.runner = None;
            self.memory.note_change(job.agent);
            if matches!(job.stage, Stage::Forgotten) {
                self.jobs.remove(&id);
            }
        }
        self.job_kills.iter_mut().for_each(|kill| kill.left.retain(|&left| left != id));
        self.answer_finished_kills();
    }

    pub(super) fn forget_job(&mut self, id: JobId) {
        match self.jobs.get_mut(&id) {
            Some(job) if job.runner.is_some() => {
                (job.stage, job.report.tail) = (Stage::Forgotten, String::new())
            }
            _ => drop(self.jobs.remove(&id)),
        }
    }

    pub(super) fn tell_job(&self, id: JobId, command: JobCommand) {
        if let Some(job) = self.jobs.get(&id) {
            job.tell(command);
        }
    }

    pub(super) fn kill_jobs(&mut self, request: u64, agent: AgentId, cause: JobCause) {
        let mut left = Vec::new();
        for (&id, job) in self.jobs.iter_mut().filter(|(_, job)| job.agent == agent) {
            job.tell(JobCommand::Kill(cause));
            left.extend((job.runner.is_some() || matches!(job.stage, Stage::Starting(_))).then_some(id));
        }
        self.job_kills.push(JobKill { request, left });
        self.answer_finished_kills();
    }

    /// A job that the interrupted cell both started and awaits is that cell's command, and ends with it.
    pub(super) fn interrupt_awaited_jobs(&self, kernel: KernelId, cell: u64) {
        for job in self.jobs.values() {
            if job.report.cell == cell && job.waiters.iter().any(|&(waiter, _)| waiter == kernel) {
                job.tell(JobCommand::Terminate(JobCause::Interrupted));
            }
        }
    }

    pub(super) fn stop_awaiting(&mut self, has_left: impl Fn(Caller) -> bool) {
        let mut released = Vec::new();
        for (&id, job) in &mut self.jobs {
            if job.waiters.extract_if(.., |waiter| has_left(*waiter)).count() > 0 && job.report.end.is_some()
            {
                released.push(id);
            }
        }
        released.into_iter().for_each(|id| self.report_job(id));
    }

    fn answer_finished_kills(&mut self) {
        let finished: Vec<_> = self.job_kills.extract_if(.., |kill| kill.left.is_empty()).collect();
        finished
            .into_iter()
            .for_each(|kill| self.report(Report::Done { request: kill.request, result: Ok(()) }));
    }

    fn report_job(&self, id: JobId) {
        if let Some((agent, report)) = self.jobs.get(&id).and_then(HeldJob::report) {
            self.report(Report::Job(agent, report));
        }
    }

    fn answer_starter(&mut self, starter: Starter, result: Result<Value, Refusal>) {
        match starter {
            Starter::Kernel(caller) => self.answer(caller, result),
            Starter::Node { request } => self.report(Report::Done { request, result: result.map(drop) }),
        }
    }

    fn answer(&mut self, (kernel, id): Caller, result: Result<Value, Refusal>) {
        if let Some(held) = self.kernels.get_mut(&kernel) {
            held.send(Command::Answer { id, result });
        }
    }
}
