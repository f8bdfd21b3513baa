//! All that an agent takes along, as one tar archive: its records, its context and its session folder.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, BufWriter, Write},
    path::{Path, PathBuf},
};

use troupe_core::Event;
use troupe_protocol::Timestamp;

use crate::{
    storage::staging::{BYTES, CONTEXT, SESSION},
    support::files,
};

const RECORDS: &str = "records.jsonl";

pub(super) fn pack(
    archive: &Path,
    records: &[(Timestamp, Event)],
    context: &Path,
    session: &Path,
) -> io::Result<()> {
    archive.parent().map_or(Ok(()), files::create_private_dir)?;
    let mut builder = tar::Builder::new(BufWriter::new(files::private().truncate(true).open(archive)?));
    builder.follow_symlinks(false);
    let mut lines = Vec::new();
    for record in records {
        serde_json::to_writer(&mut lines, record)?;
        lines.push(b'\n');
    }
    let mut header = tar::Header::new_gnu();
    header.set_size(lines.len() as u64);
    header.set_mode(0o600);
    builder.append_data(&mut header, RECORDS, lines.as_slice())?;

    let mut bytes = lines.len() as u64;
    for (source, name) in [(context, CONTEXT), (session, SESSION)] {
        for entry in files::walk(source) {
            let entry = entry?;
            let path = entry.path();
            bytes += entry.metadata()?.len();
            if bytes > BYTES {
                let limit = BYTES >> 30;
                return Err(io::Error::other(format!(
                    "its files are past the limit of {limit} GiB; remove some from {}",
                    session.display()
                )));
            }
            let below = path.strip_prefix(source).map_err(io::Error::other)?;
            builder.append_path_with_name(path, Path::new(name).iter().chain(below).collect::<PathBuf>())?;
        }
    }
    builder.into_inner()?.flush()
}

/// `tar` keeps every entry inside `folder`, whatever its path and whatever links come before it.
pub(super) fn unpack(archive: &Path, folder: &Path) -> io::Result<()> {
    files::create_private_dir(&folder.join(SESSION))?;
    tar::Archive::new(BufReader::new(File::open(archive)?)).unpack(folder)?;
    match fs::symlink_metadata(folder.join(SESSION))?.is_dir() {
        true => Ok(()),
        false => Err(io::Error::other("the archive's session is no folder")),
    }
}

pub(super) fn records(folder: &Path) -> io::Result<Vec<(Timestamp, Event)>> {
    BufReader::new(File::open(folder.join(RECORDS))?)
        .lines()
        .map(|line| Ok(serde_json::from_str(&line?)?))
        .collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn modes_links_and_records_arrive_and_a_socket_is_left() {
        let top = tempfile::tempdir().unwrap();
        let [session, archive, arrived] = ["old", "archive", "new"].map(|name| top.path().join(name));
        fs::create_dir_all(session.join("work/空")).unwrap();
        fs::write(session.join("work/run"), [0, 255]).unwrap();
        fs::set_permissions(session.join("work/run"), fs::Permissions::from_mode(0o755)).unwrap();
        symlink("/nowhere", session.join("link")).unwrap();
        let _socket = std::os::unix::net::UnixListener::bind(session.join("socket")).unwrap();
        let sent = vec![(Timestamp(1), Event::Sealed)];

        pack(&archive, &sent, &top.path().join("no context"), &session).unwrap();
        unpack(&archive, &arrived).unwrap();
        files::make_durable(&arrived).unwrap();

        assert_eq!(records(&arrived).unwrap(), sent);
        let session = arrived.join(SESSION);
        assert_eq!(fs::read(session.join("work/run")).unwrap(), [0, 255]);
        assert_eq!(fs::metadata(session.join("work/run")).unwrap().permissions().mode() & 0o777, 0o755);
        assert_eq!(fs::read_link(session.join("link")).unwrap(), Path::new("/nowhere"));
        assert!(session.join("work/空").is_dir() && !session.join("socket").exists());
    }

    #[test]
    fn an_entry_cannot_leave_the_folder_through_a_link() {
        let top = tempfile::tempdir().unwrap();
        let [outside, archive, arrived] = ["outside", "archive", "new"].map(|name| top.path().join(name));
        fs::create_dir(&outside).unwrap();
        let mut builder = tar::Builder::new(File::create(&archive).unwrap());
        let mut header = tar::Header::new_gnu();
        header.set_size(0);
        header.set_entry_type(tar::EntryType::Symlink);
        builder.append_link(&mut header, "session/door", &outside).unwrap();
        let mut header = tar::Header::new_gnu();
        header.set_size(0);
        builder.append_data(&mut header, "session/door/planted", io::empty()).unwrap();
        builder.finish().unwrap();

        assert!(unpack(&archive, &arrived).is_err());
        assert!(!outside.join("planted").exists());
    }
}
