//! Starting an agent's kernel, once its folders, skills and environment are ready.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use futures_util::future::OptionFuture;
use troupe_core::Profile;
use troupe_kernel::{
    KernelOptions, Keys, Secret, SnapshotOptions,
    keeper::{KeeperLink, KeptKernel},
};
use troupe_protocol::{
    Refusal, RefusalKind,
    agent::{AgentSpec, ProjectPython, Workspace},
    conversation::Restored,
    environment::Environment,
    jobs::{JobId, JobKind, NewJob},
    kernel::FolderCopy,
};

use crate::{
    agents::slot::Slot,
    services::{
        environments::{self, Environments},
        pythons::{HOME_MARK, Pythons},
        sandbox::Sandboxes,
        skills::Skills,
        worktrees::Worktrees,
    },
    storage::{contexts, home::Home, session::SessionDir, unreplicated::Unreplicated},
    support::{dotenv::DotenvFiles, files, secrets, settings::Settings, shutdown::Shutdown},
};

/// All that a kernel of the agent needs, once its folders are ready.
#[derive(Clone)]
pub(in crate::agents) struct Launch {
    pub(super) options: KernelOptions,
    is_replicated: bool,
    /// Those that the node may not know.
    secrets: Vec<Secret>,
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
    pub(crate) pythons: Pythons,
    pub(crate) keeper: KeeperLink,
    pub(crate) dotenv_files: DotenvFiles,
}

impl Launcher {
    /// No cell after `last_cell` has begun.
    pub(super) async fn start(
        &self,
        slot: &Slot,
        profile: &Profile,
        last_cell: u64,
    ) -> Result<(KeptKernel, Restored), Refusal> {
        let mut launch = self.prepare(slot, profile).await?;
        let mut program = None;
        if let Some(wanted) = &profile.spec.site.python {
            (launch.options.python, program) = find_python(profile, wanted).unzip();
            if program.is_none() {
                launch.remarks.push("The project's Python is missing here, so this kernel runs on Troupe's own, without the project's packages.".to_owned());
            }
        }
        let (kernel, mut restored) = self.fork(slot, &launch, program.as_deref(), Some(last_cell)).await?;
        restored.remarks.extend(launch.remarks);
        Ok((kernel, restored))
    }

    /// Starts the user's own command as a job, in the folder and the environment that a new kernel would get.
    pub(in crate::agents) async fn start_shell(
        &self,
        slot: &Slot,
        profile: &Profile,
        id: JobId,
        kind: JobKind,
        command: String,
    ) -> Result<(), Refusal> {
        let mut launch = self.prepare(slot, profile).await?;
        let program;
        (launch.options.python, program) =
            profile.spec.site.python.as_ref().and_then(|wanted| find_python(profile, wanted)).unzip();
        let job = NewJob { command, kind, cwd: None, environment: None, timeout: None, wake_on: None };
        self.keeper.start_job(id, self.for_keeper(slot, &launch, program.as_deref()).await?, job).await
    }

    pub(super) async fn variables(&self, spec: &AgentSpec) -> Result<Variables, Refusal> {
        let (mut environment, mut lost_secrets) = self.environments.environment(spec.root).await?;
        if spec.sandbox {
            let is_let_in = |name: &String| spec.permissions.variables.contains(name);
            environment.0.retain(|name, value| is_let_in(name) || !secrets::is_secret(name, value));
            lost_secrets.retain(is_let_in);
        }
        environment.0.insert(HOME_MARK.to_owned(), self.home.path().to_string_lossy().into_owned());
        Ok(Variables { secret_names: secrets::names(&environment), environment, lost_secrets })
    }

    /// Those of its project's `.env` files, which a user may write at any time.
    pub(super) async fn secrets_in_files(&self, profile: &Profile) -> Vec<Secret> {
        let cwd = Path::new(&profile.cwd);
        let mut secrets = self.dotenv_files.secrets_around(cwd).await;
        // A copy usually lacks these files, so its agent looks for them in the original.
        let inside =
            profile.workspace_top().and_then(|top| cwd.strip_prefix(top).ok()).unwrap_or(Path::new(""));
        for source in &profile.spec.site.copy_of {
            secrets.extend(self.dotenv_files.secrets_around(&Path::new(source).join(inside)).await);
        }
        secrets
    }

    /// The node remembers only the latest values of each name, so a family's own may have dropped out.
    async fn own_secrets(&self, profile: &Profile, environment: &Environment) -> Vec<Secret> {
        let (in_files, current) = (self.secrets_in_files(profile).await, self.settings.current());
        let names = secrets::names(environment);
        let own = names.iter().flat_map(|name| secrets::appearances(name, &environment.0[name]));
        own.chain(in_files).filter(|secret| !current.secrets().contains(secret)).collect()
    }

    /// All that would be blanked in the output of a kernel with this environment.
    pub(in crate::agents) async fn all_secrets(&self, profile: &Profile, environment: &Environment) -> Keys {
        let (own, node) =
            (self.own_secrets(profile, environment).await, super::keeper::rules(&self.settings.current()));
        let all = [node.keys, node.secrets, own].concat();
        Keys::of_secrets(move || all.clone())
    }

    /// Readies the agent's folders too.
    pub(in crate::agents) async fn prepare(&self, slot: &Slot, profile: &Profile) -> Result<Launch, Refusal> {
        let spec = &profile.spec;
        let Variables { environment, secret_names, lost_secrets } = self.variables(spec).await?;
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
        let copy = profile.workspace_top().filter(|_| spec.works_in_a_copy()).map(|top| FolderCopy {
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
            keys: Keys::default(),
            secrets: Keys::default(),
            environment,
            sandbox: OptionFuture::from(
                confinement.clone().map(|bounds| self.sandboxes.for_kernel(profile, bounds)),
            )
            .await
            .transpose()?,
        };
        let secrets = self.own_secrets(profile, &options.environment).await;
        let mut launch = Launch { options, is_replicated: spec.replicated, secrets, remarks: Vec::new() };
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

    /// `program` is the one that `options.python` links to. See [`KeeperLink::fork`] for `last_cell`.
    pub(super) async fn fork(
        &self,
        slot: &Slot,
        launch: &Launch,
        program: Option<&Path>,
        last_cell: Option<u64>,
    ) -> Result<(KeptKernel, Restored), Refusal> {
        let fork = async || self.keeper.fork(self.for_keeper(slot, launch, program).await?, last_cell).await;
        let mut forked = fork().await;
        // The template has died, or the Python may have broken since it was found.
        if let Err(Refusal { kind: RefusalKind::Restarting | RefusalKind::Config, .. }) = forked {
            self.pythons.forget();
            forked = fork().await;
        }
        forked
    }

    async fn for_keeper(
        &self,
        slot: &Slot,
        launch: &Launch,
        program: Option<&Path>,
    ) -> Result<troupe_kernel::keeper::Launch, Refusal> {
        let (options, current, before) =
            (launch.options.clone(), self.settings.current(), slot.blocked_reason());
        let shared = environments::without_secrets(&options.environment, &current);
        let python = self.pythons.get(&shared, program, |progress| slot.set_blocked(Some(progress))).await?;
        slot.set_blocked(before);
        // A new kernel is given the fingerprints of the keys, so the keeper must have them first.
        self.keeper.set_rules(super::keeper::rules(&self.settings.current()));
        Ok(troupe_kernel::keeper::Launch {
            agent: slot.id,
            needs_lease: launch.is_replicated,
            python,
            options,
            secrets: launch.secrets.clone(),
        })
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
    pub(super) lost_secrets: Vec<String>,
}
