//! Finds and runs the programs that an environment is checked or built with.

use std::{
    io,
    path::{self, Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use serde::Deserialize;
use tokio::{
    process::{Child, Command},
    time::timeout,
};
use troupe_protocol::environment::{Environment, expand_home};
use which::which_in_global;

use crate::failure::{Failure, retry_transient};

const PROBE_LIMIT: Duration = Duration::from_secs(60);
pub(super) const STEP_LIMIT: Duration = Duration::from_secs(15 * 60);
const ERROR_LINES: usize = 8;
/// These would send packages somewhere else, or make pip think that it has them already.
const MISLEADING_VARIABLES: [&str; 7] =
    ["PYTHONHOME", "PYTHONPATH", "VIRTUAL_ENV", "PIP_USER", "PIP_TARGET", "PIP_PREFIX", "PIP_ROOT"];

/// Also valid in Python 2, so that an old interpreter can report its version.
const PROBE: &str = r#"
import sys
del sys.path[0]
lacks, packages = [], "null"
if sys.version_info >= (3, 10):
    import json, os
    from importlib.util import find_spec
    spec = find_spec("IPython")
    if spec and spec.origin:
        packages = json.dumps(os.path.dirname(os.path.dirname(spec.origin)))
    lacks = ['"%s"' % name for name in ("IPython", "cloudpickle") if not find_spec(name)]
print('{"version": %s, "lacks": [%s], "packages": %s}' % (list(sys.version_info[:3]), ",".join(lacks), packages))
"#;

/// The output of `PROBE`.
#[derive(Deserialize)]
pub(super) struct PythonInfo {
    version: [u32; 3],
    pub(super) lacks: Vec<String>,
    /// The folder that holds its IPython.
    pub(super) packages: Option<PathBuf>,
}

impl PythonInfo {
    /// `options` are for the interpreter.
    pub(super) async fn probe(
        python: &Path,
        options: &str,
        environment: &Environment,
    ) -> Result<Self, String> {
        let probe =
            || async { run(new(python, environment).args([options, "-c", PROBE]), PROBE_LIMIT).await };
        let printed = retry_transient(probe).await.map_err(|failure| failure.to_string())?;
        let answer = printed.lines().next_back().unwrap_or_default();
        serde_json::from_str(answer).map_err(|_| "it did not state its version".to_owned())
    }

    /// Fails if it is not Python, or is too old. The error continues "which ...".
    pub(super) async fn check(
        python: &Path,
        options: &str,
        environment: &Environment,
    ) -> Result<Self, String> {
        let probed = Self::probe(python, options, environment).await;
        let info = probed.map_err(|output| format!("does not run as Python ({output})"))?;
        if info.version >= [3, 10, 0] { Ok(info) } else { Err(format!("is Python {}", info.version())) }
    }

    /// Such as `3.12`. Installed packages work on any Python of the same series.
    pub(super) fn series(&self) -> String {
        format!("{}.{}", self.version[0], self.version[1])
    }

    pub(super) fn version(&self) -> String {
        self.version.map(|part| part.to_string()).join(".")
    }
}

/// A command that does not inherit the node's environment, working folder or stdin.
pub(super) fn new(program: &Path, environment: &Environment) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(&environment.0).current_dir("/").stdin(Stdio::null());
    command
}

/// Returns its stdout, or on failure the last lines that it printed.
pub(super) async fn run(command: &mut Command, limit: Duration) -> Result<String, Failure> {
    let watchdog =
        watchdog().map_err(|error| Failure::Transient(format!("cannot start /bin/sh: {error}")))?;
    let group = watchdog.id().and_then(|pid| i32::try_from(pid).ok()).unwrap_or(0);
    let output = timeout(limit, command.process_group(group).kill_on_drop(true).output())
        .await
        .map_err(|_| Failure::Transient(format!("it did not end within {} s", limit.as_secs())))??;
    let printed = String::from_utf8_lossy(&output.stdout);
    if output.status.success() {
        return Ok(printed.into_owned());
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    let lines: Vec<_> =
        printed.lines().chain(stderr.lines()).filter(|line| !line.trim().is_empty()).collect();
    let last_lines = lines[lines.len().saturating_sub(ERROR_LINES)..].join("\n");
    let reason = if lines.is_empty() { output.status.to_string() } else { last_lines };
    Err(Failure::of_exit(output.status, reason))
}

/// Runs one step of an installation.
pub(super) async fn install(command: &mut Command) -> Result<(), Failure> {
    for name in MISLEADING_VARIABLES {
        command.env_remove(name);
    }
    run(command, STEP_LIMIT).await.map(drop)
}

/// Starts a process group that is killed when the returned child is dropped or the node dies. So an abandoned
/// build also ends its subprocesses, such as the `pip` that `venv` starts.
fn watchdog() -> io::Result<Child> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", "read _; kill -s KILL 0"]).env_clear().process_group(0);
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
}

/// Resolves a name as a shell would. Links are not followed, since that would leave a virtual environment.
pub(super) fn find(name: &str, environment: &Environment) -> Option<PathBuf> {
    let from = Path::new(environment.get("PWD").unwrap_or("."));
    let wanted = match name.contains('/') {
        true => path::absolute(from.join(expand_home(name, environment.get("HOME")))),
        false => Ok(name.into()),
    };
    which_in_global(wanted.ok()?, environment.get("PATH")).ok()?.find(|program| program.is_absolute())
}

#[cfg(test)]
mod tests {
    use tokio::{io::AsyncReadExt, net::unix::pipe};

    use super::*;

    #[test]
    fn a_program_is_found_by_name_or_path_but_never_in_a_relative_folder_of_the_path() {
        let folder = tempfile::tempdir().unwrap();
        let (home, link) = (folder.path().to_str().unwrap(), folder.path().join("python"));
        std::os::unix::fs::symlink("/bin/sh", &link).unwrap();
        std::fs::write(folder.path().join("notes"), "").unwrap();
        let environment = Environment::from_iter([("HOME", home), ("PWD", home), ("PATH", home)]);
        for name in ["python", "./python", "~/python", link.to_str().unwrap()] {
            assert_eq!(find(name, &environment), Some(link.clone()), "{name}");
        }
        assert_eq!(find("notes", &environment), None);

        let from_here = "../".repeat(std::env::current_dir().unwrap().components().count()) + home;
        assert!(Path::new(&from_here).join("python").exists());
        assert_eq!(find("python", &Environment::from_iter([("PATH", from_here)])), None);
    }

    #[tokio::test]
    async fn an_abandoned_command_takes_its_children_along() {
        let folder = tempfile::tempdir().unwrap();
        let fifo = folder.path().join("fifo");
        assert!(Command::new("mkfifo").arg(&fifo).status().await.unwrap().success());
        let mut held = pipe::OpenOptions::new().open_receiver(&fifo).unwrap();
        let own_end = pipe::OpenOptions::new().open_sender(&fifo).unwrap();
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", "(echo; exec sleep 600) > \"$0\" & wait"]).arg(&fifo);
        tokio::select! {
            ended = run(&mut shell, Duration::from_secs(600)) => panic!("{ended:?}"),
            started = held.read_u8() => assert_eq!(started.unwrap(), b'\n'),
        }
        drop(own_end);
        // The pipe ends only when the grandchild has.
        let ended = timeout(Duration::from_secs(60), held.read_to_end(&mut Vec::new())).await;
        assert_eq!(ended.unwrap().unwrap(), 0);
    }
}
