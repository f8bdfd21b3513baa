//! Hosts in network namespaces, on a bridge that has a namespace of its own and leads nowhere else.
//!
//! Only nodes run inside. A command reaches its node through a file, so it needs no namespace.

use std::{ffi::OsStr, ops::Deref, process::Command};

use super::{BINARY, Home, Process, Stage, python, until};

/// The fields are dropped in this order, so the namespaces go last, even after a panic.
pub(crate) struct Network {
    _forwarder: Process,
    pub(crate) hosts: [Host; 3],
    _switch: Namespace,
}

/// It stands for its home, and its node is named after it.
pub(crate) struct Host {
    home: Home,
    pub(crate) name: &'static str,
    pub(crate) address: String,
    namespace: Namespace,
}

struct Namespace(String);

impl Network {
    /// The hosts `ash`, `birch` and `cedar`, each with the stage's model on its own loopback. None, after
    /// saying why, if this machine cannot make them.
    pub(crate) fn new(stage: &Stage) -> Option<Self> {
        let folder = stage.root.file_name().unwrap().to_str().unwrap().replace('.', "");
        let prefix = format!("troupe-{}-{folder}", std::process::id());
        let switch = Namespace::first(format!("{prefix}-switch"))
            .inspect_err(|why| super::skip(&format!("network namespaces, and so {why}")))
            .ok()?;
        switch.ip("link add name hub up type bridge");

        let hosts = [("ash", 1), ("birch", 2), ("cedar", 3)].map(|(name, number)| {
            let namespace = Namespace::new(format!("{prefix}-{name}")).unwrap();
            let address = format!("192.0.2.{number}");
            switch.ip(&format!("link add name {name} type veth peer name eth0 netns {}", namespace.0));
            switch.ip(&format!("link set {name} master hub up"));
            namespace.ip(&format!("address add {address}/24 dev eth0"));
            namespace.ip("link set eth0 up");
            namespace.ip("link set lo up");
            namespace.nft(FILTER);
            Host { home: stage.home(name), name, address, namespace }
        });

        let mut forward = Command::new(python());
        forward.args(["-c", include_str!("forward.py"), &stage.model.port().to_string()]);
        let mut forwarder = Process::start(forward.args(hosts.iter().map(|host| &host.namespace.0)));
        until("the model answers on every host", || {
            assert!(forwarder.is_running(), "{}", forwarder.stderr());
            !forwarder.stdout().is_empty()
        });
        Some(Self { _forwarder: forwarder, hosts, _switch: switch })
    }

    /// Serves all three as one cluster, and returns once each has a link to the others.
    pub(crate) fn cluster(&self) -> [Process; 3] {
        let [first, second, third] = &self.hosts;
        let nodes = [
            first.listen(&[]),
            second.listen(&["--join", &first.invite()]),
            third.listen(&["--join", &first.invite()]),
        ];
        self.until_linked();
        nodes
    }

    #[track_caller]
    pub(crate) fn until_linked(&self) {
        for host in &self.hosts {
            self.hosts.iter().for_each(|other| host.until_reaches(other, None));
        }
    }

    pub(crate) fn heal(&self) {
        self.hosts.iter().for_each(|host| drop(host.namespace.nft("flush chain ip faults input")));
    }
}

/// Packets are dropped where they arrive, so that the sender gets no error, as on a real network.
const FILTER: &str = "add table ip faults; add chain ip faults input { type filter hook input priority 0; }";

impl Host {
    /// Runs its node, and returns once that answers.
    #[track_caller]
    pub(crate) fn serve(&self, options: &[&str]) -> Process {
        let mut command = self.program("ip");
        command.args(["netns", "exec", &self.namespace.0, BINARY, "serve", "--name", self.name]);
        self.until_serving(Process::start(command.args(options)))
    }

    #[track_caller]
    pub(crate) fn listen(&self, options: &[&str]) -> Process {
        self.serve(&[&["--listen", &format!("{}:7400", self.address)], options].concat())
    }

    #[track_caller]
    pub(crate) fn invite(&self) -> String {
        self.ok(&["node", "invite"])
    }

    /// Waits until this host lists the other as up, by way of that relay or of none.
    #[track_caller]
    pub(crate) fn until_reaches(&self, other: &Self, relay: Option<&Self>) {
        let via = relay.map(|relay| relay.name);
        until(&format!("{} reaches {} via {via:?}", self.name, other.name), || {
            let node = self.node(other.name);
            node["status"] == "up" && node["via"].as_str() == via
        });
    }

    /// Drops all that comes from the other. What goes there still arrives.
    pub(crate) fn ignore(&self, other: &Self) {
        self.drop_packets(&format!("ip saddr {}", other.address));
    }

    pub(crate) fn part_from(&self, other: &Self) {
        self.ignore(other);
        other.ignore(self);
    }

    pub(crate) fn lose_percent(&self, percent: u8) {
        self.drop_packets(&format!("iifname eth0 numgen random mod 100 < {percent}"));
    }

    /// Since the last heal.
    pub(crate) fn dropped_packets(&self) -> u64 {
        let rules = self.namespace.nft("list chain ip faults input");
        let counts = rules.split("counter packets ").skip(1);
        counts.map(|rest| rest.split(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    }

    fn drop_packets(&self, matching: &str) {
        self.namespace.nft(&format!("add rule ip faults input {matching} counter drop"));
    }
}

impl Deref for Host {
    type Target = Home;

    fn deref(&self) -> &Home {
        &self.home
    }
}

impl Namespace {
    /// Also finds out whether this machine can do all that the others will need.
    fn first(name: String) -> Result<Self, String> {
        if !rustix::process::geteuid().is_root() {
            return Err("root".to_owned());
        }
        let namespace = Self::new(name).map_err(|fault| format!("`ip netns`, of iproute2: {fault}"))?;
        ip(["netns", "exec", &namespace.0, "nft", FILTER]).map_err(|fault| format!("nftables: {fault}"))?;
        Ok(namespace)
    }

    fn new(name: String) -> Result<Self, String> {
        ip(["netns", "add", &name]).map(|_| Self(name))
    }

    #[track_caller]
    fn ip(&self, words: &str) {
        ip(["-netns", &self.0].into_iter().chain(words.split(' '))).unwrap();
    }

    #[track_caller]
    fn nft(&self, commands: &str) -> String {
        ip(["netns", "exec", &self.0, "nft", commands]).unwrap()
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = ip(["netns", "delete", &self.0]);
    }
}

fn ip(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<String, String> {
    let output = Command::new("ip").args(arguments).output().map_err(|error| error.to_string())?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}
