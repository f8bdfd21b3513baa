use std::{
    fs::{self, Permissions},
    net::TcpListener,
    os::unix::{fs::PermissionsExt, net::UnixListener},
    process::Stdio,
};

use tempfile::TempDir;
use tokio::{io::AsyncReadExt, process::Command};
use troupe_net::local::HomeLock;

use super::{Health::*, *};
use crate::{
    node::{Node, NodeOptions},
    services::pythons::HOME_MARK,
    support::shutdown::Ending,
};

const KEY: &str = "sk-never-to-be-shown";

struct Patient {
    home: Home,
    environment: Environment,
    _folder: TempDir,
}

impl Patient {
    /// Its Python does not exist, which keeps that check quick.
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let environment = [("TROUPE_KERNEL_PYTHON", "/no/python"), ("THE_KEY", KEY)].into_iter().collect();
        Self { home: Home::new(folder.path().join("home")), environment, _folder: folder }
    }

    fn configure(&self, text: &str) {
        self.home.create().unwrap();
        fs::write(self.home.path().join("config.toml"), text).unwrap();
    }

    async fn start(&self) -> Node {
        let options = NodeOptions { environment: self.environment.clone(), ..NodeOptions::default() };
        Node::start(self.home.clone(), options).await.unwrap()
    }

    async fn expect(&self, fix: bool, check: &str, health: Health, words: &str) {
        let findings = examine(&self.home, &self.environment, fix).await;
        let fits =
            |found: &Finding| found.check == check && found.health == health && found.detail.contains(words);
        assert!(findings.iter().any(fits), "no {health:?} {check} with {words:?} in {findings:#?}");
        assert!(findings.iter().all(|found| !found.detail.contains(KEY)));
    }
}

#[tokio::test]
async fn a_home_that_does_not_exist_is_not_created() {
    let patient = Patient::new();
    patient.expect(true, "journal", Good, "none yet").await;
    patient.expect(true, "provider", Bad, "OPENAI_API_KEY").await;
    patient.expect(true, "python", Bad, "/no/python").await;
    assert!(!patient.home.path().exists());
}

#[tokio::test]
async fn the_configuration_and_its_folders_are_judged() {
    let patient = Patient::new();
    patient.configure("[repl]\ncell_timeot = 5\n");
    patient.expect(false, "configuration", Warning, "cell_timeout").await;
    patient.configure("[repl]\ncell_timeout = 'soon'\n");
    patient.expect(false, "configuration", Bad, "cell_timeout").await;
    patient
        .configure(&format!("[runtime]\nsession_dir = '{}/config.toml/s'\n", patient.home.path().display()));
    patient.expect(false, "disk", Bad, "session_dir").await;
}

#[tokio::test]
async fn a_provider_needs_its_key_and_a_server() {
    let mut patient = Patient::new();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let provider = |port| {
        format!("[provider]\nbase_url = 'http://127.0.0.1:{port}'\napi_key_env = 'THE_KEY'\nmodel = 'm'")
    };
    patient.configure(&provider(server.local_addr().unwrap().port()));
    patient.expect(false, "provider", Good, "accepts connections").await;

    // Bound, so that no one else gets the port, but not listening.
    let deaf = tokio::net::TcpSocket::new_v4().unwrap();
    deaf.bind(([127, 0, 0, 1], 0).into()).unwrap();
    patient.configure(&provider(deaf.local_addr().unwrap().port()));
    patient.expect(false, "provider", Bad, "cannot connect").await;
    patient.environment.0.remove("THE_KEY");
    patient.expect(false, "provider", Bad, "THE_KEY is unset").await;
}

#[tokio::test]
async fn a_server_on_this_machine_is_tried_in_spite_of_a_proxy() {
    let mut patient = Patient::new();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    patient.environment.0.insert("http_proxy".into(), format!("http://127.0.0.1:{port}"));
    // Servers print the second as their address.
    for host in ["localhost", "0.0.0.0"] {
        patient.configure(&format!(
            "[provider]\nbase_url = 'http://{host}:{port}'\napi_key_env = 'THE_KEY'\nmodel = 'm'"
        ));
        patient.expect(false, "provider", Good, "accepts connections").await;
    }
}

#[tokio::test]
async fn a_stale_socket_and_an_open_home_are_fixed() {
    let patient = Patient::new();
    patient.home.create().unwrap();
    let socket = patient.home.path().join(node::SOCKET_NAME);
    drop(UnixListener::bind(&socket).unwrap());
    patient.expect(false, "socket", Warning, "--fix").await;
    patient.expect(true, "socket", Fixed, "removed").await;
    assert!(!socket.exists());

    fs::set_permissions(patient.home.path(), Permissions::from_mode(0o755)).unwrap();
    patient.expect(false, "permissions", Warning, "--fix").await;
    patient.expect(true, "permissions", Fixed, "").await;
    assert_eq!(patient.home.path().metadata().unwrap().permissions().mode() & 0o777, 0o700);
}

#[tokio::test]
async fn a_lock_with_no_node_behind_it_is_reported() {
    let patient = Patient::new();
    let _lock = HomeLock::try_acquire(patient.home.path()).unwrap();
    patient.expect(true, "lock", Bad, "does not answer").await;
}

#[tokio::test]
async fn strays_of_this_home_are_ended_and_no_others() {
    let patient = Patient::new();
    let start = async |mark: &std::path::Path| {
        let mut command = Command::new("sh");
        command.args(["-c", "echo; read line"]).env(HOME_MARK, mark).kill_on_drop(true);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdout.as_mut().unwrap().read_u8().await.unwrap();
        child
    };
    let (mut ours, mut other) =
        (start(patient.home.path()).await, start(&patient.home.path().join("2")).await);
    patient.expect(false, "processes", Bad, &format!("pid {} ", ours.id().unwrap())).await;
    assert!(ours.try_wait().unwrap().is_none());
    patient.expect(true, "processes", Fixed, "ended").await;
    assert_eq!(ours.wait().await.unwrap().code(), None);
    assert!(other.try_wait().unwrap().is_none());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_running_node_makes_way_for_a_repair() {
    let patient = Patient::new();
    let node = patient.start().await;
    patient.expect(true, "lock", Good, "held by node").await;
    patient.expect(true, "journal", Good, "sound").await;

    let journal = rusqlite::Connection::open(patient.home.journal_path()).unwrap();
    journal.execute("INSERT INTO facts VALUES ('member', 'x', '{torn')", []).unwrap();
    drop(journal);
    patient.expect(false, "journal", Bad, "members").await;
    let host = async {
        assert_eq!(node.ended().await, Ending::Restart);
        node.stop().await;
    };
    tokio::join!(host, patient.expect(true, "journal", Fixed, "The original is in"));

    let node = patient.start().await;
    patient.expect(false, "journal", Good, "sound").await;
    node.stop().await;
}

#[tokio::test]
async fn a_blank_newer_or_damaged_cluster_file_is_reported_and_left_alone() {
    let patient = Patient::new();
    patient.home.create().unwrap();
    let path = patient.home.cluster_path();
    assert_eq!(cluster::check(&patient.home).await, None);
    assert!(!path.exists());

    fs::write(&path, []).unwrap();
    patient.expect(true, "cluster", Warning, "yet to fetch").await;
    rusqlite::Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
    patient.expect(true, "cluster", Bad, "Upgrade").await;
    fs::write(&path, [7; 4096]).unwrap();
    patient.expect(true, "cluster", Bad, "move it away").await;
    assert_eq!(fs::read(&path).unwrap(), [7; 4096]);
}
