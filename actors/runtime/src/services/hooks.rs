//! Running one of the user's hooks. All that it is told comes on its stdin, so no text can become a command.

use std::{
    io::{Read, Seek, Write},
    path::Path,
    process::Stdio,
};

use rustix::process::{Pid, Signal, kill_process_group};
use troupe_config::Hook;
use troupe_kernel::Keys;
use troupe_protocol::{environment::Environment, text};

use crate::support::files;

/// Of its stdout, and of its stderr.
const OUTPUT_BYTES: usize = 16 * 1024;

pub(crate) struct Ran {
    /// None if it did not exit by itself.
    pub(crate) code: Option<i32>,
    /// Worded to follow "it", unless it succeeded.
    pub(crate) failure: Option<String>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

/// Kills a hook's processes, unless it has ended by itself.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        let _ = self.0.map(|leader| kill_process_group(leader, Signal::KILL));
    }
}

pub(crate) async fn run(
    hook: &Hook,
    input: &serde_json::Value,
    folder: &Path,
    environment: &Environment,
    secrets: &Keys,
) -> Ran {
    try_run(hook, input, folder, environment, secrets).await.unwrap_or_else(|error| Ran {
        code: None,
        failure: Some(format!("cannot be run: {error}")),
        stdout: String::new(),
        stderr: String::new(),
    })
}

async fn try_run(
    hook: &Hook,
    input: &serde_json::Value,
    folder: &Path,
    environment: &Environment,
    secrets: &Keys,
) -> std::io::Result<Ran> {
    // Files, since a process that the hook leaves behind would hold a pipe open.
    let line = format!("{input}\n");
    let [stdin, stdout, stderr] = files::blocking(move || {
        let mut stdin = tempfile::tempfile()?;
        stdin.write_all(line.as_bytes()).and_then(|()| stdin.rewind())?;
        std::io::Result::Ok([stdin, tempfile::tempfile()?, tempfile::tempfile()?])
    })
    .await?;
    let mut shell = tokio::process::Command::new("/bin/sh");
    shell.args(["-c", &hook.command]).current_dir(folder).env_clear().envs(&environment.0).process_group(0);
    let mut child =
        shell.stdin(Stdio::from(stdin)).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).spawn()?;
    let mut group = Group(child.id().and_then(|pid| Pid::from_raw(pid.cast_signed())));
    let status = tokio::time::timeout(hook.timeout, child.wait()).await.ok().transpose()?;
    group.0.take_if(|_| status.is_some());
    drop(group);
    let failure = match status {
        Some(status) => (!status.success()).then(|| format!("ended with {status}")),
        None => Some(format!("took longer than its {} ms", hook.timeout.as_millis())),
    };
    let [stdout, stderr] = [stdout, stderr].map(|file| read(file, secrets));
    Ok(Ran { code: status.and_then(|status| status.code()), failure, stdout: stdout?, stderr: stderr? })
}

/// The model may read it, so secrets are blanked.
fn read(mut file: std::fs::File, secrets: &Keys) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(2 * OUTPUT_BYTES as u64).read_to_end(&mut bytes)?;
    let mut text = String::from_utf8_lossy(&bytes).into_owned();
    secrets.blank(&mut text);
    Ok(if text.len() > OUTPUT_BYTES {
        format!("{}\n[cut at 16 KiB]\n", text::head(&text, OUTPUT_BYTES))
    } else {
        text
    })
}
