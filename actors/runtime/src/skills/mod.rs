//! Skills. A family's are fixed when its root starts, and each node that it reaches keeps a copy.

mod bundle;
mod discovery;
mod kernels;
mod manifest;
mod store;

use std::{collections::HashMap, path::PathBuf};

use troupe_core::command::{self, Command};
use troupe_net::Responder;
use troupe_protocol::{
    Refusal, RefusalKind,
    agent::{AgentSpec, Status},
    environment::Environment,
    peer::{PeerReply, PeerRequest},
    skills::Skill,
};

pub(crate) use self::kernels::{for_kernel, install, rule_name};
use self::{discovery::Places, store::Store};
use crate::{cluster::Route, files::blocking, node::Shared, transfer};

/// The kernel's `skills.read` serves the same files.
const BUILT_IN: [(&str, &str); 3] = [
    ("skill-creator", include_str!("../../../../python/troupe_kernel/skills/skill-creator.md")),
    ("edit", include_str!("../../../../python/troupe_kernel/skills/edit.md")),
    ("attach-image", include_str!("../../../../python/troupe_kernel/skills/attach-image.md")),
];

/// Gives a new root the skills of this node and of `cwd`. Those that it has from `--skill` stay, and
/// `given` adds to them. Returns warnings for the user.
pub(crate) async fn discover(
    node: &Shared,
    spec: &mut AgentSpec,
    cwd: PathBuf,
    given: Vec<PathBuf>,
    environment: &Environment,
) -> Vec<String> {
    let places = Places {
        given,
        cwd,
        configured: node.settings.current().config.skills.clone(),
        home: node.home.clone(),
        user_home: environment.get("HOME").map(PathBuf::from),
        sandbox: spec.sandbox,
    };
    let kept = spec.prompt.skills.drain(..).filter(|skill| skill.given).collect();
    let (skills, mut warnings) = blocking(move || discovery::discover(&places, kept)).await;
    spec.prompt.skills = skills;
    warnings.extend(ensure(node, spec, None).await.err().map(|refusal| refusal.message));
    warnings
}

/// Sees to it that the family's skills are on this node, and stay while the family exists. What is missing
/// is fetched by `route`, or failing that from any node that is up. It is cheap when nothing is missing.
pub(crate) async fn ensure(node: &Shared, spec: &AgentSpec, route: Option<&Route>) -> Result<(), Refusal> {
    let missing = claim(node, spec).await?;
    if missing.is_empty() {
        return Ok(());
    }
    let peers = node.cluster.members.all().into_iter().filter(|member| member.id != node.id);
    let others: Vec<Route> = peers.filter_map(|member| node.cluster.route(member.id)).collect();
    let mut faults = HashMap::new();
    for skill in &missing {
        for route in route.into_iter().chain(&others) {
            let Err(fault) = fetch(node, route, skill).await else { break };
            faults.entry(&skill.name).or_insert(fault);
        }
    }
    let Some(lost) = claim(node, spec).await?.pop() else { return Ok(()) };
    let fault = faults.remove(&lost.name);
    let fault = fault.unwrap_or_else(|| RefusalKind::NotFound.because("no node that is up has it"));
    Err(fault.kind.because(format!("skill {} cannot be fetched: {fault}", lost.name)))
}

/// As [`ensure`]. Only a lost link holds up a birth or a move, since the kernel's start tries again.
pub(crate) async fn fetch_ahead(node: &Shared, route: &Route, spec: &AgentSpec) -> Result<(), Refusal> {
    match ensure(node, spec, Some(route)).await {
        Err(refusal) if refusal.kind == RefusalKind::Unreachable => return Err(refusal),
        Err(refusal) => tracing::warn!("{refusal}"),
        Ok(()) => {}
    }
    Ok(())
}

/// Returns those that are not here.
async fn claim(node: &Shared, spec: &AgentSpec) -> Result<Vec<Skill>, Refusal> {
    if spec.prompt.skills.is_empty() {
        return Ok(Vec::new());
    }
    let (store, skills, root, sandbox) =
        (Store::of(&node.home), spec.prompt.skills.clone(), spec.root, spec.sandbox);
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

async fn fetch(node: &Shared, route: &Route, skill: &Skill) -> Result<(), Refusal> {
    let (store, digest) = (Store::of(&node.home), skill.digest.clone());
    let download = store.scratch();
    let request = PeerRequest::Skill { digest: digest.clone() };
    transfer::download(route, &request, &download.0, bundle::ARCHIVE_BYTES).await?;
    blocking(move || {
        let archive = std::fs::read(&download.0).map_err(unstorable)?;
        drop(download);
        if bundle::digest(&archive) != digest {
            return Err(RefusalKind::Failed.because("the other node's copy is damaged. Start a new root."));
        }
        store.put(&archive).map(drop).map_err(unstorable)
    })
    .await
}

/// A peer's side of [`ensure`].
pub(crate) async fn serve(
    node: &Shared,
    digest: &str,
    responder: &mut Responder,
) -> Result<PeerReply, Refusal> {
    transfer::upload(&Store::of(&node.home).archive(digest), responder).await
}

/// A new root's prompt may be a `/skill:NAME` too.
pub(crate) async fn expand(node: &Shared, spec: &AgentSpec, prompt: String) -> Result<String, Refusal> {
    match prompt.starts_with("/skill:").then(|| command::parse(&prompt)).transpose()? {
        Some(Command::Skill { name, text }) => invocation(node, spec, &name, text.as_deref()).await,
        _ => Ok(prompt),
    }
}

/// What `/skill:NAME TEXT` says to the agent.
pub(crate) async fn invocation(
    node: &Shared,
    spec: &AgentSpec,
    name: &str,
    text: Option<&str>,
) -> Result<String, Refusal> {
    let (skills, wanted) = (&spec.prompt.skills, normal_name(name));
    let (heading, bytes) = match skills.iter().find(|skill| normal_name(&skill.name) == wanted) {
        Some(skill) => {
            let (ensured, folder) = (ensure(node, spec, None).await, Store::of(&node.home).folder(skill));
            let read = tokio::fs::read(folder.join(bundle::MANIFEST)).await;
            let bytes = read.map_err(|error| ensured.err().unwrap_or_else(|| unstorable(error)))?;
            let name = &skill.name;
            (format!("Use the skill `{name}`. Its relative paths start at `skills.path({name:?})`."), bytes)
        }
        None => {
            let Some((name, manifest)) = BUILT_IN.into_iter().find(|(name, _)| *name == wanted) else {
                let own = skills.iter().map(|skill| skill.name.as_str());
                let names: Vec<_> = own.chain(BUILT_IN.map(|(name, _)| name)).collect();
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
pub(crate) fn sweep(node: &Shared) {
    let rows = node.directory.all();
    let living = rows.iter().filter(|row| row.status != Status::Deleted);
    Store::of(&node.home).sweep(&living.map(|row| row.root).collect());
}

/// `word_count` and `Word-Count` are one skill.
fn normal_name(name: &str) -> String {
    name.to_lowercase().replace('_', "-")
}

fn unstorable(error: std::io::Error) -> Refusal {
    RefusalKind::Failed
        .because(format!("cannot keep skills in the home: {error}. Check that the disk has room."))
}
