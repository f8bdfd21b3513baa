//! The interpreter that kernels run on: the user's own, or an environment that all homes share.

mod command;
mod dependencies;
mod driver;
mod shared;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use tokio::process::Command;
use troupe_protocol::environment::Environment;

pub use self::dependencies::Dependencies;
use self::{command::PythonInfo, shared::SharedEnvironment};
use crate::PythonError;

const CHOICE_VARIABLE: &str = "TROUPE_KERNEL_PYTHON";

/// Replaces the working folder on `sys.path` with the driver's, and runs one of its modules.
const BOOTSTRAP: &str = "import sys; sys.path[0] = sys.argv[1]; \
                         __import__('troupe_kernel.' + sys.argv[2], fromlist=['main']).main(*sys.argv[3:])";

/// An interpreter with IPython and cloudpickle, and the unpacked driver.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct Python {
    executable: PathBuf,
    driver: PathBuf,
    /// The environment that it was found with, for finding it again if it breaks.
    origin: Arc<Environment>,
    /// For a project's Python: the packages folder of another Python, from which IPython is imported.
    pub(crate) borrowed_packages: Option<PathBuf>,
}

impl Python {
    /// Takes `TROUPE_KERNEL_PYTHON` if that is set. Otherwise finds or builds the shared environment,
    /// reporting each step to `progress`; when that is ready, no process is spawned.
    pub async fn ensure(
        environment: &Environment,
        progress: impl Fn(String) + Send + Sync,
    ) -> Result<Python, PythonError> {
        let cache = cache_folder(environment)?;
        let driver =
            driver::unpack(&cache).map_err(|source| PythonError::Cache { path: cache.clone(), source })?;
        let origin = Arc::new(environment.clone());
        if let Some(choice) = environment.get(CHOICE_VARIABLE) {
            let executable = check_choice(choice, environment).await?.0;
            return Ok(Python { executable, driver, origin, borrowed_packages: None });
        }
        let shared = SharedEnvironment::within(&cache);
        let python = Python { executable: shared.executable(), driver, origin, borrowed_packages: None };
        shared.ensure(&python, &progress).await?;
        Ok(python)
    }

    /// The shared environment, if it is the one to use and has been built. It blocks.
    pub fn ready(environment: &Environment) -> Option<Python> {
        let cache = cache_folder(environment).ok().filter(|_| environment.get(CHOICE_VARIABLE).is_none())?;
        let executable =
            Some(SharedEnvironment::within(&cache)).filter(SharedEnvironment::is_ready)?.executable();
        let (driver, origin) = (driver::unpack(&cache).ok()?, Arc::new(environment.clone()));
        Some(Python { executable, driver, origin, borrowed_packages: None })
    }

    /// Prepares the real program behind a project's interpreter. Nothing is installed into it: IPython comes
    /// from the default environment, or from one built for the same Python series.
    pub async fn of_project(
        executable: &Path,
        environment: &Environment,
        progress: impl Fn(String) + Send + Sync,
    ) -> Result<Python, PythonError> {
        let unusable = |problem: String| PythonError::Project { python: executable.to_owned(), problem };
        // `-S` loads none of its packages, so no `.pth` file of the project runs.
        let info = PythonInfo::check(executable, "-ES", environment).await.map_err(unusable)?;
        let mut ipython_source = Self::ensure(environment, &progress).await?;
        let ask = async |ipython_source: &Python| {
            let info = PythonInfo::probe(&ipython_source.executable, "-E", environment).await;
            info.map_err(|output| unusable(format!("cannot borrow IPython ({output})")))
        };
        let mut source_info = ask(&ipython_source).await?;
        if source_info.series() != info.series() {
            let (cache, base) = (cache_folder(environment)?, executable.to_owned());
            let shared = SharedEnvironment::for_series(&cache, &info.series(), base);
            ipython_source.executable = shared.executable();
            shared.ensure(&ipython_source, &progress).await?;
            source_info = ask(&ipython_source).await?;
        }
        Ok(Python {
            executable: executable.to_owned(),
            borrowed_packages: source_info.packages,
            ..ipython_source
        })
    }

    /// One line on the Python in use, or on how it will be built. Builds nothing.
    pub async fn check(environment: &Environment) -> Result<String, PythonError> {
        if let Some(choice) = environment.get(CHOICE_VARIABLE) {
            let (executable, info) = check_choice(choice, environment).await?;
            return Ok(format!("Python {} at {} ({CHOICE_VARIABLE})", info.version(), executable.display()));
        }
        SharedEnvironment::within(&cache_folder(environment)?).describe(environment).await
    }

    /// The folders that kernels with this environment load code from. They may not exist yet.
    pub fn folders(environment: &Environment) -> Vec<PathBuf> {
        let cache = cache_folder(environment).ok();
        let executable = match environment.get(CHOICE_VARIABLE) {
            Some(choice) => command::find(choice.trim(), environment),
            None => cache.as_ref().map(|cache| SharedEnvironment::within(cache).executable()),
        };
        executable.iter().flat_map(|executable| Self::folders_of(executable)).chain(cache).collect()
    }

    /// The folders that hold an interpreter and its packages.
    pub fn folders_of(executable: &Path) -> Vec<PathBuf> {
        // A virtual environment's program is a link to the Python that it was made from.
        let programs = [Some(executable.to_owned()), executable.canonicalize().ok()];
        programs.iter().flatten().filter_map(|program| Some(program.parent()?.parent()?.to_owned())).collect()
    }

    pub fn executable(&self) -> &Path {
        &self.executable
    }

    /// Checks the interpreter again, and rebuilds a broken environment, after a template failed to start.
    pub(crate) async fn repair(&self) -> Result<Python, PythonError> {
        let progress = |step| tracing::info!("{step}");
        let repaired = if self.borrowed_packages.is_some() {
            Self::of_project(&self.executable, &self.origin, progress).await?
        } else {
            if self.origin.get(CHOICE_VARIABLE).is_none() {
                SharedEnvironment::within(&cache_folder(&self.origin)?).invalidate();
            }
            Self::ensure(&self.origin, progress).await?
        };
        // The driver may be that of a node from a later release.
        Ok(Python { driver: self.driver.clone(), ..repaired })
    }

    /// Two with the same key can share a template.
    pub(crate) fn key(&self) -> [Option<PathBuf>; 3] {
        [Some(self.executable.clone()), Some(self.driver.clone()), self.borrowed_packages.clone()]
    }

    pub(crate) fn environment(&self) -> &Environment {
        &self.origin
    }

    /// Runs `main` of a module of the driver. `-E` keeps a project's `PYTHON*` variables from breaking it.
    pub(crate) fn driver_command(&self, module: &str, environment: &Environment) -> Command {
        let mut command = command::new(&self.executable, environment);
        // See `python/troupe_kernel/project/interpreter.py`.
        command.args(self.borrowed_packages.iter().map(|_| "-S"));
        command.args(["-E", "-u", "-X", "utf8", "-c", BOOTSTRAP]).arg(&self.driver).arg(module);
        command
    }
}

fn cache_folder(environment: &Environment) -> Result<PathBuf, PythonError> {
    let folder = |name| environment.get(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache =
        folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME").or_else(std::env::home_dir)?.join(".cache")));
    Ok(cache.ok_or(PythonError::NoCache)?.join("troupe"))
}

async fn check_choice(choice: &str, environment: &Environment) -> Result<(PathBuf, PythonInfo), PythonError> {
    let unusable = |problem: String, remedy: &str| PythonError::Unusable {
        python: choice.to_owned(),
        problem,
        remedy: remedy.to_owned(),
    };
    let another = "Point it at a Python 3.10 or newer";
    let executable = command::find(choice.trim(), environment)
        .ok_or_else(|| unusable("is not a program that exists".to_owned(), another))?;
    let info =
        PythonInfo::check(&executable, "-E", environment).await.map_err(|why| unusable(why, another))?;
    if !info.lacks.is_empty() {
        let remedy = format!("Run `{} -m pip install ipython cloudpickle`", executable.display());
        return Err(unusable(format!("lacks {}", info.lacks.join(" and ")), &remedy));
    }
    Ok((executable, info))
}
