//! Writing an agent's transcript to a file, as JSONL that `--resume` loads or as a page.

mod page;

use std::{
    env,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use jiff::tz::TimeZone;
use serde_json::json;
use tempfile::NamedTempFile;
use troupe_protocol::{
    AgentId, RELEASE,
    client::AgentInfo,
    environment::expand_home,
    transcript::{EXPORT_TYPE, EXPORT_VERSION, Entry},
};

use crate::{
    connection::Connection,
    failure::{Exit, Failure, Result},
};

/// Returns the path. The file is written atomically, is private to its owner, and never overwrites another.
pub(crate) async fn write(node: &mut Connection<'_>, agent: AgentId, file: Option<&str>) -> Result<PathBuf> {
    let agent = node.find(&agent.to_string()).await?;
    let path = target(&agent, file, "jsonl");
    let is_page = path
        .extension()
        .is_some_and(|end| end.eq_ignore_ascii_case("html") || end.eq_ignore_ascii_case("htm"));
    write_to(node, &agent, path, is_page).await
}

/// As [`write`], but a page whatever the file is called.
pub(crate) async fn write_page(
    node: &mut Connection<'_>,
    agent: &AgentInfo,
    file: Option<&str>,
) -> Result<PathBuf> {
    write_to(node, agent, target(agent, file, "html"), true).await
}

async fn write_to(
    node: &mut Connection<'_>,
    agent: &AgentInfo,
    path: PathBuf,
    is_page: bool,
) -> Result<PathBuf> {
    let failed = |error: io::Error| unwritable(&path, &error);
    if path.symlink_metadata().is_ok() {
        return Err(failed(io::ErrorKind::AlreadyExists.into()));
    }
    let zone = TimeZone::system();
    let render = |entry: &Entry| match is_page {
        true => Ok(page::entry(entry, &zone)),
        false => serde_json::to_string(entry).map(|line| line + "\n"),
    };

    let folder = path.parent().unwrap_or(Path::new("."));
    folder.metadata().map_err(failed)?;
    let mut draft = BufWriter::new(NamedTempFile::new_in(folder).map_err(failed)?);
    draft.write_all(if is_page { page::top(agent) } else { header(agent) }.as_bytes()).map_err(failed)?;
    let add = |entry| {
        let text = render(&entry).map_err(|error| failed(error.into()))?;
        draft.write_all(text.as_bytes()).map_err(failed)
    };
    node.entries(agent.id, 0, add).await?;
    draft.write_all(if is_page { page::BOTTOM } else { "" }.as_bytes()).map_err(failed)?;
    let draft = draft.into_inner().map_err(|error| failed(error.into_error()))?;
    draft.as_file().sync_all().map_err(failed)?;
    draft.persist_noclobber(&path).map_err(|error| failed(error.error))?;
    Ok(path)
}

/// Expands `~`, since no shell has. For a folder, picks an unused file name inside it.
fn target(agent: &AgentInfo, file: Option<&str>, extension: &str) -> PathBuf {
    let given = expand_home(file.unwrap_or("."), env::home_dir());
    let given = std::path::absolute(&given).unwrap_or(given);
    if !given.is_dir() {
        return given;
    }
    let stem = agent.name.replace(|character: char| !character.is_alphanumeric(), "-");
    let (mut path, mut number) = (given.join(format!("troupe-{stem}.{extension}")), 1);
    while path.symlink_metadata().is_ok() {
        number += 1;
        path = given.join(format!("troupe-{stem}-{number}.{extension}"));
    }
    path
}

fn header(agent: &AgentInfo) -> String {
    let header = json!({
        "type": EXPORT_TYPE,
        "version": EXPORT_VERSION,
        "release": RELEASE,
        "id": agent.id,
        "name": agent.name,
        "model": agent.model,
        "cwd": agent.cwd,
        "created": agent.created,
    });
    format!("{header}\n")
}

fn unwritable(path: &Path, error: &io::Error) -> Failure {
    let path = path.display();
    Exit::Failed.because(match error.kind() {
        io::ErrorKind::AlreadyExists => {
            format!("{path} exists already; name another file, or remove that one")
        }
        _ => format!("cannot write {path}: {error}; name a file in a folder that you can write to"),
    })
}
