//! One scratch home, driven through the real binary.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    path::PathBuf,
    process::{Command, Stdio},
    thread,
};

use serde_json::Value;

use super::{
    Process, Signal, files_under, process::Ended, read, signal, text, until, until_dead, until_some, write,
};

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_troupe");

/// Dropping it ends its node, which takes along its keeper and kernels.
pub(crate) struct Home {
    pub(crate) path: PathBuf,
    /// Where commands run, and so where roots work.
    pub(crate) work: PathBuf,
    pub(super) model_url: String,
    /// All of a command's environment but `TROUPE_HOME`.
    pub(super) environment: BTreeMap<&'static str, OsString>,
}

impl Home {
    /// Writes `config.toml`: the scripted model's `[provider]` table, followed by `rest`.
    pub(crate) fn configure(&self, rest: &str) {
        let provider =
            format!("[provider]\nname = 'scripted'\nmodel = 'main'\nbase_url = '{}'", self.model_url);
        write(self.path.join("config.toml"), format!("{provider}\n{rest}\n"));
    }

    pub(crate) fn settings(&self, settings: Value) {
        write(self.path.join("settings.json"), settings.to_string());
    }

    /// Any program, in this home's environment.
    pub(crate) fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.environment).env("TROUPE_HOME", &self.path);
        command.current_dir(&self.work).stdin(Stdio::null());
        command
    }

    /// Makes the working folder a repository, with all that it holds as the first commit.
    #[track_caller]
    pub(crate) fn commit_work(&self) {
        for line in ["init -q", "add .", "-c user.name=Ada -c user.email=ada@example.com commit -qm first"] {
            Process::run(self.program("git").args(line.split(' '))).ok();
        }
    }

    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(BINARY);
        command.args(arguments);
        command
    }

    pub(crate) fn start(&self, arguments: &[&str]) -> Process {
        Process::start(&mut self.command(arguments))
    }

    #[track_caller]
    pub(crate) fn run(&self, arguments: &[&str]) -> Ended {
        self.start(arguments).end()
    }

    #[track_caller]
    pub(crate) fn run_with(&self, variables: &[(&str, &str)], arguments: &[&str]) -> Ended {
        Process::run(self.command(arguments).envs(variables.iter().copied()))
    }

    #[track_caller]
    pub(crate) fn ok(&self, arguments: &[&str]) -> String {
        self.run(arguments).ok()
    }

    /// `troupe -p` for a root that is named after its task.
    #[track_caller]
    pub(crate) fn ask(&self, task: &str) -> String {
        self.ok(&["-p", "--name", task, task])
    }

    /// The same in the background. Returns the id.
    #[track_caller]
    pub(crate) fn spawn(&self, task: &str) -> String {
        self.ok(&["spawn", "--name", task, task])
    }

    #[track_caller]
    pub(crate) fn wait(&self, agent: &str) -> String {
        self.ok(&["wait", agent])
    }

    #[track_caller]
    pub(crate) fn exec(&self, agent: &str, code: &str) -> String {
        self.ok(&["exec", agent, code])
    }

    /// The output of a cell that must raise.
    #[track_caller]
    pub(crate) fn raised(&self, agent: &str, code: &str) -> String {
        let ended = self.run(&["exec", agent, code]);
        assert_eq!(ended.code, Some(1), "{ended:#?}");
        ended.stdout
    }

    /// Returns the receipt's `deliveryStatus`.
    #[track_caller]
    pub(crate) fn send(&self, agent: &str, message: &str) -> String {
        text(&self.run(&["send", agent, message, "--json"]).json()["deliveryStatus"])
    }

    #[track_caller]
    pub(crate) fn agents(&self) -> Vec<Value> {
        serde_json::from_value(self.run(&["list", "--all", "--json"]).json()).unwrap()
    }

    #[track_caller]
    pub(crate) fn names(&self) -> Vec<String> {
        self.agents().iter().map(|agent| text(&agent["name"])).collect()
    }

    /// Its row in `troupe list`, or null.
    #[track_caller]
    pub(crate) fn agent(&self, name: &str) -> Value {
        self.agents().into_iter().find(|agent| agent["name"] == name).unwrap_or_default()
    }

    #[track_caller]
    pub(crate) fn until_listed(&self, name: &str, field: &str, value: impl Into<Value>) {
        let value = value.into();
        until(&format!("the {field} of {name} is {value}"), || self.agent(name)[field] == value);
    }

    #[track_caller]
    pub(crate) fn until_blocked(&self, name: &str, by: &str) {
        until(&format!("{name} is hindered by {by}"), || {
            self.agent(name)["hindrance"].to_string().contains(by)
        });
    }

    #[track_caller]
    pub(crate) fn session_dir(&self, name: &str) -> PathBuf {
        text(&self.agent(name)["session_dir"]).into()
    }

    /// Oldest first.
    #[track_caller]
    pub(crate) fn snapshots(&self, name: &str) -> Vec<PathBuf> {
        let mut files = files_under(self.session_dir(name).join("snapshots"));
        files.retain(|file| file.extension().is_some_and(|extension| extension == "snapshot"));
        files
    }

    #[track_caller]
    pub(crate) fn kernel_pid(&self, agent: &str) -> u32 {
        self.exec(agent, "__import__('os').getpid()").parse().unwrap()
    }

    /// Waits for a node to answer, and starts none.
    #[track_caller]
    pub(crate) fn node_pid(&self) -> u32 {
        let status = until_some("a node answers", || {
            Some(self.run(&["status", "--json"])).filter(|ended| ended.code == Some(0))
        });
        serde_json::from_value(status.json()["pid"].take()).unwrap()
    }

    /// Signals the node, and returns once it is dead.
    #[track_caller]
    pub(crate) fn end_node(&self, with: Signal) {
        let pid = self.node_pid();
        signal(pid, with);
        until_dead(pid);
    }

    /// Kills the keeper, and with it the node and the kernels, as a power cut would.
    #[track_caller]
    pub(crate) fn kill_keeper(&self) {
        let node = self.node_pid();
        signal(super::parent_of(node), Signal::KILL);
        until_dead(node);
    }

    /// Runs the node in the foreground, and returns once it answers.
    #[track_caller]
    pub(crate) fn serve(&self, options: &[&str]) -> Process {
        self.until_serving(Process::start(self.command(&["serve"]).args(options)))
    }

    #[track_caller]
    pub(crate) fn until_serving(&self, mut node: Process) -> Process {
        until("the node answers", || {
            assert!(node.is_running(), "{}", node.stderr());
            self.run(&["status"]).code == Some(0)
        });
        node
    }

    /// Its row in `troupe node list`, or null.
    #[track_caller]
    pub(crate) fn node(&self, name: &str) -> Value {
        let nodes = self.run(&["node", "list", "--json"]).json();
        nodes.as_array().unwrap().iter().find(|node| node["name"] == name).cloned().unwrap_or_default()
    }

    #[track_caller]
    pub(crate) fn until_node(&self, name: &str, status: &str) {
        until(&format!("node {name} is {status}"), || self.node(name)["status"] == status);
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        // This kills the node by its pid if it does not answer.
        let _ = self.command(&["shutdown", "--force"]).output();
        if thread::panicking() {
            eprintln!("--- the log of {}:\n{}", self.path.display(), read(self.path.join("node.log")));
        }
    }
}
