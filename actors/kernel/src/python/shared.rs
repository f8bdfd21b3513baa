//! The virtual environment in the cache, built once for all homes.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use tokio::process::Command;
use troupe_protocol::environment::Environment;

use super::{
    Python,
    command::{self, PythonInfo, STEP_LIMIT},
};
use crate::{
    PythonError,
    failure::{Failure, retry_transient},
    system,
};

/// A change here needs a new `NAME`.
const REQUIREMENTS: [&str; 2] = ["ipython>=8.12,<10", "cloudpickle>=3,<4"];
const NAME: &str = "python-1";

const INTERPRETERS: [&str; 8] =
    ["python3", "python3.15", "python3.14", "python3.13", "python3.12", "python3.11", "python3.10", "python"];
const LOCK_POLL: Duration = Duration::from_millis(100);

const NETWORK_REMEDY: &str = "Check the network and any proxy or package index settings";
const VENV_REMEDY: &str = "Install Python's venv module (python3-venv on Debian and Ubuntu) or uv";
const PYTHON_REMEDY: &str = "Check the Python installation and the free memory";

type Progress<'a> = &'a (dyn Fn(String) + Send + Sync);

pub(super) struct SharedEnvironment {
    folder: PathBuf,
    /// The old environment moves here during a rebuild. The new one must be built in place, since a virtual
    /// environment cannot be moved.
    backup: PathBuf,
    lock: PathBuf,
    /// Written last, so it marks a finished build. It lists the files that must exist.
    manifest: PathBuf,
    /// The Python to build it from. None takes any that is new enough.
    base: Option<PathBuf>,
}

impl SharedEnvironment {
    pub(super) fn within(cache: &Path) -> Self {
        Self::at(cache.join(NAME), None)
    }

    /// An environment that supplies IPython to projects on another Python series than the default.
    pub(super) fn for_series(cache: &Path, series: &str, base: PathBuf) -> Self {
        Self::at(cache.join(format!("{NAME}-py{}", series.replace('.', ""))), Some(base))
    }

    fn at(folder: PathBuf, base: Option<PathBuf>) -> Self {
        Self {
            base,
            backup: folder.with_extension("former"),
            lock: folder.with_extension("lock"),
            manifest: folder.join("troupe-manifest"),
            folder,
        }
    }

    pub(super) fn executable(&self) -> PathBuf {
        self.folder.join("bin/python")
    }

    /// Makes the next `ensure` test the environment again.
    pub(super) fn invalidate(&self) {
        let _ = fs::remove_file(&self.manifest);
    }

    pub(super) async fn ensure(&self, python: &Python, progress: Progress<'_>) -> Result<(), PythonError> {
        if self.is_ready() {
            return Ok(());
        }
        let lock = self.lock(progress).await.map_err(|source| self.unwritable(source))?;
        if self.is_ready() {
            return Ok(());
        }
        match try_imports(python).await {
            Err(Failure::Permanent(_)) => {}
            imported => return self.write_manifest(imported),
        }
        progress(format!("Building the Python environment in {} (first use only)", self.folder.display()));
        Build { target: self, python, lock, progress }.run().await?;
        progress("The Python environment is ready".to_owned());
        Ok(())
    }

    pub(super) async fn describe(&self, environment: &Environment) -> Result<String, PythonError> {
        let folder = self.folder.display();
        if self.is_ready()
            && let Ok(info) = PythonInfo::probe(&self.executable(), "-E", environment).await
        {
            return Ok(format!("Python {} in {folder}", info.version()));
        }
        let builder = match command::find("uv", environment) {
            Some(uv) => uv,
            None => find_interpreter(environment).await.ok_or(PythonError::NotFound)?,
        };
        Ok(format!("{folder} will be built on first use from {}", builder.display()))
    }

    pub(super) fn is_ready(&self) -> bool {
        let is_whole =
            |files: String| !files.is_empty() && files.lines().all(|file| Path::new(file).exists());
        self.executable().exists() && fs::read_to_string(&self.manifest).is_ok_and(is_whole)
    }

    async fn lock(&self, progress: Progress<'_>) -> io::Result<File> {
        let file = File::options().read(true).append(true).create(true).open(&self.lock)?;
        let mut announced = false;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) if announced => tokio::time::sleep(LOCK_POLL).await,
                Err(TryLockError::WouldBlock) => {
                    announced = true;
                    progress("Waiting for another Troupe process to build the Python environment".to_owned());
                }
            }
        }
    }

    /// Writes the manifest if the imports succeeded, and only then deletes the backup.
    fn write_manifest(&self, imported: Result<String, Failure>) -> Result<(), PythonError> {
        let files = imported.map_err(failed("importing IPython", PYTHON_REMEDY))?;
        system::replace_file(&self.manifest, files.as_bytes()).map_err(|source| self.unwritable(source))?;
        let _ = fs::remove_dir_all(&self.backup);
        Ok(())
    }

    /// An existing backup was left by an abandoned rebuild. It is the last good environment, so it is kept.
    fn back_up(&self) -> Result<(), PythonError> {
        if self.backup.exists() || !self.folder.exists() {
            return Ok(());
        }
        fs::rename(&self.folder, &self.backup).map_err(|source| self.unwritable(source))
    }

    fn restore_backup(&self) {
        if self.remove().is_ok() {
            // A first build has no backup.
            let _ = fs::rename(&self.backup, &self.folder);
        }
    }

    fn remove(&self) -> Result<(), PythonError> {
        match fs::remove_dir_all(&self.folder) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(self.unwritable(error)),
            _ => Ok(()),
        }
    }

    fn unwritable(&self, source: io::Error) -> PythonError {
        PythonError::Cache { path: self.folder.clone(), source }
    }
}

struct Build<'a> {
    target: &'a SharedEnvironment,
    python: &'a Python,
    lock: File,
    progress: Progress<'a>,
}

impl Build<'_> {
    async fn run(self) -> Result<(), PythonError> {
        self.target.back_up()?;
        let built = match self.install().await {
            Ok(()) => self.target.write_manifest(try_imports(self.python).await),
            Err(error) => Err(error),
        };
        built.inspect_err(|_| self.target.restore_backup())
    }

    /// uv does not read pip's settings, so where it fails pip may still succeed.
    async fn install(&self) -> Result<(), PythonError> {
        let mut failure = PythonError::NotFound;
        if let Some(uv) = command::find("uv", &self.python.origin) {
            match self.with_uv(&uv).await {
                Ok(()) => return Ok(()),
                Err(error) => failure = error,
            }
        }
        let interpreter = match &self.target.base {
            Some(base) => Some(base.clone()),
            None => find_interpreter(&self.python.origin).await,
        };
        self.with_pip(&interpreter.ok_or(failure)?).await
    }

    async fn with_uv(&self, uv: &Path) -> Result<(), PythonError> {
        self.target.remove()?;
        (self.progress)("Installing IPython and cloudpickle with uv".to_owned());
        let mut create = self.command(uv)?;
        let base = self.target.base.as_deref().unwrap_or(Path::new(">=3.10"));
        create.args(["venv", "--no-project", "--python"]).args([base, &self.target.folder]);
        command::install(&mut create).await.map_err(failed("`uv venv`", NETWORK_REMEDY))?;
        let mut install = self.command(uv)?;
        install.args(["pip", "install", "--python"]).arg(self.target.executable());
        install.arg("pip").args(REQUIREMENTS);
        command::install(&mut install).await.map_err(failed("`uv pip install`", NETWORK_REMEDY))
    }

    async fn with_pip(&self, interpreter: &Path) -> Result<(), PythonError> {
        self.target.remove()?;
        (self.progress)(format!("Creating a virtual environment with {}", interpreter.display()));
        let mut create = self.command(interpreter)?;
        create.args(["-m", "venv"]).arg(&self.target.folder);
        command::install(&mut create).await.map_err(failed("`python -m venv`", VENV_REMEDY))?;
        (self.progress)("Installing IPython and cloudpickle with pip".to_owned());
        let mut install = self.command(&self.target.executable())?;
        // `--no-compile` saves time: `try_imports` compiles the modules that are really used.
        install.args(["-m", "pip", "install", "--quiet", "--no-input", "--no-compile", "--retries=2"]);
        install.arg("--disable-pip-version-check").args(REQUIREMENTS);
        command::install(&mut install).await.map_err(failed("`pip install`", NETWORK_REMEDY))
    }

    /// The lock file is the installer's stdin, so the lock stays held if the installer outlives a killed node.
    fn command(&self, program: &Path) -> Result<Command, PythonError> {
        let mut command = command::new(program, &self.python.origin);
        command.stdin(self.lock.try_clone().map_err(|source| self.target.unwritable(source))?);
        Ok(command)
    }
}

/// Imports all that a kernel needs, which also compiles the driver. Returns the text of the manifest.
async fn try_imports(python: &Python) -> Result<String, Failure> {
    let import =
        || async { command::run(&mut python.driver_command("manifest", &python.origin), STEP_LIMIT).await };
    retry_transient(import).await
}

async fn find_interpreter(environment: &Environment) -> Option<PathBuf> {
    let on_path = INTERPRETERS.into_iter().filter_map(|name| command::find(name, environment));
    for interpreter in on_path.chain(beside_binary()) {
        if PythonInfo::check(&interpreter, "-E", environment).await.is_ok() {
            return Some(interpreter);
        }
    }
    None
}

/// A wheel's binary lies beside the Python that it was installed with, which may be the only one that is new enough.
fn beside_binary() -> Option<PathBuf> {
    let binary = std::env::current_exe().ok()?;
    Some(binary.canonicalize().unwrap_or(binary).with_file_name("python")).filter(|python| python.is_file())
}

fn failed(step: &'static str, remedy: &'static str) -> impl FnOnce(Failure) -> PythonError {
    move |failure| PythonError::Build { step, output: failure.to_string(), remedy }
}
