//! `.troupe/setup`, which makes a worktree fit to run the project: once where it is made, and once on each new node.

use std::io::{self, Read, Write};

use troupe_core::Profile;
use troupe_kernel::Folder;
use troupe_protocol::Refusal;

use super::{
    launch::{Launch, Launcher},
    scripts::{Failure, Script},
};
use crate::{
    agents::slot::Slot,
    services::sandbox::{self, Confinement},
    storage::session::{SET_UP, SessionDir},
    support::files::{self, blocking},
};

const SCRIPT: &str = ".troupe/setup";
/// The script is passed as an argument, so that Windows line ends and a byte-order mark do no harm.
const SCRIPT_BYTES: usize = 64 * 1024;
const TIMEOUT_MILLIS: u64 = 30 * 60 * 1000;

impl Launcher {
    /// Returns what to tell the model, if it failed.
    pub(super) async fn run_setup_once(
        &self,
        slot: &Slot,
        profile: &Profile,
        launch: &Launch,
        confinement: Option<Confinement>,
    ) -> Result<Option<String>, Refusal> {
        let session = profile.session_dir.clone();
        if blocking(move || is_done(&session)).await {
            return Ok(None);
        }
        let top = SessionDir::of(profile).workspace();
        let file = top.join(SCRIPT);
        let read = sandbox::within(confinement, move || {
            file.is_file().then(|| files::read_text(&file, SCRIPT_BYTES))
        });
        let failure = match read.await? {
            None => None,
            Some(Err(error)) => Some(format!("cannot be read: {error}.")),
            Some(Ok(read)) if read.is_cut => {
                Some(format!("was not run, since it is past the limit of {} KiB.", SCRIPT_BYTES >> 10))
            }
            Some(Ok(files::TextFile { warning: Some(warning), .. })) => {
                Some(format!("was not run: {warning}"))
            }
            Some(Ok(read)) => {
                slot.set_blocked(Some(format!("running {SCRIPT}")));
                let command = &["sh", "-c", "--", &read.text, SCRIPT];
                let script = Script { command, timeout_millis: TIMEOUT_MILLIS, folder: "setup", number: 1 };
                let mut at_top = launch.clone();
                at_top.options.cwd = top;
                let failed = self.run_script(slot, &at_top, script).await?;
                slot.set_blocked(None);
                // A setup cut short by node shutdown has not failed. It runs again at the next start.
                self.shutdown.require_running()?;
                failed.map(|Failure { how, output }| format!("{how}. It printed:\n{output}"))
            }
        };
        let session = profile.session_dir.clone();
        if let Err(error) =
            blocking(move || Folder::open(session.as_ref())?.create(SET_UP)?.write_all(session.as_bytes()))
                .await
        {
            tracing::warn!("cannot record that {SCRIPT} has run, so it runs again: {error}");
        }
        Ok(failure
            .map(|failure| format!("Your folder may not be ready to run the project: `{SCRIPT}` {failure}")))
    }
}

fn is_done(session: &str) -> bool {
    let read = || {
        Folder::open(session.as_ref())?
            .read(SET_UP)
            .and_then(|file| io::read_to_string(file.take(session.len() as u64 + 1)))
    };
    read().is_ok_and(|written| written == session)
}
