//! The last known modes of a folder's private files. git keeps none, and a file that comes back must stay private.

use std::{collections::BTreeMap, fs, os::unix::ffi::OsStrExt, path::PathBuf};

use data_encoding::HEXLOWER;

use crate::{Error, Project, git::as_path, object_stores::name_for, scan::Scan};

pub(crate) type Modes = BTreeMap<PathBuf, u32>;

impl Project {
    pub(crate) fn private_modes(&self) -> Modes {
        let entry = |line: &str| {
            let (mode, path) = line.split_once(' ')?;
            Some((
                as_path(&HEXLOWER.decode(path.as_bytes()).ok()?).to_owned(),
                u32::from_str_radix(mode, 8).ok()?,
            ))
        };
        fs::read_to_string(self.modes_file()).unwrap_or_default().lines().filter_map(entry).collect()
    }

    /// The caller holds the store's lock. A path that is gone keeps its entry.
    pub(crate) fn note_modes(&self, scan: &Scan) -> Result<(), Error> {
        let known = self.private_modes();
        let mut modes = known.clone();
        modes.retain(|path, _| !self.view.top.join(path).exists());
        modes.extend(scan.private.iter().map(|(path, &mode)| (path.into(), mode)));
        let lines = modes
            .iter()
            .map(|(path, mode)| format!("{mode:o} {}\n", HEXLOWER.encode(path.as_os_str().as_bytes())));
        if modes == known {
            Ok(())
        } else {
            self.store.replace(&self.modes_file(), &lines.collect::<String>())
        }
    }

    fn modes_file(&self) -> PathBuf {
        self.store.repository.path.join(format!("modes-{}", name_for(self.view.top.as_os_str().as_bytes())))
    }
}
