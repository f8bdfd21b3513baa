//! A job's files in `jobs/` of the session folder: `ID.log` with its output, and `ID.json` once it has ended.
//! Every call blocks on the disk.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
};

use troupe_protocol::jobs::{JobEnd, JobId};

use crate::Folder;

/// A log that reaches this size is cut in the middle, down to its head and its tail.
const LOG_BYTES: u64 = 16 << 20;
const HEAD_BYTES: u64 = 1 << 20;
const TAIL_BYTES: u64 = 7 << 20;
const CUT: &str = "\n[... the log reached its limit of 16 MiB, so output is cut here ...]\n";
const LONGEST_END: u64 = 1024;

#[derive(Debug, Clone)]
pub struct JobFiles {
    session_dir: PathBuf,
    id: JobId,
}

impl JobFiles {
    pub const FOLDER: &str = "jobs";

    pub fn new(session_dir: impl AsRef<Path>, id: JobId) -> Self {
        Self { session_dir: session_dir.as_ref().to_owned(), id }
    }

    /// A log is replaced when it is cut, so one who follows it must open it again.
    pub fn open_log(&self) -> io::Result<File> {
        self.folder()?.read(self.name("log"))
    }

    /// The last bytes of the log, or nothing if it cannot be read.
    pub fn tail(&self, bytes: usize) -> String {
        let read = || {
            let (mut log, mut tail) = (self.open_log()?, Vec::new());
            log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(bytes as u64)))?;
            log.take(bytes as u64).read_to_end(&mut tail).map(|_| tail)
        };
        String::from_utf8_lossy(&read().unwrap_or_default()).into_owned()
    }

    /// How a job that the keeper no longer holds has ended.
    pub fn end(&self) -> JobEnd {
        let file = self.folder().and_then(|folder| folder.read(self.name("json")));
        file.ok()
            .and_then(|file| serde_json::from_reader(file.take(LONGEST_END)).ok())
            .unwrap_or(JobEnd::LOST)
    }

    pub(super) fn write_end(&self, end: &JobEnd) -> io::Result<()> {
        self.folder()?.create(self.name("json"))?.write_all(&serde_json::to_vec(end)?)
    }

    pub(super) fn create_log(&self) -> io::Result<File> {
        Folder::open(&self.session_dir)?.make_folder(Self::FOLDER)?.create(self.name("log"))
    }

    /// Returns the file to append to from now on.
    pub(super) fn append(&self, mut log: File, text: &str) -> io::Result<File> {
        log.write_all(text.as_bytes())?;
        if log.metadata()?.len() < LOG_BYTES {
            return Ok(log);
        }
        let folder = self.folder()?;
        let mut shorter = folder.create(self.name("tmp"))?;
        let mut part = |start, bytes| {
            let mut part = Vec::new();
            log.seek(start)?;
            (&log).take(bytes).read_to_end(&mut part)?;
            // A cut may split a character.
            Ok::<_, io::Error>(String::from_utf8_lossy(&part).into_owned())
        };
        let (head, tail) = (
            part(SeekFrom::Start(0), HEAD_BYTES)?,
            part(SeekFrom::End(-TAIL_BYTES.cast_signed()), TAIL_BYTES)?,
        );
        [&head, CUT, &tail].iter().try_for_each(|text| shorter.write_all(text.as_bytes()))?;
        folder.rename(&self.name("tmp"), &self.name("log")).map(|()| shorter)
    }

    fn folder(&self) -> io::Result<Folder> {
        Folder::open(&self.session_dir)?.folder(Self::FOLDER)
    }

    fn name(&self, extension: &str) -> String {
        format!("{}.{extension}", self.id)
    }
}
