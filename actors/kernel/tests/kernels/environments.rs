//! Finding and building the Python environment. Installers are played by scripts, so nothing is fetched.

use std::{fs, path::Path, process::Command};

use parking_lot::Mutex;
use tempfile::TempDir;
use troupe_kernel::{Python, PythonError, Template};
use troupe_protocol::environment::Environment;

use crate::stage::*;

/// An empty cache, and a PATH with nothing on it.
struct Machine {
    root: TempDir,
    environment: Environment,
}

impl Machine {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("bin")).unwrap();
        let folder = |name: &str| root.path().join(name).display().to_string();
        let environment =
            Environment::from_iter([("PATH", folder("bin")), ("XDG_CACHE_HOME", folder("cache"))]);
        Self { root, environment }
    }

    /// A shell writes it. A file that this process had open for writing could be busy in a concurrent fork.
    fn install(&self, name: &str, script: &str) {
        let text = format!("#!/bin/sh\nPATH=/usr/bin:/bin; cd '{}'\n{script}\n", self.root.path().display());
        let mut write = Command::new("sh");
        write
            .args(["-c", r#"printf %s "$1" > "$0" && chmod +x "$0""#])
            .arg(self.root.path().join("bin").join(name));
        assert!(write.arg(text).status().unwrap().success());
    }

    /// Its environments are a script that runs the hook and a real Python. `install` stands for the download.
    async fn install_uv(&self, install: &str) {
        let real = Python::ensure(&std::env::vars().collect(), drop).await.unwrap();
        let hook = "[ -e hook ] && . ./hook";
        self.install("wrapper", &format!("{hook}\nexec '{}' \"$@\"", real.executable().display()));
        let create = r#"for last; do :; done; mkdir -p "$last/bin"; cp bin/wrapper "$last/bin/python""#;
        self.install(
            "uv",
            &format!("if [ $1 = venv ]; then {create}; else echo built >> builds; {install}; fi"),
        );
    }

    async fn ensure(&self) -> Result<Python, PythonError> {
        Python::ensure(&self.environment, drop).await
    }

    fn hook(&self, script: &str) {
        fs::write(self.root.path().join("hook"), script).unwrap();
    }

    async fn start(&self, python: &Python) -> Result<(), String> {
        let started = Template::start(python, &self.environment, &self.root.path().join("state")).await;
        started.map_err(|error| error.to_string())?.stop().await;
        Ok(())
    }

    fn builds(&self) -> usize {
        read(self.root.path().join("builds")).lines().count()
    }
}

#[tokio::test]
async fn one_builds_while_the_other_waits_visibly() {
    let machine = Machine::new();
    machine.install_uv("while [ ! -e go ]; do sleep 0.02; done").await;
    assert_has(&Python::check(&machine.environment).await.unwrap(), "will be built on first use");
    let steps = Mutex::new(String::new());
    let progress = |step: String| {
        if step.starts_with("Waiting") {
            fs::write(machine.root.path().join("go"), "").unwrap();
        }
        *steps.lock() += &step;
    };
    let ensure = || Python::ensure(&machine.environment, progress);
    let (first, second) = tokio::join!(ensure(), ensure());
    assert_eq!(first.unwrap().executable(), second.unwrap().executable());
    assert_has(&steps.lock(), "Building");
    assert_eq!(machine.builds(), 1);
    assert_has(&Python::check(&machine.environment).await.unwrap(), "Python 3.");
}

#[tokio::test]
async fn a_failed_build_says_how_to_mend_it_and_leaves_nothing() {
    let machine = Machine::new();
    assert!(matches!(machine.ensure().await, Err(PythonError::NotFound)));
    machine.install_uv("echo 'no route to the index' >&2; exit 1").await;
    let error = machine.ensure().await.unwrap_err().to_string();
    assert_has(&error, "no route to the index\nCheck the network");
    assert!(!machine.root.path().join("cache/troupe/python-1").exists());
}

#[tokio::test]
async fn a_deleted_or_broken_environment_is_rebuilt() {
    let machine = Machine::new();
    machine.install_uv("true").await;
    machine.ensure().await.unwrap();
    fs::remove_dir_all(machine.root.path().join("cache")).unwrap();
    let python = machine.ensure().await.unwrap();
    fs::write(python.executable(), "broken").unwrap();
    machine.ensure().await.unwrap();
    assert_eq!(machine.builds(), 2, "a ready environment is not run");
    machine.start(&python).await.unwrap();
    assert_eq!(machine.builds(), 3);
}

#[tokio::test]
async fn a_killed_or_hung_start_is_tried_again_and_rebuilds_nothing() {
    let mut machine = Machine::new();
    machine.install_uv("true").await;
    let python = machine.ensure().await.unwrap();
    machine.hook("kill -9 $$");
    assert_has(&machine.start(&python).await.unwrap_err(), "SIGKILL");
    machine.hook("echo 'kill -9 $$' > hook; exit 1");
    assert_has(&machine.start(&python).await.unwrap_err(), "importing IPython");
    machine.hook("rm hook; kill -9 $$");
    machine.start(&python).await.unwrap();
    machine.environment.0.insert("TROUPE_TEMPLATE_STALL_SECONDS".into(), "3".into());
    machine.hook("rm hook; kill -STOP $$");
    machine.start(&python).await.unwrap();
    assert_eq!(machine.builds(), 1);
}

#[tokio::test]
async fn a_template_of_a_newer_version_is_refused() {
    let machine = Machine::new();
    machine.install_uv("true").await;
    let python = machine.ensure().await.unwrap();
    machine.hook(r#"printf '\000\000\000\034{"type":"hello","version":2}' >&0; exec sleep 600"#);
    assert_has(&machine.start(&python).await.unwrap_err(), "does not speak version 1");
}

#[tokio::test]
async fn a_failed_rebuild_puts_the_former_environment_back() {
    let machine = Machine::new();
    machine.install_uv("[ ! -e offline ]").await;
    let python = machine.ensure().await.unwrap();
    let package = python.executable().with_file_name("added-by-a-user");
    fs::write(&package, "").unwrap();
    fs::write(machine.root.path().join("offline"), "").unwrap();
    machine.hook("exit 1");
    assert_has(&machine.start(&python).await.unwrap_err(), "`uv pip install` failed");
    machine.hook("");
    machine.ensure().await.unwrap();
    assert!(package.exists());
}

#[tokio::test]
async fn a_python_of_the_users_choice_is_checked() {
    let mut machine = Machine::new();
    let real = Python::ensure(&std::env::vars().collect(), drop).await.unwrap();
    machine.install("bare", &format!("exec '{}' -S \"$@\"", real.executable().display()));
    machine.install("old", r#"echo '{"version": [3, 8, 1], "lacks": []}'"#);
    machine.install("other", "echo oops >&2; exit 1");
    for (choice, problem) in [
        ("absent", "not a program that exists"),
        ("other", "does not run as Python (oops)"),
        ("old", "is Python 3.8.1"),
        ("bare", "-m pip install ipython cloudpickle"),
    ] {
        machine.environment.0.insert("TROUPE_KERNEL_PYTHON".into(), choice.into());
        assert_has(&machine.ensure().await.unwrap_err().to_string(), problem);
    }
    let choice = real.executable().display().to_string();
    machine.environment.0.insert("TROUPE_KERNEL_PYTHON".into(), choice.clone());
    assert_eq!(machine.ensure().await.unwrap().executable(), Path::new(&choice));
}
