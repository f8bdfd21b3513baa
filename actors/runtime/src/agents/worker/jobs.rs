//! Keeps an agent's record of its jobs in step with the keeper's.

use troupe_core::Input;
use troupe_kernel::JobFiles;
use troupe_protocol::jobs::JobReport;

use super::Worker;
use crate::support::files::blocking;

/// As much of a lost job's log as the keeper would have reported.
const TAIL_BYTES: usize = 4 * 1024;

impl Worker {
    /// For a worker that starts: the keeper's jobs, and what the session folder says of those that it has lost.
    pub(super) async fn recovered_jobs(&mut self) -> Option<Input> {
        let mut reports = self.deps.agents.keeper.jobs(self.slot.id);
        let is_lost =
            |job: &&troupe_protocol::jobs::Job| reports.iter().all(|report| report.job.id != job.id);
        let lost: Vec<_> = self.agent.running_jobs().filter(is_lost).cloned().collect();
        if let Some(profile) = self.agent.profile().cloned().filter(|_| !lost.is_empty()) {
            let read = move |job: troupe_protocol::jobs::Job| {
                let files = JobFiles::new(&profile.session_dir, job.id);
                JobReport {
                    job,
                    cell: 0,
                    matched: None,
                    end: Some(files.end()),
                    tail: files.tail(TAIL_BYTES),
                }
            };
            reports.extend(blocking(move || lost.into_iter().map(read).collect::<Vec<_>>()).await);
        }
        (!reports.is_empty()).then_some(Input::Jobs(reports))
    }

    /// Once a step is committed, the keeper may drop the jobs that it has recorded as ended.
    pub(super) fn forget_ended_jobs(&self, inputs: &[Input]) {
        let reports = inputs
            .iter()
            .filter_map(|input| if let Input::Jobs(reports) = input { Some(reports) } else { None });
        for ended in reports.flatten().filter(|report| report.end.is_some()) {
            self.deps.agents.keeper.forget_job(self.slot.id, ended.job.id);
        }
    }
}
