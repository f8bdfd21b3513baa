//! When each agent's variables and workspace are due to go to the standby, and how far behind they are.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use tokio::{task::AbortHandle, time::Instant};
use troupe_core::Profile;
use troupe_protocol::{AgentId, Timestamp};

use super::upload::Upload;
use crate::{cluster::PeerError, support::clock};

const AGENTS_AT_ONCE: usize = 4;
const BETWEEN_SENDS: Duration = Duration::from_millis(250);
/// Scanning a workspace runs git several times, so a burst of cells shares one scan.
const BETWEEN_WORKSPACES: Duration = Duration::from_millis(750);
/// After a failed copy, wait this many times as long as the attempt took, up to a maximum.
const REST_PER_FAILURE: u32 = 9;
const LONGEST_REST: Duration = Duration::from_secs(10);
const SCANS_KEPT_FOR: Duration = Duration::from_secs(600);

/// Locked for each upload, so that an agent has one at a time.
pub(super) type UploadState = Arc<tokio::sync::Mutex<Upload>>;

#[derive(Default)]
pub(super) struct FileSyncs(HashMap<AgentId, FileSync>);

struct FileSync {
    profile: Arc<Profile>,
    state: UploadState,
    behind_since: Option<Timestamp>,
    is_session_due: bool,
    is_workspace_due: bool,
    /// No upload starts before `rests_until`, and no workspace upload before `workspace_rests_until`.
    rests_until: Instant,
    workspace_rests_until: Instant,
    sending: Option<AbortHandle>,
}

/// One upload of one agent's files.
#[derive(Clone)]
pub(super) struct Sending {
    pub(super) profile: Arc<Profile>,
    pub(super) state: UploadState,
    pub(super) with_workspace: bool,
    began: (Timestamp, Instant),
}

impl FileSyncs {
    pub(super) fn add(&mut self, profile: &Arc<Profile>) -> &UploadState {
        let fresh = || FileSync {
            profile: profile.clone(),
            state: Arc::default(),
            behind_since: None,
            is_session_due: false,
            is_workspace_due: false,
            rests_until: Instant::now(),
            workspace_rests_until: Instant::now() + BETWEEN_WORKSPACES,
            sending: None,
        };
        let sync = self.0.entry(profile.spec.id).or_insert_with(fresh);
        sync.profile = profile.clone();
        &sync.state
    }

    pub(super) fn retain(&mut self, keeps: impl Fn(AgentId) -> bool) {
        self.0.retain(|&agent, _| keeps(agent));
    }

    pub(super) fn behind_since(&self, agent: AgentId) -> Option<Timestamp> {
        self.0.get(&agent)?.behind_since
    }

    pub(super) fn is_sending(&self) -> bool {
        self.0.values().any(|sync| sync.sending.is_some())
    }

    pub(super) fn note_cell(&mut self, agent: AgentId) {
        self.0.entry(agent).and_modify(|sync| {
            sync.is_workspace_due = true;
            sync.behind_since.get_or_insert_with(clock::now);
        });
    }

    pub(super) fn note_save(&mut self, agent: AgentId) {
        self.0.entry(agent).and_modify(|sync| sync.is_session_due = true);
    }

    /// The standby may hold files from an earlier time as standby.
    pub(super) fn note_stale(&mut self, agent: AgentId) {
        self.0.entry(agent).and_modify(|sync| (sync.is_workspace_due, sync.state) = (true, Arc::default()));
    }

    /// Marks these agents' workspaces as due, and drops the cached scans of long-idle agents.
    pub(super) fn survey(&mut self, at_work: &HashSet<AgentId>, now: Instant) {
        for (agent, sync) in &mut self.0 {
            sync.is_workspace_due |= at_work.contains(agent);
            if sync.rests_until + SCANS_KEPT_FOR < now && !sync.is_workspace_due {
                sync.state = Arc::default();
            }
        }
    }

    /// The aborted uploads become due again, for the next standby.
    pub(super) fn abort_sending(&mut self) {
        for sync in self.0.values_mut() {
            sync.is_workspace_due |= sync.sending.take().inspect(AbortHandle::abort).is_some();
        }
    }

    /// Starts the uploads that are due, most overdue first. Returns when the next one is due, unless it is waiting for
    /// a running upload to end.
    pub(super) fn start_due(
        &mut self,
        now: Instant,
        mut start: impl FnMut(Sending) -> AbortHandle,
    ) -> Option<Instant> {
        let room =
            AGENTS_AT_ONCE.saturating_sub(self.0.values().filter(|sync| sync.sending.is_some()).count());
        let mut due: Vec<_> = self.0.values_mut().filter_map(|sync| Some((sync.due_at()?, sync))).collect();
        due.sort_by_key(|(at, _)| *at);
        for (at, sync) in due.into_iter().take(room) {
            if now < at {
                return Some(at);
            }
            let with_workspace =
                sync.workspace_rests_until <= now && std::mem::take(&mut sync.is_workspace_due);
            let (profile, state) = (sync.profile.clone(), sync.state.clone());
            sync.is_session_due = false;
            sync.sending =
                Some(start(Sending { profile, state, with_workspace, began: (clock::now(), now) }));
        }
        None
    }

    pub(super) fn note_end(&mut self, sending: &Sending, result: &Result<(), PeerError>, now: Instant) {
        let Some(sync) = self.0.get_mut(&sending.profile.spec.id) else { return };
        let (began, took) = (sending.began.0, now - sending.began.1);
        sync.sending = None;
        sync.rests_until = now
            + match result {
                Err(PeerError::Failed(_)) => {
                    (took * REST_PER_FAILURE).clamp(BETWEEN_WORKSPACES, LONGEST_REST)
                }
                Err(PeerError::Unavailable(_)) | Ok(()) => BETWEEN_SENDS,
            };
        if result.is_err() {
            (sync.is_session_due, sync.is_workspace_due) =
                (true, sync.is_workspace_due || sending.with_workspace);
            sync.behind_since.get_or_insert(began);
            return;
        }
        if sending.with_workspace {
            (sync.workspace_rests_until, sync.behind_since) = (now + BETWEEN_WORKSPACES, Some(began));
        }
        sync.behind_since.take_if(|_| !sync.is_workspace_due);
    }
}

impl FileSync {
    fn due_at(&self) -> Option<Instant> {
        match self {
            Self { sending: Some(_), .. } => None,
            Self { is_session_due: true, .. } => Some(self.rests_until),
            Self { is_workspace_due: true, .. } => Some(self.rests_until.max(self.workspace_rests_until)),
            _ => None,
        }
    }
}
