//! What a compaction needs from outside the agent: the model's summary, and the names in the kernel.

use std::{
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::Deserialize;
use troupe_core::{Attempt, Input, Profile, Section};

use super::Worker;
use crate::{
    agents::side_requests::Outage,
    support::files::{self, blocking},
};

/// The kernel keeps this file current, so it can be read while the kernel is busy or asleep.
const NAMES_FILE: &str = "variables.json";
const NAMES_FORMAT: u32 = 1;
const NAMES_BYTES: u64 = 1024 * 1024;

#[derive(Deserialize)]
struct Names {
    format: u32,
    /// Each name with its type.
    variables: Vec<(String, String)>,
}

impl Worker {
    pub(super) fn summarize(&mut self, attempt: Attempt, profile: Arc<Profile>) {
        self.cancel_request();
        let request = self.agent.summary_request();
        let (deps, slot) = (self.deps.clone(), self.slot.clone());
        self.request = Some(self.context.spawn(async move {
            let spec = &profile.spec;
            let mut reply = None;
            if let Some(text) = request {
                let set_blocked = |blocked_reason| slot.set_blocked(blocked_reason);
                reply = Some(
                    deps.side_requests.ask(spec, spec.model.clone(), text, Outage::GiveUp, set_blocked).await,
                );
                slot.set_blocked(None);
            }
            let config = &deps.settings.current().config;
            let mut sections = Vec::new();
            if slot.kernel_live() || config.saves_variables() {
                let folder = PathBuf::from(&profile.session_dir);
                sections.extend(blocking(move || variables(&folder)).await);
            }
            slot.input(Input::Summarized { attempt, reply: reply.map(Box::new), sections });
        }));
    }
}

fn variables(session_dir: &Path) -> Option<Section> {
    let file = files::open_untrusted(&session_dir.join(NAMES_FILE)).ok()?;
    let mut json = Vec::new();
    file.take(NAMES_BYTES).read_to_end(&mut json).ok()?;
    let names = serde_json::from_slice::<Names>(&json).ok().filter(|names| names.format == NAMES_FORMAT)?;
    let lines = names.variables.iter().map(|(name, kind)| format!("{name}: {kind}")).collect();
    Some(Section { title: "Your variables", lines })
}
