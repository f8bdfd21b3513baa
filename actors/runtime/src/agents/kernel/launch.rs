//! Starting an agent's kernel, once its folders, skills and environment are ready.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use troupe_core::Profile;
use troupe_kernel::{Kernel, KernelError, KernelOptions, Keys, SnapshotOptions};
use troupe_protocol::{
    AgentId, Refusal, RefusalKind,
    agent::{ProjectPython, Workspace},
    conversation::Restored,
    environment::Environment,
    kernel::FolderCopy,
};

use crate::{
    agents::slot::Slot,
    services::{
        environments::{self, Environments},
        sandbox::Sandboxes,
        skills::Skills,
        templates::{HOME_MARK, Templates},
        worktrees::Worktrees,
    },
    storage::{contexts, home::Home, session::SessionDir, unreplicated::Unreplicated},
    support::{
        files,
        secrets::{self},
        settings::Settings,
        shutdown::Shutdown,
    },
};

/// All that a kernel of the agent needs, once its folders are ready.
pub(in crate::agents) struct Launch {
    pub(super) options: KernelOptions,
    /// Remarks for the model.
    pub(super) remarks: Vec<String>,
}

pub(crate) struct Launcher {
    pub(crate) home: Home,
    pub(crate) settings: Settings,
    pub(crate) shutdown: Shutdown,
    pub(crate) environments: Arc<Environments>,
    pub(crate) sandboxes: Arc<Sandboxes>,
    pub(crate) worktrees: Arc<Worktrees>,
    pub(crate) skills: Arc<Skills>,
    pub(crate) templates: Templates,
}

impl Launcher {
    pub(super) async fn start(&self, slot: &Slot, profile: &Profile) -> Result<(Kernel, Restored), Refusal> {
        let Launch { mut options, mut remarks } = self.prepare(slot, profile).await?;
        let mut program = None;
        if let Some(wanted) = &profile.spec.site.python {
            (options.python, program) = find_python(profile, wanted).unzip();
            if program.is_none() {
                remarks.push("The project's Python is missing here, so this kernel runs on Troupe's own, without the project's packages.".to_owned());
            }
        }
        let (kernel, mut restored) = self.fork(slot, &options, program.as_deref()).await?;
        restored.remarks.extend(remarks);
        Ok((kernel, restored))
    }

    pub(super) async fn variables(&self, root: AgentId) -> Result<Variables, Refusal> {
        let (mut environment, lost_secrets) = self.environments.environment(root).await?;
        environment.0.insert(HOME_MARK.to_owned(), self.home.path().to_string_lossy().into_owned());
        Ok(Variables { secret_names: secrets::names(&environment), environment, lost_secrets })
    }

    /// Readies the agent's folders too.
    pub(in crate::agents) async fn prepare(&self, slot: &Slot, profile: &Profile) -> Result<Launch, Refusal> {
        let spec = &profile.spec;
        let Variables { environment, secret_names, lost_secrets } = self.variables(spec.root).await?;
        let current = self.settings.current();
        let config = &current.config;

        let session_dir = PathBuf::from(&profile.session_dir);
        let own_folder = if spec.workspace == Workspace::Empty { &profile.cwd } else { &profile.session_dir };
        let own_folder = PathBuf::from(own_folder);
        files::blocking(move || files::create_private_dir(&own_folder)).await.map_err(|error| {
            RefusalKind::Failed.because(format!(
            "cannot create the session folder {}: {error}. Check the disk, and `session_dir` in config.toml.",
            profile.session_dir
        ))
        })?;
        Unreplicated::of(&self.settings).restore_shared_folder(spec).await;
        let confinement = self.sandboxes.of(profile).await?;
        if let Workspace::Worktree(worktree) = &spec.workspace {
            self.worktrees.ensure_checkout(worktree, &SessionDir::of(profile)).await?;
        }

        let skills = self.skills.for_kernel(profile, &environment, |reason| slot.set_blocked(reason)).await;
        let (keys, secrets) = (self.settings.changes(), self.settings.changes());
        // The node remembers only the latest values of each name, so a family's own may have dropped out.
        let own = secret_names.iter().flat_map(|name| secrets::appearances(name, &environment.0[name]));
        let own: Vec<_> = own.filter(|secret| !current.secrets().contains(secret)).collect();
        let is_copy = matches!(spec.workspace, Workspace::Worktree(_)) || !spec.site.copy_of.is_empty();
        let copy = profile.workspace_top().filter(|_| is_copy).map(|top| FolderCopy {
            top: top.to_owned(),
            sources: spec.site.copy_of.clone(),
            exempt: vec![self.home.path().to_owned(), session_dir.clone()],
        });
        let options = KernelOptions {
            cwd: PathBuf::from(&profile.cwd),
            start_in: profile.start_in().map(str::to_owned),
            copy,
            packages: Some(self.home.packages_dir(spec)),
            python: None,
            session_dir,
            context: spec.context.map(|context| (contexts::path(&self.home, spec.id), context.format)),
            snapshots: config.saves_variables().then_some(SnapshotOptions {
                interval: config.session.auto_save_interval,
                reports_saves: spec.replicated,
            }),
            save_history: config.repl.save_history,
            skills,
            secret_names,
            keys: Keys::new(move || keys.borrow().keys().to_vec()),
            secrets: Keys::of_secrets(move || [secrets.borrow().secrets(), &own].concat()),
            environment,
            sandbox: confinement.clone().map(|confinement| confinement.sandbox),
        };
        let mut launch = Launch { options, remarks: Vec::new() };
        if !lost_secrets.is_empty() {
            launch.remarks.push(format!(
            "A restart lost these secrets, so they are unset: {}. If you need one, say so: it comes back once the user runs any troupe command with it exported.",
            lost_secrets.join(", ")
        ));
        }
        if matches!(spec.workspace, Workspace::Worktree(_)) {
            let failure = self.run_setup_once(slot, profile, &launch, confinement).await?;
            launch.remarks.extend(failure);
        }
        Ok(launch)
    }

    /// `program` is the one that `options.python` links to.
    pub(super) async fn fork(
        &self,
        slot: &Slot,
        options: &KernelOptions,
        program: Option<&Path>,
    ) -> Result<(Kernel, Restored), Refusal> {
        let shared = environments::without_secrets(&options.environment, &self.settings.current());
        let fork = async || {
            let before = slot.blocked_reason();
            let template =
                self.templates.get(&shared, program, |progress| slot.set_blocked(Some(progress))).await?;
            slot.set_blocked(before);
            Ok::<_, Refusal>(template.fork(options.clone()).await)
        };
        let mut forked = fork().await?;
        if matches!(forked, Err(KernelError::TemplateGone)) {
            forked = fork().await?;
        }
        forked.map_err(|error| RefusalKind::Failed.because(error.to_string()))
    }
}

/// The interpreter in the agent's own copy or else the one that was named, and the program that it links to.
fn find_python(profile: &Profile, wanted: &ProjectPython) -> Option<(PathBuf, PathBuf)> {
    [profile.redirect(&wanted.path), wanted.path.clone()].into_iter().map(PathBuf::from).find_map(|path| {
        // The template runs that program outside the sandbox.
        let is_allowed = |program: &PathBuf| !profile.spec.sandbox || *program == Path::new(&wanted.target);
        path.canonicalize().ok().filter(is_allowed).map(|program| (path, program))
    })
}

pub(crate) struct Variables {
    pub(super) environment: Environment,
    pub(super) secret_names: Vec<String>,
    lost_secrets: Vec<String>,
}
