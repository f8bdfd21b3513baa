//! Running the user's hooks: around an agent's cells, and for the events of a root's family.

use std::path::PathBuf;

use serde_json::{Value, json};
use troupe_core::{CellHooks, FamilyEvent, HookVerdict, Input, Profile};
use troupe_kernel::Keys;
use troupe_protocol::{agent::Workspace, environment::Environment, oversight::HookEvent};

use super::{Worker, WorkerDeps};
use crate::{
    services::{
        environments,
        hooks::{self, Ran},
    },
    storage::session::SessionDir,
};

/// With this exit code, a `before_cell` hook's stderr is the cell's result.
const REFUSES: i32 = 2;

impl Worker {
    pub(super) fn update_hooks(&mut self) {
        let due = self.cell_hooks.due(self.agent.cell_hooks_ticket()).and_then(|_| self.agent.cell_hooks());
        if let Some((due, profile)) = due.zip(self.agent.profile().cloned()) {
            let (deps, slot, ticket) = (self.deps.clone(), self.slot.clone(), due.ticket);
            let task = self.context.spawn(async move {
                let verdict = check_cell(&deps, &profile, due).await;
                // Hooks that the node's end cut short run again at its next start.
                if deps.shutdown.require_running().is_ok() {
                    slot.input(Input::CellHooksRan { ticket, verdict });
                }
            });
            self.cell_hooks.set(ticket, task);
        }

        let next = self.agent.family_event();
        if let Some(((ticket, event), profile)) = self
            .event_hooks
            .due(next.map(|(ticket, _)| *ticket))
            .and(next.cloned())
            .zip(self.agent.profile().cloned())
        {
            let (deps, slot) = (self.deps.clone(), self.slot.clone());
            let task = self.context.spawn(async move {
                announce(&deps, &profile, event).await;
                slot.input(Input::HooksRan { ticket });
            });
            self.event_hooks.set(ticket, task);
        }
    }
}

/// An event's hooks, and what each is given.
struct Call {
    hooks: Vec<troupe_config::Hook>,
    input: Value,
    environment: Environment,
    secrets: Keys,
}

impl Call {
    async fn new(
        deps: &WorkerDeps,
        profile: &Profile,
        FamilyEvent { event, id, agent, text }: FamilyEvent,
    ) -> Self {
        let (current, directory, root) =
            (deps.settings.current(), &deps.cluster.directory, profile.spec.root);
        let row = directory.get(agent).or_else(|| directory.get(root));
        let environment = deps.launcher.environments.environment(root).await;
        let mut environment = environment.map_or_else(
            |_| environments::without_secrets(current.vault.own(), &current),
            |(found, _)| found,
        );
        // So that `troupe` in a hook reaches this node.
        environment
            .0
            .insert("TROUPE_HOME".to_owned(), deps.launcher.home.path().to_string_lossy().into_owned());
        Self {
            secrets: deps.launcher.all_secrets(profile, &environment).await,
            hooks: current.config.hooks.get(&event).cloned().unwrap_or_default(),
            input: json!({ "id": id, "event": event, "agent": row.map(|row| deps.cluster.describe(&row)), "text": text }),
            environment,
        }
    }
}

async fn announce(deps: &WorkerDeps, profile: &Profile, event: FamilyEvent) {
    let name: &str = event.event.into();
    let Call { hooks, input, environment, secrets } = Call::new(deps, profile, event).await;
    for (number, hook) in hooks.iter().enumerate() {
        if let Ran { failure: Some(failure), stderr, .. } =
            hooks::run(hook, &input, deps.launcher.home.path(), &environment, &secrets).await
        {
            tracing::warn!("hook {} of `{name}` {failure}: {}", number + 1, stderr.trim());
        }
    }
}

async fn check_cell(
    deps: &WorkerDeps,
    profile: &Profile,
    CellHooks { ticket, code, result }: CellHooks,
) -> HookVerdict {
    let (spec, event) =
        (&profile.spec, if result.is_some() { HookEvent::AfterCell } else { HookEvent::BeforeCell });
    let id = format!("{}-r{ticket}", spec.id.prefix());
    let Call { hooks, mut input, environment, secrets } =
        Call::new(deps, profile, FamilyEvent { event, id, agent: spec.id, text: code }).await;
    if let Some(result) = &result {
        input["result"] = json!(result);
    }
    if let Workspace::Worktree(worktree) = &spec.workspace {
        // If this fails, so does the cell, which says why.
        let _ = deps.worktrees.ensure_checkout(worktree, &SessionDir::of(profile)).await;
    }
    let cwd = PathBuf::from(profile.start_folder());
    let folder = if cwd.is_dir() { &cwd } else { deps.launcher.home.path() };
    let (mut printed, mut verdict) = (String::new(), HookVerdict::Run);
    for hook in &hooks {
        let Ran { code, failure, stdout, stderr } =
            hooks::run(hook, &input, folder, &environment, &secrets).await;
        if result.is_some() {
            printed += &(stdout + &stderr);
            printed.extend(failure.map(|failure| format!("[The user's after_cell hook {failure}.]\n")));
            continue;
        }
        let refuse = |cause: &str| {
            HookVerdict::Refuse(format!(
                "This cell was not run: the user's before_cell hook {cause}.\n{stderr}"
            ))
        };
        match (failure, decision(&stdout)) {
            _ if code == Some(REFUSES) && !stderr.trim().is_empty() => {
                return HookVerdict::Refuse(stderr);
            }
            _ if code == Some(REFUSES) => return refuse("refused it"),
            (Some(failure), _) => return refuse(&failure),
            (None, None | Some(Decision::Allow)) => {}
            (None, Some(Decision::Ask)) => verdict = HookVerdict::Ask,
            (None, Some(Decision::Other)) => {
                return refuse("printed a decision other than \"allow\" or \"ask\"");
            }
        }
    }
    if result.is_some() { HookVerdict::Printed(printed) } else { verdict }
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "snake_case")]
enum Decision {
    Allow,
    Ask,
    #[serde(other)]
    Other,
}

/// From all that a hook printed, or else from any one line of it.
fn decision(stdout: &str) -> Option<Decision> {
    let read = |text: &str| {
        Some(
            serde_json::from_str::<Value>(text.trim_start_matches('\u{feff}')).ok()?.get("decision")?.clone(),
        )
    };
    let named = read(stdout).or_else(|| stdout.lines().find_map(read))?;
    Some(serde_json::from_value(named).unwrap_or(Decision::Other))
}
