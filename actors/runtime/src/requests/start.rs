//! Starting a root.

use std::{
    mem,
    path::{Path, PathBuf},
    sync::Arc,
};

use troupe_config::ConfigError;
use troupe_core::{initial_history::Past, names};
use troupe_protocol::{
    AgentId, CommandId, Refusal, RefusalKind,
    agent::{AgentSpec, ProjectPython, PromptParts, Site, Workspace},
    budget::Budget,
    client::{NewRoot, Reply},
    goals::Mission,
    limits::PROMPT_BYTES,
    mail::{Control, Mode},
};
use troupe_providers::Proxies;

use super::{Replies, Session, control, send};
use crate::{
    clock, contexts, failover, families, files, folder_facts, gateway, import, instructions,
    node::Shared,
    placement::{self, Seat},
    sandbox,
    settings::{self, misconfigured},
    skills,
    vault::Server,
    worktrees,
};

pub(super) async fn start(
    node: &Arc<Shared>,
    session: &Session,
    command: CommandId,
    root: NewRoot,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    let earlier =
        node.user_outbox().read(move |user_outbox| user_outbox.command(command).map(<[_]>::to_vec)).await?;
    let messages = match earlier {
        Some(messages) => messages,
        None if root.session_file.is_some() => return load(node, session, command, root, replies).await,
        None => {
            let prompt = root.prompt.clone();
            let (spec, _seat) = plan(node, session, AgentId(clock::random_id()), root, replies).await?;
            let prompt = skills::expand(node, &spec, prompt).await?;
            node.user_outbox()
                .act(move |user_outbox| {
                    user_outbox.once(command, |user_outbox| Ok(vec![user_outbox.start_root(spec, prompt)?]))
                })
                .await?
        }
    };
    let id = messages
        .first()
        .ok_or_else(|| RefusalKind::Usage.because("that command id was used for another request"))?
        .to;
    node.telemetry.faults().await.into_iter().for_each(|fault| replies.remark(fault));
    // Admitted is enough: if the disk fills just now, the root is born when there is room.
    node.until_reached(&[id], |row| row.version > 0).await;
    // A replicated one is shown only once its standby has it.
    let row = node
        .directory
        .until(|| node.directory.get(id).filter(|row| !row.replicated || row.version > 0))
        .await;
    Ok(Reply::Agent { agent: Box::new(node.describe(&row)) })
}

/// A root that goes on with a session file's conversation. The prompt reaches it as a message.
async fn load(
    node: &Arc<Shared>,
    session: &Session,
    command: CommandId,
    mut root: NewRoot,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    let (id, prompt) = (import::id_for(command), root.prompt.clone());
    if root.node.is_some() {
        return Err(RefusalKind::Usage.because(
            "a session file is loaded on this node. Leave out --node, and use `troupe move` afterwards.",
        ));
    }
    if !prompt.is_empty() {
        troupe_core::check_message(&prompt)?;
    }
    let mission = *mem::take(&mut root.mission);
    mission.check()?;
    let row = match import::earlier(node, id).await? {
        Some(row) => row,
        None => {
            let file = root.session_file.take().unwrap_or_default();
            let path = PathBuf::from(&file);
            let loaded = files::blocking(move || import::read_session_file(&path)).await?;
            if let Some(warning) = loaded.warning {
                replies.send(Reply::Remark { text: format!("{file}: {warning}; the rest is loaded") }).await;
            }
            let (spec, _seat) = plan(node, session, id, root, replies).await?;
            let profile = import::profile(node, spec).await?;
            import::found(node, profile, Past::File(loaded.records)).await?
        }
    };
    if mission != Mission::default() {
        // A command id covers one posting, and the prompt takes the client's.
        control(node, CommandId(command.0 ^ 1), &id.to_string(), Control::Pursue { mission }).await?;
    }
    if !prompt.is_empty() {
        send::send(node, command, &id.to_string(), prompt, Mode::Auto, false).await?;
    }
    Ok(Reply::Agent { agent: Box::new(node.describe(&node.directory.get(id).unwrap_or(row))) })
}

/// Checks all that could keep the root from working, and stores what it will need. The seat is to be held
/// until the root is admitted, so that roots which start together spread.
async fn plan<'a>(
    node: &'a Arc<Shared>,
    session: &Session,
    id: AgentId,
    mut root: NewRoot,
    replies: &Replies,
) -> Result<(AgentSpec, Seat<'a>), Refusal> {
    session.config.clone()?;
    if !root.prompt.is_empty() {
        troupe_core::check_task(&root.prompt)?;
    }
    troupe_core::check_budget(root.budget)?;
    root.mission.check()?;
    if [&root.system_prompt, &root.append_system_prompt]
        .into_iter()
        .flatten()
        .any(|text| text.len() > PROMPT_BYTES)
    {
        return Err(RefusalKind::Limit
            .because(format!("the system prompt is past the limit of {} MiB", PROMPT_BYTES >> 20)));
    }
    let name = choose_name(node, id, root.name, replies)?;
    let model = choose_model(node, session, root.model.as_deref()).await?;
    if root.max_cost.is_some() {
        let providers = node.settings.current().providers(&Server::of(&session.environment))?;
        gateway::check_price(node, providers, &Proxies::from_environment(&session.environment), &model)
            .await?;
    }

    let python = root.python.map(find_python).transpose()?;
    let mut fence = None;
    if root.sandbox {
        let cwd = sandbox::resolved(Path::new(&root.cwd));
        root.cwd = cwd.to_string_lossy().into_owned();
        let found =
            fence.insert(sandbox::of_new_root(node, id, cwd, &session.environment, python.as_ref()).await?);
        found.sandbox.caveat().into_iter().for_each(|caveat| replies.remark(caveat));
    }
    let cwd = PathBuf::from(&root.cwd);
    check_folder(&cwd)?;
    let instructions = instructions::gather(&node.home, cwd.clone(), fence.clone()).await?;
    instructions.warnings.into_iter().for_each(|warning| replies.remark(warning));

    let current = node.settings.current();
    let seat = placement::choose(node, root.node.as_ref())?;
    let home = seat.node;
    if root.replicated {
        failover::admit(node, home, &model).await?;
        worktrees::capture(node, Path::new(&root.cwd), fence.clone()).await.map_err(|refusal| {
            refusal.kind.because(format!(
                "--replicas 2 keeps a copy of the working folder on another node: {refusal}"
            ))
        })?;
    }
    let workspace = if home == node.id {
        let shared = families::without_secrets(&session.environment, &current);
        let program = python.as_ref().map(|python| Path::new(&python.target));
        node.templates.prepare(&shared, program, |progress| replies.remark(progress)).await?;
        Workspace::Folder(root.cwd.clone())
    } else {
        Workspace::Worktree(worktrees::capture(node, &cwd, fence.clone()).await?)
    };
    let folder_facts = folder_facts::for_root(node, &cwd, &workspace, fence).await;
    let site = Site {
        project: worktrees::repository_around(&cwd).unwrap_or(&cwd).to_str().map(str::to_owned),
        python,
        spawned_in: None,
        copy_of: match &workspace {
            Workspace::Worktree(worktree) => worktree.source.clone().into_iter().collect(),
            Workspace::Folder(_) | Workspace::Empty => Vec::new(),
        },
    };

    let context = match root.context_file {
        Some(file) => {
            let (context, warning) = contexts::stage_text(&node.home, id, file.into()).await?;
            warning.into_iter().for_each(|warning| replies.remark(warning));
            Some(context)
        }
        None => None,
    };
    node.families.remember(id, &session.environment, &current).await?;
    let given = root.skills.into_iter().map(PathBuf::from).collect();
    let mut spec = AgentSpec {
        id,
        name,
        node: home,
        began_in: (home != node.id).then_some(root.cwd),
        origin: (home != node.id).then_some(node.id),
        parent: None,
        root: id,
        depth: 0,
        model,
        thinking: root.thinking,
        workspace,
        site,
        prompt: PromptParts {
            base: root.system_prompt,
            appended: root.append_system_prompt,
            instructions: instructions.text,
            skills: Vec::new(),
            folder_facts,
        },
        context,
        timeout_millis: None,
        budget: Budget { limit: root.budget, leased: false },
        cost_budget: Budget { limit: root.max_cost.map(|cost| cost.billionths()), leased: false },
        replicated: root.replicated,
        mission: *root.mission,
        sandbox: root.sandbox,
    };
    for warning in skills::discover(node, &mut spec, cwd, given, &session.environment).await {
        replies.send(Reply::Remark { text: warning }).await;
    }
    Ok((spec, seat))
}

fn choose_name(
    node: &Shared,
    id: AgentId,
    wanted: Option<String>,
    replies: &Replies,
) -> Result<String, Refusal> {
    let is_taken = |name: &str| !node.directory.children_named(None, name).is_empty();
    let name = wanted.unwrap_or_else(|| names::default_name(id, is_taken));
    names::check(&name)?;
    if is_taken(&name) {
        replies.remark(format!("another root is named {name:?} too, so address this one by its id, {id}"));
    }
    Ok(name)
}

/// The client's own environment decides the default provider; keys that others brought come second.
async fn choose_model(node: &Shared, session: &Session, name: Option<&str>) -> Result<String, Refusal> {
    let providers = node.settings.current().providers(&Server::of(&session.environment))?;
    let model = match settings::load(&node.home, &session.environment)?.model(name) {
        Ok(choice) => choice.to_string(),
        Err(ConfigError::NoModel { provider, .. }) => {
            let (proxies, name) = (Proxies::from_environment(&session.environment), format!("{provider}/"));
            gateway::model_or_sole(&node.gateway.servers, &providers, &proxies, Some(&name))
                .await?
                .to_string()
        }
        Err(error) => providers.spell_out(name, None).map_err(|_| misconfigured(error))?,
    };
    providers.usable(&model)?;
    Ok(model)
}

fn find_python(path: String) -> Result<ProjectPython, Refusal> {
    let target = Path::new(&path)
        .canonicalize()
        .ok()
        .filter(|target| Path::new(&path).is_absolute() && target.is_file());
    match target.and_then(|target| target.into_os_string().into_string().ok()) {
        Some(target) => Ok(ProjectPython { path, target }),
        None => Err(RefusalKind::Usage.because(format!(
            "--python is {path}, which is not a program that exists. Name one, such as .venv/bin/python."
        ))),
    }
}

fn check_folder(cwd: &Path) -> Result<(), Refusal> {
    if !cwd.is_absolute() || !cwd.is_dir() {
        let message = format!(
            "the working folder {} is not a folder that exists. Give --cwd one that does.",
            cwd.display()
        );
        return Err(RefusalKind::Usage.because(message));
    }
    Ok(())
}
