//! Runs git so that the user's configuration and environment cannot change what it does.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Read, Write},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Arc,
    thread,
};

use troupe_protocol::{
    environment::{Environment, expand_home},
    workspace::ObjectId,
};
use which::which_in_global;

use crate::Error;

/// The oldest git that has `merge-tree --write-tree`.
pub(crate) const MIN_VERSION: (u32, u32) = (2, 38);
const USUAL_PATH: &str = "/usr/bin:/bin";
const OUTPUT_BYTES: u64 = 256 << 20;
const MESSAGE_CHARS: usize = 2000;

/// The only variables that git inherits from the node.
const INHERITED: [&str; 6] =
    ["PATH", "HOME", "XDG_CONFIG_HOME", "TMPDIR", "LD_LIBRARY_PATH", "DEVELOPER_DIR"];
const VARIABLES: [(&str, &str); 15] = [
    ("LC_ALL", "C"),
    ("GIT_CONFIG_GLOBAL", "/dev/null"),
    ("GIT_CONFIG_NOSYSTEM", "1"),
    ("GIT_ATTR_NOSYSTEM", "1"),
    ("GIT_OPTIONAL_LOCKS", "0"),
    ("GIT_NO_REPLACE_OBJECTS", "1"),
    ("GIT_DEFAULT_REF_FORMAT", "files"),
    // A partial clone would fetch what it lacks.
    ("GIT_NO_LAZY_FETCH", "1"),
    ("GIT_ALLOW_PROTOCOL", "none"),
    // A fixed author and date, so the same files always give the same commit id.
    ("GIT_AUTHOR_NAME", "Troupe"),
    ("GIT_AUTHOR_EMAIL", "troupe@localhost"),
    ("GIT_AUTHOR_DATE", "946684800 +0000"),
    ("GIT_COMMITTER_NAME", "Troupe"),
    ("GIT_COMMITTER_EMAIL", "troupe@localhost"),
    ("GIT_COMMITTER_DATE", "946684800 +0000"),
];
const SETTINGS: [&str; 13] = [
    "core.hooksPath=/dev/null",
    // Newer gits also find hooks in a repository's settings. These are the events that our commands fire.
    "hook.post-index-change.enabled=false",
    "hook.reference-transaction.enabled=false",
    "core.attributesFile=/dev/null",
    "core.fsmonitor=false",
    "core.quotePath=false",
    "core.protectHFS=true",
    "core.fsync=committed,reference",
    "core.fsyncMethod=batch",
    "merge.directoryRenames=false",
    // With these two on, git saves time by also sending objects that the other side already has.
    "pack.useSparse=false",
    "pack.useBitmaps=false",
    "gc.auto=0",
];

/// The git program, known to be new enough.
#[derive(Debug, Clone)]
pub struct Git {
    /// An absolute path. With a bare name and a new environment, `Command` would fork the node and stall it.
    program: PathBuf,
    environment: Arc<Environment>,
    /// The user's own settings that are passed on, as `key=value`.
    preferences: Vec<String>,
}

impl Git {
    pub fn find(environment: &Environment) -> Result<Self, Error> {
        let path = environment.get("PATH").unwrap_or(USUAL_PATH);
        let program = which_in_global("git", Some(path)).into_iter().flatten().find(|git| git.is_absolute());
        let program = program.ok_or_else(|| Error::NoGit(io::Error::other("it is not on the PATH")))?;
        let git = Self { program, environment: Arc::new(environment.clone()), preferences: Vec::new() };
        let found = git.run(Path::new("/"), &["version"]).text()?;
        let mut numbers = found.split([' ', '.']).skip(2).map(|number| number.parse::<u32>().ok());
        match numbers.next().flatten().zip(numbers.next().flatten()) {
            Some(version) if version >= MIN_VERSION => Ok(git),
            _ => Err(Error::OldGit { found }),
        }
    }

    /// Adds the user's ignore file and trusted folders, as configured for `folder`.
    pub(crate) fn for_folder(&self, folder: &Path) -> Self {
        Self {
            preferences: self.user_settings(folder, r"^(core\.excludesfile|safe\.directory)$"),
            ..self.clone()
        }
    }

    /// The ignore file that the user has for all repositories. Call [`Self::for_folder`] first.
    pub(crate) fn global_excludes(&self) -> Option<PathBuf> {
        let home = self.environment.get("HOME").map(Path::new);
        match self.preferences.iter().rev().find_map(|pair| pair.strip_prefix("core.excludesfile=")) {
            Some(path) => Some(expand_home(path, home)),
            None => {
                let config = self.environment.get("XDG_CONFIG_HOME").map(PathBuf::from);
                Some(config.or(home.map(|home| home.join(".config")))?.join("git/ignore"))
            }
        }
    }

    /// Turns off the filters that the repository around `folder` defines, since `status` would run them.
    pub(crate) fn without_filters(mut self, folder: &Path) -> Self {
        let defined = self.user_settings(folder, r"^filter\..*\.(clean|process|required)$");
        self.preferences
            .extend(defined.iter().filter_map(|pair| Some(format!("{}=", pair.split_once('=')?.0))));
        self
    }

    /// The user's settings that match the regex `keys`. Empty if git cannot read the configuration.
    pub(crate) fn user_settings(&self, folder: &Path, keys: &str) -> Vec<String> {
        let mut command = self.bare_command(folder);
        let global = self.environment.get("GIT_CONFIG_GLOBAL");
        command.envs(global.map(|file| ("GIT_CONFIG_GLOBAL", file)));
        let output = command.args(["config", "--includes", "-z", "--get-regexp", keys]).output();
        let output = output.map(|output| output.stdout).unwrap_or_default();
        fields(&output).map(|pair| String::from_utf8_lossy(pair).replacen('\n', "=", 1)).collect()
    }

    pub(crate) fn run(&self, folder: &Path, arguments: &[&str]) -> GitCommand {
        let mut command = self.bare_command(folder);
        command.envs(VARIABLES);
        for setting in SETTINGS.into_iter().chain(self.preferences.iter().map(String::as_str)) {
            command.args(["-c", setting]);
        }
        command.args(arguments).stdin(Stdio::piped());
        GitCommand {
            command,
            name: arguments.first().copied().unwrap_or_default().to_owned(),
            input: Vec::new(),
        }
    }

    fn bare_command(&self, folder: &Path) -> Command {
        let mut command = Command::new(&self.program);
        let inherited = INHERITED.into_iter().filter_map(|name| Some((name, self.environment.get(name)?)));
        command.env_clear().envs(inherited).current_dir(folder);
        command
    }
}

/// A git directory. It is always passed as `GIT_DIR`, so git never discovers another.
#[derive(Debug, Clone)]
pub(crate) struct Repository {
    pub(crate) git: Git,
    pub(crate) path: PathBuf,
    /// The object directory, if it is not the repository's own.
    pub(crate) objects: Option<PathBuf>,
}

impl Repository {
    pub(crate) fn new(git: &Git, path: PathBuf) -> Self {
        Self { git: git.clone(), path, objects: None }
    }

    pub(crate) fn run(&self, arguments: &[&str]) -> GitCommand {
        let mut run = self.git.run(&self.path, arguments).env("GIT_DIR", &self.path);
        run.command.envs(self.objects.iter().map(|objects| ("GIT_OBJECT_DIRECTORY", objects)));
        run
    }

    /// The commits at which its history is cut off.
    pub(crate) fn shallow(&self) -> Vec<ObjectId> {
        let listed = std::fs::read_to_string(self.path.join("shallow")).unwrap_or_default();
        listed.lines().filter_map(ObjectId::parse).collect()
    }

    pub(crate) fn existing_commits(&self, commits: &[ObjectId]) -> Result<Vec<ObjectId>, Error> {
        let found =
            self.run(&["cat-file", "--batch-check=%(objecttype) %(objectname)"]).input(lines(commits));
        Ok(found.text()?.lines().filter_map(|line| ObjectId::parse(line.strip_prefix("commit ")?)).collect())
    }

    pub(crate) fn commit(&self, tree: &str, parent: Option<&ObjectId>) -> Result<ObjectId, Error> {
        let mut arguments = vec!["commit-tree", "-m", "The files of a workspace", tree];
        arguments.extend(parent.into_iter().flat_map(|parent| ["-p", parent.as_str()]));
        self.run(&arguments).id()
    }
}

pub(crate) struct GitCommand {
    command: Command,
    name: String,
    input: Vec<u8>,
}

pub(crate) struct Exit {
    pub(crate) code: Option<i32>,
    /// The output passed the limit, so git was killed.
    pub(crate) truncated: bool,
    /// The error to report if the caller treats this exit as a failure.
    pub(crate) failure: Error,
}

impl Exit {
    pub(crate) fn success(self) -> Result<(), Error> {
        if self.code == Some(0) && !self.truncated { Ok(()) } else { Err(self.failure) }
    }
}

impl GitCommand {
    pub(crate) fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub(crate) fn within(mut self, folder: &Path) -> Self {
        self.command.current_dir(folder);
        self
    }

    pub(crate) fn input(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: input.into(), ..self }
    }

    pub(crate) fn input_file(mut self, file: File) -> Self {
        self.command.stdin(file);
        self
    }

    pub(crate) fn bytes(self) -> Result<Vec<u8>, Error> {
        let mut output = Vec::new();
        self.write_to(&mut output, OUTPUT_BYTES)?.success().map(|()| output)
    }

    pub(crate) fn done(self) -> Result<(), Error> {
        self.bytes().map(drop)
    }

    pub(crate) fn text(self) -> Result<String, Error> {
        Ok(String::from_utf8_lossy(&self.bytes()?).trim_end_matches('\n').to_owned())
    }

    pub(crate) fn path(self) -> Result<PathBuf, Error> {
        let output = self.bytes()?;
        Ok(as_path(output.strip_suffix(b"\n").unwrap_or(&output)).to_owned())
    }

    pub(crate) fn id(self) -> Result<ObjectId, Error> {
        id(&self.text()?)
    }

    pub(crate) fn write_to(self, output: &mut impl Write, limit: u64) -> Result<Exit, Error> {
        let Self { mut command, name, input } = self;
        let failure = |message: String| Error::Git { command: name.clone(), message };
        let spawned = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.map_err(|source| match command.get_current_dir() {
            Some(folder) if !folder.is_dir() => Error::Io { path: folder.to_owned(), source },
            _ => Error::NoGit(source),
        })?;
        let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let exit = thread::scope(|scope| {
            // A write error is ignored: if git stops reading, its stderr says why.
            scope.spawn(move || stdin.map(|mut stdin| stdin.write_all(&input)));
            let stderr_text = scope.spawn(move || stderr.map(stderr_tail).unwrap_or_default());
            let truncated = stdout.map_or(Ok(false), |mut stdout| {
                io::copy(&mut stdout.by_ref().take(limit), output)?;
                Ok::<_, io::Error>(stdout.read(&mut [0])? > 0)
            });
            if !matches!(truncated, Ok(false)) {
                let _ = child.kill();
            }
            let (status, truncated) = (child.wait()?, truncated?);
            let message = match stderr_text.join().unwrap_or_default() {
                _ if truncated => format!("its output is past the limit of {} MiB", limit >> 20),
                empty if empty.is_empty() => status.to_string(),
                stderr_text => stderr_text,
            };
            Ok(Exit { code: status.code(), truncated, failure: failure(message) })
        });
        exit.map_err(|error: io::Error| failure(error.to_string()))
    }
}

fn stderr_tail(mut stderr: impl Read) -> String {
    let mut bytes = Vec::new();
    let _ = stderr.read_to_end(&mut bytes);
    let tail = &bytes[bytes.len().saturating_sub(MESSAGE_CHARS)..];
    String::from_utf8_lossy(tail).trim().to_owned()
}

pub(crate) fn id(text: &str) -> Result<ObjectId, Error> {
    ObjectId::parse(text).ok_or_else(|| Error::invalid("git id", text))
}

/// The hash algorithm, told by the id's length.
pub(crate) fn object_format(id: &ObjectId) -> &'static str {
    if id.as_str().len() == 64 { "sha256" } else { "sha1" }
}

/// The items of a `-z` listing.
pub(crate) fn fields(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|&byte| byte == 0).filter(|field| !field.is_empty())
}

/// Input for a `-z --stdin` command.
pub(crate) fn joined<'a>(paths: impl IntoIterator<Item = &'a Path>) -> Vec<u8> {
    paths.into_iter().flat_map(|path| path.as_os_str().as_bytes().iter().chain(&[0])).copied().collect()
}

pub(crate) fn lines<'a>(ids: impl IntoIterator<Item = &'a ObjectId>) -> String {
    ids.into_iter().map(|id| format!("{id}\n")).collect()
}

pub(crate) fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn git_is_started_by_its_whole_path() {
        let git =
            Git::find(&Environment::from_iter([("PATH", std::env::var("PATH").unwrap().as_str())])).unwrap();
        assert!(Path::new(git.bare_command(Path::new("/")).get_program()).is_absolute());
    }
}
