//! Skills. A family's are fixed when its root starts, and each node that it reaches keeps a copy.

mod bundle;
mod discovery;
mod kernels;
mod manifest;
mod store;

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use troupe_core::command::{self, Command};
use troupe_net::Responder;
use troupe_protocol::{
    Refusal, RefusalKind,
    agent::{AgentSpec, Status},
    environment::Environment,
    peer::{PeerReply, PeerRequest},
    skills::Skill,
};

pub(crate) use self::kernels::rule_name;
use self::{discovery::Places, store::Store};
use super::environments::Environments;
use crate::{
    cluster::{Cluster, PeerError, Route, transfer},
    storage::home::Home,
    support::{files::blocking, secrets, settings::Settings},
};

/// The kernel's `skills.read` serves the same files.
const BUILT_IN: [(&str, &str); 4] = [
    ("skill-creator", include_str!("../../../../../python/troupe_kernel/skills/skill-creator.md")),
    ("edit", include_str!("../../../../../python/troupe_kernel/skills/edit.md")),
    ("attach-image", include_str!("../../../../../python/troupe_kernel/skills/attach-image.md")),
    ("websearch", include_str!("../../../../../python/troupe_kernel/skills/websearch.md")),
];
const SEARCH_VARIABLES: [&str; 3] = ["SERPER_API_KEY", "BRAVE_API_KEY", "SEARXNG_URL"];

pub(crate) struct Skills {
    pub(crate) home: Home,
    pub(crate) settings: Settings,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) environments: Arc<Environments>,
}

impl Skills {
    /// Gives a new root the skills of this node and of `cwd`. Those that it has from `--skill` stay, and
    /// `given` adds to them. Returns warnings for the user.
    pub(crate) async fn discover(
        &self,
        spec: &mut AgentSpec,
        cwd: PathBuf,
        given: Vec<PathBuf>,
        environment: &Environment,
    ) -> Vec<String> {
        let places = Places {
            given,
            cwd,
            configured: self.settings.current().config.skills.clone(),
            home: self.home.clone(),
            user_home: environment.get("HOME").map(PathBuf::from),
            sandbox: spec.sandbox,
            only_given: spec.prompt.no_skills,
        };
        let kept = spec.prompt.skills.drain(..).filter(|skill| skill.given).collect();
        let (skills, mut warnings) = blocking(move || discovery::discover(&places, kept)).await;
        // The kernel's `websearch` reads the same variables. A sandbox may hide them.
        let is_set = |name: &&str| {
            let is_hidden = |value| {
                spec.sandbox
                    && secrets::is_secret(name, value)
                    && !spec.permissions.variables.iter().any(|it| it == name)
            };
            environment.get(name).is_some_and(|value| !value.is_empty() && !is_hidden(value))
        };
        let is_replaced = skills.iter().any(|skill| skill.name == "websearch");
        spec.prompt.websearch = SEARCH_VARIABLES.iter().any(is_set) && !is_replaced && !spec.prompt.no_skills;
        spec.prompt.skills = skills;
        warnings.extend(self.ensure(spec, None).await.err().map(|error| error.to_string()));
        warnings
    }

    /// Ensures that the family's skills are on this node, and stay while the family exists. Missing skills are fetched
    /// by `route`, or else from any node that is up. Cheap when nothing is missing.
    pub(crate) async fn ensure(&self, spec: &AgentSpec, route: Option<&Route>) -> Result<(), PeerError> {
        let missing = self.claim(spec).await?;
        if missing.is_empty() {
            return Ok(());
        }
        let peers = self.cluster.members.all().into_iter().filter(|member| member.id != self.cluster.id);
        let others: Vec<Route> = peers.filter_map(|member| self.cluster.route(member.id)).collect();
        let mut faults = HashMap::new();
        for skill in &missing {
            for route in route.into_iter().chain(&others) {
                let Err(fault) = self.fetch(route, skill).await else { break };
                faults.entry(&skill.name).or_insert(fault);
            }
        }
        let Some(lost) = self.claim(spec).await?.pop() else { return Ok(()) };
        let explain =
            |fault: Refusal| fault.kind.because(format!("skill {} cannot be fetched: {fault}", lost.name));
        Err(match faults.remove(&lost.name) {
            Some(PeerError::Unavailable(fault)) => PeerError::Unavailable(explain(fault)),
            Some(PeerError::Failed(fault)) => explain(fault).into(),
            None => explain(RefusalKind::NotFound.because("no node that is up has it")).into(),
        })
    }

    /// As [`Self::ensure`]. Only a lost link delays a birth or a move, since the kernel's start tries again.
    pub(crate) async fn fetch_ahead(&self, route: &Route, spec: &AgentSpec) -> Result<(), PeerError> {
        match self.ensure(spec, Some(route)).await {
            Err(PeerError::Failed(refusal)) => tracing::warn!("{refusal}"),
            ensured => ensured?,
        }
        Ok(())
    }

    /// Returns the skills that are not on this node.
    async fn claim(&self, spec: &AgentSpec) -> Result<Vec<Skill>, Refusal> {
        if spec.prompt.skills.is_empty() {
            return Ok(Vec::new());
        }
        let (store, skills, root, sandbox) =
            (Store::of(&self.home), spec.prompt.skills.clone(), spec.root, spec.sandbox);
        blocking(move || {
            let mut missing = Vec::new();
            for skill in skills {
                if !store.claim(&skill, root, sandbox).map_err(unstorable)? {
                    missing.push(skill);
                }
            }
            Ok(missing)
        })
        .await
    }

    async fn fetch(&self, route: &Route, skill: &Skill) -> Result<(), PeerError> {
        let (store, digest) = (Store::of(&self.home), skill.digest.clone());
        let download = store.scratch();
        let request = PeerRequest::Skill { digest: digest.clone() };
        transfer::download(route, &request, &download.0, bundle::ARCHIVE_BYTES).await?;
        blocking(move || {
            let archive = std::fs::read(&download.0).map_err(unstorable)?;
            drop(download);
            if bundle::digest(&archive) != digest {
                return Err(
                    RefusalKind::Failed.because("the other node's copy is damaged. Start a new root.")
                );
            }
            store.put(&archive).map(drop).map_err(unstorable)
        })
        .await
        .map_err(PeerError::Failed)
    }

    /// A peer's side of [`Self::ensure`].
    pub(crate) async fn serve(&self, digest: &str, responder: &mut Responder) -> Result<PeerReply, Refusal> {
        transfer::upload(&Store::of(&self.home).archive(digest), responder).await
    }

    /// None unless the prompt is a `/skill:NAME`.
    pub(crate) async fn expand(&self, spec: &AgentSpec, prompt: &str) -> Result<Option<String>, Refusal> {
        match prompt.starts_with("/skill:").then(|| command::parse(prompt)).transpose()? {
            Some(Command::Skill { name, text }) => {
                self.invocation(spec, &name, text.as_deref()).await.map(Some)
            }
            _ => Ok(None),
        }
    }

    /// What `/skill:NAME TEXT` says to the agent.
    pub(crate) async fn invocation(
        &self,
        spec: &AgentSpec,
        name: &str,
        text: Option<&str>,
    ) -> Result<String, Refusal> {
        let (skills, wanted) = (&spec.prompt.skills, normal_name(name));
        let (heading, bytes) = match skills.iter().find(|skill| normal_name(&skill.name) == wanted) {
            Some(skill) => {
                let (ensured, folder) = (self.ensure(spec, None).await, Store::of(&self.home).folder(skill));
                let read = tokio::fs::read(folder.join(bundle::MANIFEST)).await;
                let bytes =
                    read.map_err(|error| ensured.err().map_or_else(|| unstorable(error), Refusal::from))?;
                let name = &skill.name;
                (
                    format!("Use the skill `{name}`. Its relative paths start at `skills.path({name:?})`."),
                    bytes,
                )
            }
            None => {
                let Some((name, manifest)) = BUILT_IN.into_iter().find(|(name, _)| *name == wanted) else {
                    let own = skills.iter().map(|skill| skill.name.as_str());
                    let built_in = BUILT_IN
                        .map(|(name, _)| name)
                        .into_iter()
                        .filter(|name| *name != "websearch" || spec.prompt.websearch);
                    let names: Vec<_> = own.chain(built_in).collect();
                    return Err(RefusalKind::Usage.because(format!(
                    "there is no skill {name:?}. This agent has: {}. One that was added since it started needs a new root, or `/new`.",
                    names.join(", ")
                )));
                };
                (format!("Use the skill `{name}`."), manifest.into())
            }
        };
        let damaged =
            |fault| RefusalKind::Failed.because(format!("the copy of skill {name} is damaged: {fault}"));
        let body = manifest::parse(&bytes).map_err(damaged)?.body;
        Ok(format!("{heading}\n\n<skill>\n{body}\n</skill>\n\n{}", text.unwrap_or_default())
            .trim_end()
            .to_owned())
    }

    /// Removes what no family has used for a while. It blocks on the disk.
    pub(crate) fn sweep(&self) {
        let rows = self.cluster.directory.parts(troupe_protocol::Timestamp::default()).flatten();
        let living = rows.filter(|row| row.status != Status::Deleted);
        Store::of(&self.home).sweep(&living.map(|row| row.root).collect());
    }
}

/// `word_count` and `Word-Count` are one skill.
fn normal_name(name: &str) -> String {
    name.to_lowercase().replace('_', "-")
}

fn unstorable(error: std::io::Error) -> Refusal {
    RefusalKind::Failed
        .because(format!("cannot keep skills in the home: {error}. Check that the disk has room."))
}
