//! `backup` and `restore`. Neither needs a node or starts one.

use std::path::{Path, PathBuf};

use troupe_protocol::Refusal;
use troupe_runtime::backup;

use crate::{
    connection::LocalHome,
    failure::{Context, Result},
    terminal,
};

pub(super) async fn back_up(local: &LocalHome, file: PathBuf) -> Result {
    run(local, &file, |local, file| backup::back_up(&local.home, &local.environment, file)).await?;
    terminal::print_line(&format!(
        "wrote {}. Keep it private: it holds your logins and this node's key.",
        file.display()
    ))
}

pub(super) async fn restore(local: &LocalHome, file: PathBuf) -> Result {
    run(local, &file, |local, file| backup::restore(&local.home, &local.environment, file)).await?;
    terminal::print_line(&format!(
        "restored {}. Its work goes on when its node starts, so do not run the original home as well.",
        local.home.path().display()
    ))
}

/// On its own thread, so that Ctrl-C is seen.
async fn run(
    local: &LocalHome,
    file: &Path,
    work: fn(&LocalHome, &Path) -> std::result::Result<(), Refusal>,
) -> Result {
    let (local, file) = (local.clone(), file.to_owned());
    Ok(tokio::task::spawn_blocking(move || work(&local, &file))
        .await
        .map_err(std::io::Error::from)
        .context("it crashed")??)
}
