//! `cargo run`, `scripts/archive.py` and `scripts/install.sh`.

use std::{
    env::consts::{ARCH, OS},
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
};

use crate::support::*;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const SERVER: &str = "
import http.server
server = http.server.HTTPServer(('127.0.0.1', 0), http.server.SimpleHTTPRequestHandler)
print(server.server_port, flush=True)
server.serve_forever()";

fn script(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts").join(name)
}

fn top() -> String {
    format!("troupe-{OS}-{ARCH}")
}

fn install(stage: &Stage, arguments: &[&str]) -> Command {
    let mut command = stage.program("sh");
    command.arg(script("install.sh")).args(arguments);
    command
}

fn version_in(stage: &Stage, folder: impl AsRef<Path>) -> String {
    Process::run(stage.program(stage.work.join(folder).join("troupe")).arg("--version")).ok()
}

/// A release in the working folder, whose `troupe` is a line of shell.
struct Release {
    archive: PathBuf,
    sum_file: PathBuf,
    sum: String,
}

impl Release {
    fn new(stage: &Stage, folder: &str, program: &str) -> Self {
        let (folder, file) = (stage.work.join(folder), format!("{}.tar.gz", top()));
        write(folder.join(top()).join("troupe"), format!("#!/bin/sh\n{program}\n"));
        Process::run(stage.program("tar").current_dir(&folder).args(["-czf", &file, &top()])).ok();
        let (archive, sum_file) = (folder.join(&file), folder.join(format!("{file}.sha256")));
        let digest = "import hashlib, sys; print(hashlib.sha256(open(sys.argv[1], 'rb').read()).hexdigest())";
        let sum = Process::run(stage.program(python()).args(["-c", digest]).arg(&archive)).ok();
        write(&sum_file, format!("{sum}  {file}\n"));
        Self { archive, sum_file, sum }
    }
}

#[test]
fn an_archive_of_this_binary_holds_its_notices_and_installs() {
    let stage = Stage::new();
    let archive = || {
        // It calls cargo, which needs the user's own environment.
        let mut command = Command::new(python());
        command.arg(script("archive.py")).args(["--binary", BINARY, "--output"]).arg(stage.work.join("dist"));
        command
    };
    Process::run(archive().args(["--tag", "v0.0.0"])).fails(1).has("the tag is v0.0.0");
    assert!(!stage.work.join("dist").exists());
    Process::run(archive().args(["--tag", &format!("v{VERSION}")])).ok();

    Process::run(stage.program("sh").args(["dist/install.sh", "dist"])).remarks().has("to your PATH");
    assert_eq!(version_in(&stage, stage.root.join("user/.local/bin")), format!("troupe {VERSION}"));

    Process::run(stage.program("tar").args(["-xzf", &format!("dist/{}.tar.gz", top())])).ok();
    let unpacked = |file: &str| read(stage.work.join(top()).join(file));
    unpacked("LICENSE").has("MIT");
    unpacked("README.md").has("# Troupe");
    unpacked("docs/install.md").has("install.sh");
    for file in ["troupe.bash", "_troupe", "troupe.fish"] {
        unpacked(&format!("completions/{file}")).has("spawn");
    }
    let notices = unpacked("THIRD-PARTY-NOTICES");
    notices.has("\nquinn ").has("\nractor ").has("Apache License").has("Mozilla Public License");
    assert!(!notices.contains("\nvt100 "), "only tests use it");
}

#[test]
fn an_upgrade_over_http_replaces_the_file_instead_of_writing_into_it() {
    let stage = Stage::new();
    let folder = "my tools/-bin é";
    Release::new(&stage, "old", "echo troupe 1");
    Release::new(&stage, "new", "echo troupe 2");
    let old = format!("file://{}/old", stage.work.display());
    Process::run(&mut install(&stage, &[&old, "--to", folder])).ok().has("Installed troupe 1");
    let installed = stage.work.join(folder).join("troupe");
    let running = fs::File::open(&installed).unwrap();
    let server = Process::start(stage.program(python()).args(["-c", SERVER]));
    let port = until_some("it listens", || server.stdout().strip_suffix('\n').map(str::to_owned));

    let missing = format!("http://127.0.0.1:{port}/none");
    Process::run(&mut install(&stage, &[&missing, "--to", folder])).fails(1).has("cannot get");
    assert_eq!(version_in(&stage, folder), "troupe 1");
    let new = format!("http://127.0.0.1:{port}/new/");
    Process::run(&mut install(&stage, &["--to", folder, &new])).remarks().has("HTTPS").has("troupe restart");

    assert_eq!(version_in(&stage, folder), "troupe 2");
    assert_ne!(running.metadata().unwrap().ino(), installed.metadata().unwrap().ino());
    assert_eq!(files_under(stage.work.join(folder)), [installed]);
}

#[test]
fn a_bad_release_leaves_the_installed_one_alone() {
    let stage = Stage::new();
    let good = Release::new(&stage, "good", "echo troupe 1");
    Process::run(&mut install(&stage, &["good", "--to", "bin"])).ok();
    let refused = |arguments: &[&str], cause: &str| {
        Process::run(install(&stage, arguments).args(["--to", "bin"])).fails(1).has(cause);
        assert_eq!(version_in(&stage, "bin"), "troupe 1");
        assert_eq!(files_under(stage.work.join("bin")).len(), 1);
        assert_eq!(fs::read_dir(stage.root.join("tmp")).unwrap().count(), 0);
    };

    let bad = Release::new(&stage, "bad", "touch ran; echo troupe 2");
    refused(&["bad", "--sha256", &good.sum], &format!("is {}, but should be {}", bad.sum, good.sum));
    write(&bad.archive, &fs::read(&bad.archive).unwrap()[..40]);
    refused(&["bad"], "but should be");
    for sum in ["", "<html>Not found</html>", &bad.sum[1..]] {
        write(&bad.sum_file, sum);
        refused(&["bad"], "holds no SHA-256 sum");
    }
    fs::remove_file(&bad.sum_file).unwrap();
    refused(&["bad"], "cannot get");
    assert!(!stage.work.join("ran").exists());

    Release::new(&stage, "foreign", "exit 126");
    refused(&["foreign"], "does not run here");
}

#[test]
fn a_sum_is_read_however_it_was_saved() {
    let stage = Stage::new();
    let Release { sum, sum_file, .. } = Release::new(&stage, "release", "echo troupe 1");
    for saved in [format!("\u{feff}{} *file\r\n", sum.to_uppercase()), format!("SHA256 (file) = {sum}")] {
        write(&sum_file, saved);
        Process::run(&mut install(&stage, &["release"])).ok();
    }
    fs::remove_file(sum_file).unwrap();
    Process::run(&mut install(&stage, &["release", "--sha256", &sum])).ok();
}

#[test]
fn bad_usage_says_what_to_give() {
    let stage = Stage::new();
    for (arguments, remedy) in [
        (&[][..], "give the URL or folder"),
        (&["release", "bin"], "goes after --to"),
        (&["release", "--to"], "--to needs a value"),
        (&["release", "--sha256", "abc"], "64 hexadecimal digits"),
        (&["release", "--force"], "no option --force"),
    ] {
        Process::run(&mut install(&stage, arguments)).fails(2).has(remedy);
    }
    Release::new(&stage, "release", "echo troupe 1");
    write(stage.work.join("bin/troupe/notes"), "kept");
    Process::run(&mut install(&stage, &["release", "--to", "bin"])).fails(1).has("is a folder");
    Process::run(&mut install(&stage, &["release", "--to", "bin/troupe/notes"])).fails(1).has("cannot write");
    assert_eq!(files_under(stage.work.join("bin")).len(), 1);
}

#[test]
fn cargo_run_knows_which_of_the_workspaces_binaries_is_meant() {
    let metadata = Command::new(env!("CARGO")).args(["metadata", "--no-deps", "--offline"]).output().unwrap();
    let metadata: serde_json::Value = serde_json::from_slice(&metadata.stdout).unwrap();
    let packages = metadata["packages"].as_array().unwrap();
    let defaults: Vec<_> = packages.iter().filter_map(|package| package["default_run"].as_str()).collect();
    assert_eq!(defaults, ["troupe"]);
}
