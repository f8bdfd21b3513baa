//! Pairing codes and paired devices, as files in the home's `web` folder.
//!
//! Each is a file named by the hash of its secret. So the server and the commands need no lock between them: removing a
//! file uses up a code, or revokes a device.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use data_encoding::{BASE32_DNSSEC, HEXLOWER};
use ring::{
    digest::{SHA256, digest},
    rand::{SecureRandom, SystemRandom},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tempfile::NamedTempFile;
use troupe_protocol::Timestamp;
use troupe_runtime::{Home, is_locked, now};
use url::Url;

use crate::Error;

const CODE_LIFETIME: Duration = Duration::from_secs(600);
const DEVICES: usize = 100;
const ID_CHARS: usize = 8;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    pub id: String,
    /// What its browser said of itself.
    pub name: String,
    pub read_only: bool,
    pub paired: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Paired {
    #[serde(flatten)]
    pub device: Device,
    key_hash: String,
    #[serde(skip)]
    file: PathBuf,
}

/// What a device is given, once.
pub(crate) struct Secrets {
    /// For its cookie.
    pub token: String,
    /// For its requests. A browser sends a cookie to every port of a host, but keeps this for one origin.
    pub key: String,
}

#[derive(Serialize, Deserialize)]
struct Code {
    read_only: bool,
    expires: Timestamp,
}

/// While it lives, `troupe web pair` knows that a dashboard runs.
pub(crate) struct Serving(#[expect(dead_code, reason = "it holds a lock")] NamedTempFile);

pub struct Devices {
    folder: PathBuf,
}

impl Devices {
    pub fn of(home: &Home) -> Self {
        Self { folder: home.path().join("web") }
    }

    pub(crate) fn serve_at(&self, url: &Url) -> Result<Serving, Error> {
        let folder = self.folder.join("dashboards");
        let killed = files::<(Timestamp, String)>(&folder).filter(|(path, _)| !is_locked(path));
        killed.for_each(|(path, _)| drop(fs::remove_file(path)));
        let announce = || -> io::Result<Serving> {
            let mut file = new_file(&folder)?;
            // Before it can be read, or it could be taken for that of a killed dashboard.
            file.as_file().lock()?;
            file.write_all(&serde_json::to_vec(&(now(), url.as_str()))?)?;
            Ok(Serving(file))
        };
        announce().map_err(|error| Error::Store(folder, error))
    }

    /// A link with a new code, to the latest of the dashboards that run.
    pub fn link(&self, read_only: bool) -> Result<String, Error> {
        let dashboards = files::<(Timestamp, String)>(&self.folder.join("dashboards"));
        let running = dashboards.filter(|(path, _)| is_locked(path)).map(|(_, dashboard)| dashboard);
        let (_, url) = running.max().ok_or(Error::NotServing)?;
        Ok(format!("{url}#{}", self.new_code(read_only, now())?))
    }

    fn new_code(&self, read_only: bool, now: Timestamp) -> Result<String, Error> {
        let expired = files::<Code>(&self.folder.join("codes")).filter(|(_, code)| code.expires <= now);
        expired.for_each(|(path, _)| drop(fs::remove_file(path)));
        let code = secret::<10>()?;
        let expires = now.plus_millis(CODE_LIFETIME.as_millis() as u64);
        store(&self.file("codes", &code), &Code { read_only, expires })?;
        Ok(code)
    }

    /// None if the code is wrong, used or expired.
    pub(crate) fn pair(&self, code: &str, name: &str, now: Timestamp) -> Result<Option<Secrets>, Error> {
        // A code may be typed on a phone, with its capitals and spaces.
        let path = self.file("codes", &code.to_lowercase().split_whitespace().collect::<String>());
        let Some(Code { read_only, .. }) = load::<Code>(&path).filter(|code| now < code.expires) else {
            return Ok(None);
        };
        if self.list().len() >= DEVICES {
            return Err(Error::TooManyDevices(DEVICES));
        }
        match fs::remove_file(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            removed => removed.map_err(|error| Error::Store(path, error))?,
        }
        let (token, key) = (secret::<32>()?, secret::<32>()?);
        let id = hash(&token)[..ID_CHARS].to_owned();
        let device = Device { id, name: name.to_owned(), read_only, paired: now };
        let paired = Paired { device, key_hash: hash(&key), file: self.file("devices", &token) };
        store(&paired.file, &paired)?;
        Ok(Some(Secrets { token, key }))
    }

    pub(crate) fn find(&self, token: &str) -> Option<Paired> {
        let file = self.file("devices", token);
        load(&file).map(|paired| Paired { file, ..paired })
    }

    /// Oldest first.
    pub fn list(&self) -> Vec<Device> {
        let mut devices: Vec<Device> =
            files(&self.folder.join("devices")).map(|(_, device)| device).collect();
        devices.sort_by_key(|device| device.paired);
        devices
    }

    pub fn revoke(&self, id: &str) -> Result<Device, Error> {
        let folder = self.folder.join("devices");
        let found = files::<Device>(&folder).find(|(_, device)| device.id == id.trim());
        let (path, device) = found.ok_or_else(|| Error::NoDevice(id.to_owned()))?;
        // Synced, or a power cut could bring the device back.
        let removed = fs::remove_file(&path).and_then(|()| File::open(&folder)?.sync_all());
        removed.map(|()| device).map_err(|error| Error::Store(path, error))
    }

    fn file(&self, kind: &str, secret: &str) -> PathBuf {
        self.folder.join(kind).join(hash(secret) + ".json")
    }
}

fn secret<const BYTES: usize>() -> Result<String, Error> {
    let mut bytes = [0; BYTES];
    SystemRandom::new().fill(&mut bytes).map_err(|_| Error::Serve(io::Error::other("no random numbers")))?;
    Ok(BASE32_DNSSEC.encode(&bytes))
}

impl Paired {
    pub(crate) fn has_key(&self, key: &str) -> bool {
        hash(key) == self.key_hash
    }

    pub(crate) fn is_revoked(&self) -> bool {
        !self.file.exists()
    }
}

fn hash(secret: &str) -> String {
    HEXLOWER.encode(digest(&SHA256, secret.as_bytes()).as_ref())
}

fn load<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

fn files<T: DeserializeOwned>(folder: &Path) -> impl Iterator<Item = (PathBuf, T)> + use<T> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter_map(|path| load(&path).map(|value| (path, value)))
}

fn new_file(folder: &Path) -> io::Result<NamedTempFile> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    NamedTempFile::new_in(folder)
}

fn store(path: &Path, value: &impl Serialize) -> Result<(), Error> {
    let write = || {
        let mut file = new_file(path.parent().ok_or(ErrorKind::InvalidInput)?)?;
        file.write_all(&serde_json::to_vec(value)?)?;
        file.as_file().sync_all()?;
        Ok(file.persist(path).map(drop)?)
    };
    write().map_err(|error| Error::Store(path.to_owned(), error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_works_once_and_for_ten_minutes() {
        let home = tempfile::tempdir().unwrap();
        let devices = Devices::of(&Home::new(home.path()));
        let [late, timely] =
            [true, false].map(|read_only| devices.new_code(read_only, Timestamp(0)).unwrap());
        let pair = |code: &str, at| devices.pair(code, "phone", Timestamp(at)).unwrap();
        assert!(pair(&late, 600_000).is_none());
        let typed = format!(" {} {}\n", timely[..8].to_uppercase(), &timely[8..]);
        let secrets = pair(&typed, 599_999).unwrap();
        assert!(pair(&timely, 1).is_none());
        let paired = devices.find(&secrets.token).unwrap();
        assert!(paired.has_key(&secrets.key) && !paired.has_key(&secrets.token) && !paired.device.read_only);
    }
}
