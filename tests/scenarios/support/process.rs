//! Processes that a test starts, and those that they start in turn.

use std::{
    fs::File,
    io::Write,
    os::unix::fs::FileExt,
    process::{Child, Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{until, until_some};

/// Dropping it kills it. Its output goes to files, so it never waits for a reader.
pub(crate) struct Process {
    child: Child,
    stdout: File,
    stderr: File,
}

#[derive(Debug)]
#[must_use]
pub(crate) struct Ended {
    /// None if a signal killed it.
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Process {
    pub(crate) fn start(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        command.stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
        Self { child: command.spawn().unwrap(), stdout, stderr }
    }

    #[track_caller]
    pub(crate) fn run(command: &mut Command) -> Ended {
        Self::start(command).end()
    }

    #[track_caller]
    pub(crate) fn run_with_input(command: &mut Command, input: &str) -> Ended {
        let mut process = Self::start(command.stdin(Stdio::piped()));
        process.child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        process.end()
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    /// For `troupe serve`, which is itself the keeper.
    pub(crate) fn node_pid(&self) -> u32 {
        self.node().unwrap()
    }

    fn node(&self) -> Option<u32> {
        let children = ps(&["-o", "pid=,args=", "--ppid", &self.pid().to_string()]);
        children.lines().find(|line| line.contains("__node"))?.split_whitespace().next()?.parse().ok()
    }

    pub(crate) fn stdout(&self) -> String {
        contents(&self.stdout)
    }

    pub(crate) fn stderr(&self) -> String {
        contents(&self.stderr)
    }

    pub(crate) fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub(crate) fn end(mut self) -> Ended {
        let status = until_some("the command ends", || self.child.try_wait().unwrap());
        Ended { code: status.code(), stdout: self.stdout(), stderr: self.stderr() }
    }

    /// With SIGKILL.
    pub(crate) fn kill(self) {}
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() && self.is_running() {
            eprintln!("--- process {} had said:\n{}{}", self.pid(), self.stdout(), self.stderr());
        }
        let node = self.is_running().then(|| self.node()).flatten();
        let _ = self.child.kill();
        let _ = self.child.wait();
        node.into_iter().for_each(until_dead);
    }
}

impl Ended {
    /// The stdout of a success, less its last line end.
    #[track_caller]
    pub(crate) fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self.stdout.trim_end().to_owned()
    }

    #[track_caller]
    pub(crate) fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// The stderr of a success.
    #[track_caller]
    pub(crate) fn remarks(self) -> String {
        self.fails(0)
    }

    /// The stderr of a failure with this exit code.
    #[track_caller]
    pub(crate) fn fails(self, code: i32) -> String {
        assert_eq!(self.code, Some(code), "{self:#?}");
        assert!(!self.stderr.contains("panicked"), "{self:#?}");
        self.stderr
    }
}

/// Leaves alone the offset, which the writer shares.
fn contents(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

#[track_caller]
pub(crate) fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), signal).unwrap();
}

pub(crate) fn is_alive(pid: u32) -> bool {
    !matches!(ps(&["-o", "stat=", "-p", &pid.to_string()]).chars().next(), None | Some('Z'))
}

#[track_caller]
pub(crate) fn until_dead(pid: u32) {
    until(&format!("process {pid} is dead"), || !is_alive(pid));
}

pub(crate) fn parent_of(pid: u32) -> u32 {
    ps(&["-o", "ppid=", "-p", &pid.to_string()]).parse().unwrap()
}

/// The processes that have `mark` in their arguments or environment.
pub(crate) fn processes_naming(mark: &str) -> Vec<u32> {
    let listing = ps(&["axeww", "-o", "pid=,command="]);
    let marked = listing.lines().filter(|line| line.contains(mark));
    marked.filter_map(|line| line.split_whitespace().next()?.parse().ok()).collect()
}

fn ps(arguments: &[&str]) -> String {
    String::from_utf8_lossy(&Command::new("ps").args(arguments).output().unwrap().stdout).trim().to_owned()
}
