//! Looking for news that the system prompt lacks: another date, and edited instruction files.

use std::sync::Arc;

use troupe_core::{Briefing, Profile};
use troupe_protocol::agent::Workspace;

use super::worker::Worker;
use crate::{clock, instructions, node::Shared, sandbox};

impl Worker {
    /// Gives None if the model is up to date.
    pub(super) fn briefing(&self, profile: &Arc<Profile>) -> impl Future<Output = Option<Briefing>> + use<> {
        let known = self.agent.is_due_a_briefing().then(|| {
            let at_birth = || clock::date(self.agent.created()).to_string();
            (
                self.agent.known_date().map_or_else(at_birth, str::to_owned),
                self.agent.known_instructions().to_owned(),
            )
        });
        let (node, profile) = (self.node.clone(), profile.clone());
        async move {
            let (date, instructions) = known?;
            let news = Briefing {
                date: Some(clock::date(clock::now()).to_string()).filter(|today| *today != date),
                instructions: edited_instructions(&node, &profile, &instructions).await,
            };
            (news != Briefing::default()).then_some(news)
        }
    }
}

async fn edited_instructions(node: &Shared, profile: &Profile, known: &str) -> Option<String> {
    let folder = profile.resolve(profile.start_in());
    if profile.spec.workspace == Workspace::Empty || !folder.is_dir() {
        return None;
    }
    let fence = sandbox::of(node, profile).await.ok()?;
    let fresh = profile.redirect(&instructions::gather(&node.home, folder, fence).await.ok()?.text);
    let known = profile.redirect(known);
    let present = match profile.workspace_top() {
        Some(top) => instructions::renewed_under(top, &known, &fresh),
        None => fresh,
    };
    (present != known).then_some(present)
}
