//! What a new root will be: its name, model, node, folder and prompt.

use std::path::{Path, PathBuf};

use troupe_config::{ConfigError, project_top};
use troupe_core::names;
use troupe_protocol::{
    AgentId, Refusal, RefusalKind,
    agent::{AgentSpec, ProjectPython, PromptParts, Site, Workspace},
    budget::Budget,
    client::{NewRoot, Reply},
    limits::PROMPT_BYTES,
};
use troupe_providers::Proxies;

use super::{
    ClientApi,
    routing::{Replies, Session},
};
use crate::{
    relocation::{
        failover,
        placement::{self, Reservation},
    },
    services::{environments, gateway, instructions, sandbox, templates},
    storage::contexts,
    support::{
        files,
        settings::{self, misconfigured},
    },
};

/// Checks all that could keep the root from working, and stores what it will need. The reservation is to be held
/// until the root is admitted, so that roots which start together spread.
pub(super) async fn plan<'a>(
    api: &'a ClientApi,
    session: &Session,
    id: AgentId,
    mut root: NewRoot,
    replies: &Replies,
) -> Result<(AgentSpec, Reservation<'a>), Refusal> {
    session.config.clone()?;
    if !root.prompt.is_empty() {
        troupe_core::check_task(&root.prompt)?;
    }
    troupe_core::check_budget(root.budget)?;
    root.mission.check()?;
    sandbox::check_permissions(root.sandbox, &root.permissions)?;
    if [&root.system_prompt, &root.append_system_prompt]
        .into_iter()
        .flatten()
        .any(|text| text.len() > PROMPT_BYTES)
    {
        return Err(RefusalKind::Limit
            .because(format!("the system prompt is past the limit of {} MiB", PROMPT_BYTES >> 20)));
    }
    let name = choose_name(api, id, root.name, replies)?;
    let model = choose_model(api, session, root.model.as_deref()).await?;
    if root.max_cost.is_some() {
        let providers = api.settings.current().providers_for(&session.environment)?;
        api.gateway.check_price(providers, &Proxies::from_environment(&session.environment), &model).await?;
    }

    let python = root.python.map(find_python).transpose()?;
    let mut confinement = None;
    if root.sandbox {
        let cwd = files::resolved(Path::new(&root.cwd));
        root.cwd = cwd.to_string_lossy().into_owned();
        let found = confinement
            .insert(api.sandboxes.of_new_root(id, cwd, &session.environment, python.as_ref()).await?);
        found.sandbox.caveat().into_iter().for_each(|caveat| replies.remark(caveat));
    }
    let cwd = PathBuf::from(&root.cwd);
    check_folder(&cwd)?;
    let instructions = match root.no_context_files {
        true => Default::default(),
        false => instructions::gather(&api.home, cwd.clone(), confinement.clone()).await?,
    };
    let templates = files::blocking(move || templates::given(&root.prompt_templates)).await?;
    instructions.warnings.into_iter().for_each(|warning| replies.remark(warning));
    api.mcp.project_warnings(&cwd).await.into_iter().for_each(|warning| replies.remark(warning));

    let current = api.settings.current();
    let reservation = api.placer.choose(root.node.as_ref())?;
    let home = reservation.node;
    if root.replicated {
        failover::admit(&api.cluster, home, &model).await?;
        api.worktrees.capture(Path::new(&root.cwd), confinement.clone()).await.map_err(|refusal| {
            refusal.kind.because(format!(
                "--replicas 2 keeps a copy of the working folder on another node: {refusal}"
            ))
        })?;
    }
    if let Some(route) = api.cluster.route(home)
        && failover::serves(&route, &model).await == Some(false)
    {
        replies.remark(format!(
            "node {} has no key for {model}, so this node sends the requests, and the agent will stop whenever this one sleeps or is down. Run `troupe login` there to avoid that.",
            api.cluster.node_name(home)
        ));
    }
    if home == api.cluster.id {
        let shared = environments::without_secrets(&session.environment, &current);
        let program = python.as_ref().map(|python| Path::new(&python.target));
        api.pythons.get(&shared, program, |progress| replies.remark(progress)).await?;
    }
    let is_copy = root.worktree || home != api.cluster.id;
    let workspace = match is_copy {
        true => Workspace::Worktree(api.worktrees.capture(&cwd, confinement.clone()).await?),
        false => Workspace::Folder(root.cwd.clone()),
    };
    let folder_facts = api.folder_facts.for_root(&cwd, &workspace, confinement).await;
    let site = Site {
        project: project_top(&cwd).to_str().map(str::to_owned),
        python,
        spawned_in: None,
        copy_of: match &workspace {
            Workspace::Worktree(worktree) => worktree.source.clone().into_iter().collect(),
            Workspace::Folder(_) | Workspace::Empty => Vec::new(),
        },
    };

    let context = match root.context_file {
        Some(file) => {
            let (context, warning) = contexts::stage_text(&api.home, id, file.into()).await?;
            warning.into_iter().for_each(|warning| replies.remark(warning));
            Some(context)
        }
        None => None,
    };
    api.environments.remember(id, &session.environment).await?;
    let given = root.skills.into_iter().map(PathBuf::from).collect();
    let mut spec = AgentSpec {
        id,
        name,
        node: home,
        began_in: is_copy.then_some(root.cwd),
        origin: (home != api.cluster.id).then_some(api.cluster.id),
        labels: root.node.as_ref().map(placement::labels_of).unwrap_or_default(),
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
            templates,
            no_skills: root.no_skills,
            no_context_files: root.no_context_files,
            websearch: false,
        },
        context,
        timeout_millis: None,
        budget: Budget { limit: root.budget, leased: false },
        cost_budget: Budget { limit: root.max_cost.map(|cost| cost.billionths()), leased: false },
        replicated: root.replicated,
        mission: *root.mission,
        sandbox: root.sandbox,
        permissions: *root.permissions,
    };
    for warning in api.skills.discover(&mut spec, cwd, given, &session.environment).await {
        replies.send(Reply::Remark { text: warning }).await;
    }
    Ok((spec, reservation))
}

fn choose_name(
    api: &ClientApi,
    id: AgentId,
    wanted: Option<String>,
    replies: &Replies,
) -> Result<String, Refusal> {
    let is_taken = |name: &str| !api.directory.children_named(None, name).is_empty();
    let name = wanted.unwrap_or_else(|| names::default_name(id, is_taken));
    names::check(&name)?;
    if is_taken(&name) {
        replies.remark(format!("another root is named {name:?} too, so address this one by its id, {id}"));
    }
    Ok(name)
}

/// The client's own environment decides the default provider; keys that others brought come second.
async fn choose_model(api: &ClientApi, session: &Session, name: Option<&str>) -> Result<String, Refusal> {
    let providers = api.settings.current().providers_for(&session.environment)?;
    let model = match settings::load(api.home.path(), &session.environment)?.model(name) {
        Ok(choice) => choice.to_string(),
        Err(ConfigError::NoModel { provider, .. }) => {
            let (proxies, name) = (Proxies::from_environment(&session.environment), format!("{provider}/"));
            gateway::model_or_sole(&api.gateway.servers, &providers, &proxies, Some(&name)).await?.to_string()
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
