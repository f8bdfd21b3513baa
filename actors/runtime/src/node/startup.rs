//! What happens before any actor runs: opening the home, listening, joining, and loading the directory.

use std::{num::NonZeroU16, path::PathBuf, sync::Arc};

use ractor::Actor;
use troupe_net::{Endpoint, Invite};
use troupe_protocol::{Refusal, RefusalKind};
use troupe_workspace::{ObjectStores, Worktree};

use super::{NodeOptions, identity::NodeFile};
use crate::{
    cluster::{self, Cluster, Members, directory::Directory},
    storage::{
        home::Home,
        journal::{self, Journal},
        session::SessionDir,
    },
    support::{files, settings::Settings, telemetry::Telemetry},
};

pub(super) struct Opened {
    pub(super) settings: Settings,
    pub(super) journal: Journal,
    pub(super) cluster: Arc<Cluster>,
}

pub(super) async fn open(home: &Home, options: NodeOptions) -> Result<Opened, Refusal> {
    let NodeOptions { name, listen, advertise, labels, role, join, kept, environment } = options;
    let invite = join.map(|token| token.parse::<Invite>()).transpose();
    let invite = invite.map_err(|error| RefusalKind::Usage.because(error.to_string()))?;
    let settings = Settings::open(home.path(), environment, kept)?;

    let found = NodeFile::read(home)?;
    let journal = Journal::open(home.journal_path(), found.is_none())?;
    let (mut rows, shelf) = (journal.directory().await?, journal.shelf()?);
    journal.reserve_log();
    let stored = match found {
        Some(file) => file,
        None if rows.is_empty() && shelf.tallies().is_empty() => first_identity(home)?,
        None => {
            let path = home.node_file();
            let message = format!(
                "{} is missing, but the journal holds agents. Restore it from a backup.",
                path.display()
            );
            return Err(RefusalKind::Failed.because(message));
        }
    };

    let mut file = stored.clone();
    file.relabel(name, labels)?;
    file.member.role = role.unwrap_or(file.member.role);
    file.home = home.path().to_string_lossy().into_owned();
    if file.home != stored.home {
        relink_worktrees(home, settings.session_root()).await;
    }
    file.member.session_dir = settings.current().config.runtime.session_dir.to_string_lossy().into_owned();
    let has_moved = (&file.home, &file.member.session_dir) != (&stored.home, &stored.member.session_dir);
    if has_moved && !shelf.tallies().is_empty() {
        // Their rows name the old session folders. Recovery mends that, for the agents that it sees.
        with_writer(&journal, async { Ok(journal.empty_shelf().await?) }).await?;
        rows = journal.directory().await?;
    }
    // A new listen address invalidates the address advertised for the old one.
    let listens_as_before = listen.is_none() || listen == stored.listen;
    file.advertise = advertise.or(stored.advertise.clone().filter(|_| listens_as_before));
    if let Some(address) = &file.advertise {
        check_advertised(address, listen.is_some() || stored.listen.is_some())?;
    }
    let mut endpoint = None;
    if let Some(address) = listen.or_else(|| stored.listen.clone()) {
        let listening = cluster::listen(&file.identity, &address).await?;
        file.listen = Some(listening.remembered);
        file.member.address = file.advertise.clone().or(Some(listening.advertised));
        endpoint = Some(listening.endpoint);
    }
    file.revise(&stored);

    let members =
        Arc::new(Members::load(home, journal.clone(), file.member.clone(), invite.is_some()).await?);
    if members.all().iter().any(|other| other.name == file.member.name && other.id != file.member.id)
        && file.member.name != stored.member.name
    {
        let message = format!(
            "the cluster already has a node named {:?}. Choose another with --name.",
            file.member.name
        );
        return Err(RefusalKind::Usage.because(message));
    }
    if endpoint.is_none() && (invite.is_some() || members.all().len() > 1) {
        endpoint = Some(Endpoint::bind(&file.identity, None)?);
    }
    if file.member != stored.member
        || (&file.listen, &file.advertise, &file.home) != (&stored.listen, &stored.advertise, &stored.home)
    {
        file.write(home)?;
    }
    if let Some((invite, endpoint)) = invite.as_ref().zip(endpoint.as_ref()) {
        with_writer(&journal, cluster::join(&members, endpoint, invite)).await?;
    }

    Ok(Opened {
        settings,
        journal,
        cluster: Arc::new(Cluster::new(members, endpoint, Directory::open(shelf, rows))),
    })
}

/// Worktrees borrow objects from the home's stores, by an absolute path.
async fn relink_worktrees(home: &Home, session_root: PathBuf) {
    let stores = ObjectStores::new(home.path());
    files::blocking(move || {
        let sessions = files::entries(&session_root).map(|session| SessionDir::new(session).workspace());
        for top in sessions.chain(files::entries(&session_root.join("unreplicated"))) {
            if let Err(error) = Worktree::relink(&stores, &top) {
                tracing::warn!("git may not work in {} since the home has moved: {error}", top.display());
            }
        }
    })
    .await;
}

/// A marker file that exists from a node's start until its clean stop.
pub(super) fn running_mark(home: &Home) -> PathBuf {
    home.path().join("node.running")
}

pub(super) fn mark_running(home: &Home, telemetry: &Telemetry) {
    let mark = running_mark(home);
    if mark.exists() {
        telemetry.record_restart(None, "node", "The last node in this home crashed or was killed.");
    } else if let Err(error) = files::private().open(&mark) {
        tracing::warn!("cannot create {}: {error}", mark.display());
    }
}

fn check_advertised(address: &str, listens: bool) -> Result<(), Refusal> {
    let is_host =
        |host: &str| (1..=255).contains(&host.len()) && host.bytes().all(|byte| byte.is_ascii_graphic());
    let is_well_formed = address
        .rsplit_once(':')
        .is_some_and(|(host, port)| is_host(host) && port.parse::<NonZeroU16>().is_ok());
    if is_well_formed && listens {
        return Ok(());
    }
    Err(RefusalKind::Usage.because(format!(
        "cannot advertise {address:?}. Give --advertise HOST:PORT, together with the --listen address that it leads to."
    )))
}

/// Written at once, since an inviter that has seen this certificate accepts no other for the same invite.
fn first_identity(home: &Home) -> Result<NodeFile, Refusal> {
    let file = NodeFile::generate()?;
    file.write(home).map(|()| file)
}

/// Runs work that commits, before the supervision tree and its writer exist.
pub(super) async fn with_writer(
    journal: &Journal,
    work: impl Future<Output = Result<(), Refusal>>,
) -> Result<(), Refusal> {
    let (writer, task) = Actor::spawn(None, journal::Writer, journal.clone())
        .await
        .map_err(|error| RefusalKind::Failed.because(error.to_string()))?;
    let result = work.await;
    writer.kill();
    let _ = task.await;
    result
}
