//! All of the doctor that depends on the operating system.

use std::{
    ffi::OsStr,
    fs::{self, Permissions},
    io,
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::Path,
    process::Command,
};

pub(super) use rustix::process::Signal;
use rustix::{fs::Access, process::Pid};

const OTHERS: u32 = 0o077;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Process {
    pub(super) pid: u32,
    pub(super) parent: u32,
    pub(super) group: u32,
    pub(super) name: String,
    pub(super) is_marked: bool,
}

pub(super) fn is_open_to_others(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.permissions().mode() & OTHERS != 0)
}

pub(super) fn make_private(path: &Path) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(path.metadata()?.permissions().mode() & !OTHERS))
}

/// The room that this user has in a folder. It is an error if they cannot write there.
pub(super) fn writable_bytes(folder: &Path) -> io::Result<u64> {
    if !folder.is_dir() {
        return Err(io::ErrorKind::NotADirectory.into());
    }
    rustix::fs::access(folder, Access::WRITE_OK | Access::EXEC_OK)?;
    let disk = rustix::fs::statvfs(folder)?;
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
}

#[cfg(target_os = "linux")]
pub(super) fn is_on_network(path: &Path) -> bool {
    /// NFS, SMB, CIFS, SMB2, 9P, Ceph, AFS and Lustre, as `statfs(2)` numbers them.
    const KINDS: [u32; 8] =
        [0x6969, 0x517B, 0xFF53_4D42, 0xFE53_4D42, 0x0102_1997, 0x00C3_6400, 0x5346_414F, 0x0BD0_0BD0];
    rustix::fs::statfs(path).is_ok_and(|found| KINDS.contains(&(found.f_type as u32)))
}

#[cfg(not(target_os = "linux"))]
pub(super) fn is_on_network(path: &Path) -> bool {
    const MNT_LOCAL: u32 = 0x1000;
    rustix::fs::statfs(path).is_ok_and(|found| found.f_flags & MNT_LOCAL == 0)
}

/// One that has ended meanwhile is no error.
pub(super) fn signal(pid: u32, signal: Signal) {
    if let Some(pid) = i32::try_from(pid).ok().and_then(Pid::from_raw) {
        let _ = rustix::process::kill_process(pid, signal);
    }
}

/// The live processes. Those that were started with `variable` naming `folder` are marked.
pub(super) fn processes(variable: &str, folder: &Path) -> io::Result<Vec<Process>> {
    let prefix = format!("{variable}=");
    if cfg!(target_os = "linux") {
        let pids =
            fs::read_dir("/proc")?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        return Ok(pids.filter_map(|pid| from_proc(pid, &prefix, folder)).collect());
    }
    let listed = Command::new("/bin/ps").args(["-AEww", "-opid=,ppid=,pgid=,state=,command="]).output()?;
    if !listed.status.success() {
        return Err(io::Error::other(format!("`ps` failed ({})", listed.status)));
    }
    Ok(String::from_utf8_lossy(&listed.stdout)
        .lines()
        .filter_map(|line| from_ps(line, &prefix, folder))
        .collect())
}

fn from_proc(pid: u32, prefix: &str, folder: &Path) -> Option<Process> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
    let mut fields = rest.split_whitespace();
    fields.next().filter(|&state| state != "Z")?;
    let (parent, group) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
    // Another user's process cannot be read, and must not be killed.
    let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    let mut values =
        environment.split(|&byte| byte == 0).filter_map(|pair| pair.strip_prefix(prefix.as_bytes()));
    let is_marked = values.any(|value| is_same_folder(Path::new(OsStr::from_bytes(value)), folder));
    Some(Process { pid, parent, group, name: name.to_owned(), is_marked })
}

/// `ps` joins arguments and variables with spaces, so a value ends where the next `NAME=` begins.
fn from_ps(line: &str, prefix: &str, folder: &Path) -> Option<Process> {
    let mut fields = line.split_whitespace();
    let mut number = || fields.next()?.parse().ok();
    let (pid, parent, group) = (number()?, number()?, number()?);
    fields.next().filter(|state| !state.starts_with('Z'))?;
    let name = fields.next()?.rsplit('/').next()?.to_owned();
    let is_marked = line.rsplit_once(&format!(" {prefix}")).is_some_and(|(_, rest)| {
        let words =
            rest.split(' ').enumerate().take_while(|(index, word)| *index == 0 || !word.contains('='));
        is_same_folder(Path::new(&words.map(|(_, word)| word).collect::<Vec<_>>().join(" ")), folder)
    });
    Some(Process { pid, parent, group, name, is_marked })
}

fn is_same_folder(marked: &Path, folder: &Path) -> bool {
    let resolved = || marked.canonicalize().ok().zip(folder.canonicalize().ok());
    marked == folder || (marked.is_absolute() && resolved().is_some_and(|(one, other)| one == other))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_of_ps_is_marked_by_the_whole_value_alone() {
        let parse = |tail: &str| from_ps(&format!("  71     1    70 {tail}"), "MARK=", Path::new("/my home"));
        let expected = Process { pid: 71, parent: 1, group: 70, name: "sleep".to_owned(), is_marked: true };
        assert_eq!(parse("Ss   /bin/sleep 9 A=1 MARK=/my home B=2"), Some(expected));
        for tail in ["S sleep MARK=/my home two B=2", "S sleep MARK=/my", "S sleep NOT_MARK=/my home"] {
            assert!(!parse(tail).unwrap().is_marked, "{tail}");
        }
        assert_eq!(parse("Z (sleep)"), None);
    }
}
