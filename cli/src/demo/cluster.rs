//! The demo's three `serve` processes on loopback.

use std::{
    fs,
    io::{self, PipeWriter},
    net::{Ipv4Addr, UdpSocket},
    process::{Child, Command, Stdio},
};

use troupe_protocol::client::{NodeHealth, Request};
use troupe_runtime::{Client, Home};

use super::scratch::Scratch;
use crate::{
    connection::{Backoff, LocalHome, call_once, unpack},
    failure::{Context, Exit, Result},
    node, os,
};

/// The root lives on the first, which is also the one that the demo talks to.
pub(super) const NODES: [&str; 3] = ["alpha", "beta", "gamma"];
/// The index of the node that the demo kills.
pub(super) const VICTIM: usize = 1;

pub(super) struct Cluster {
    members: Vec<Member>,
}

struct Member {
    name: &'static str,
    local: LocalHome,
    keep_alive: PipeWriter,
    process: Option<Child>,
}

impl Cluster {
    /// Makes the homes, and starts nothing.
    pub(super) fn prepare(user: &LocalHome, scratch: &Scratch, config: &toml::Table) -> Result<Self> {
        let member = |name| -> io::Result<_> {
            let home = Home::new(scratch.path.join(name));
            home.create()?;
            fs::write(home.path().join("config.toml"), config.to_string())?;
            let mut environment = user.environment.clone();
            environment.0.insert("TROUPE_HOME".to_owned(), home.path().display().to_string());
            environment.0.insert("TMPDIR".to_owned(), scratch.path.display().to_string());
            environment.0.insert("PYTHONDONTWRITEBYTECODE".to_owned(), "1".to_owned());
            let local = LocalHome { home, environment, expects_root: false };
            Ok(Member { name, local, keep_alive: scratch.keep_alive.try_clone()?, process: None })
        };
        let members = NODES.into_iter().map(member).collect::<io::Result<_>>();
        Ok(Self { members: members.context("cannot make the nodes' homes")? })
    }

    /// Returns once the first node sees them all.
    pub(super) async fn start(&mut self) -> Result {
        for (index, name) in NODES.into_iter().enumerate() {
            let address = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|probe| probe.local_addr());
            let address = address.context("cannot find a free port on loopback")?;
            let mut options = vec![format!("--name={name}"), format!("--listen={address}")];
            if index > 0 {
                let invite = call_once(&mut self.client().await?, &Request::Invite).await?;
                options.push(format!("--join={}", unpack!(invite, Invite { token })));
            }
            self.members[index].start(&options).await?;
        }
        let (mut client, backoff) = (self.client().await?, Backoff::default());
        loop {
            let nodes = unpack!(call_once(&mut client, &Request::Nodes).await?, Nodes { nodes });
            if nodes.iter().filter(|node| node.status == NodeHealth::Up).count() == NODES.len() {
                return Ok(());
            }
            self.check()?;
            backoff.wait().await;
        }
    }

    pub(super) fn home(&self) -> &LocalHome {
        &self.members[0].local
    }

    pub(super) async fn client(&self) -> Result<Client> {
        let LocalHome { home, environment, .. } = self.home();
        Ok(Client::connect(home, environment).await?)
    }

    /// Fails if a node has exited by itself.
    pub(super) fn check(&mut self) -> Result {
        self.members.iter_mut().try_for_each(Member::check)
    }

    pub(super) fn kill_victim(&mut self) -> Result {
        let Some(mut process) = self.members[VICTIM].process.take() else { return Ok(()) };
        process.kill().and_then(|()| process.wait()).map(drop).context("cannot kill a node")
    }

    /// Its home remembers its name, address and cluster.
    pub(super) async fn restart_victim(&mut self) -> Result {
        self.members[VICTIM].start(&[]).await
    }
}

impl Member {
    async fn start(&mut self, options: &[String]) -> Result {
        let (binary, home) = (os::binary_path()?, &self.local.home);
        let spawn = || {
            os::in_own_group(&mut Command::new(binary))
                .args(["serve", "--tethered"])
                .args(options)
                .envs(&self.local.environment.0)
                .current_dir(home.path())
                .stdin(Stdio::piped())
                .stdout(self.keep_alive.try_clone()?)
                .stderr(os::open_private(&home.log_path())?)
                .spawn()
        };
        self.process = Some(spawn().context(format!("cannot start the node {}", self.name))?);
        let backoff = Backoff::default();
        while self.local.try_connect().await?.is_none() {
            self.check()?;
            backoff.wait().await;
        }
        Ok(())
    }

    fn check(&mut self) -> Result {
        let Some(process) = &mut self.process else { return Ok(()) };
        let Some(status) = process.try_wait().context("cannot watch a node")? else { return Ok(()) };
        let cause = node::last_error(&self.local.home.log_path(), 0).unwrap_or_else(|| status.to_string());
        Err(Exit::Failed.because(format!("the node {} ended: {cause}", self.name)))
    }
}

impl Drop for Cluster {
    /// Closing a node's stdin shuts it down cleanly, with its kernels. All are closed before any is waited for.
    fn drop(&mut self) {
        let mut processes: Vec<Child> =
            self.members.iter_mut().filter_map(|node| node.process.take()).collect();
        processes.iter_mut().for_each(|process| drop(process.stdin.take()));
        for mut process in processes {
            // An error means that it has been waited for.
            let _ = process.wait();
            // Kill any child left over, such as a build of the Python environment.
            os::kill_group(process.id());
        }
    }
}
