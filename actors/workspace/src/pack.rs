//! The file that carries commits between repositories: a version line, the commits whose parents are left
//! out, a blank line, and a git pack.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read, Seek, SeekFrom, Write},
    path::Path,
};

use troupe_protocol::workspace::{ObjectId, Wanted};

use crate::{
    Error, PACK_BYTES,
    error::At,
    git::{self, Repository, lines},
};

const VERSION: &str = "troupe pack 1";
const HEADER_BYTES: u64 = 1 << 20;

/// Writes the objects that `wanted` asks for. The history ends at the commits in `boundary`.
pub(crate) fn write(
    from: &Repository,
    wanted: &Wanted,
    boundary: &[ObjectId],
    target: &Path,
) -> Result<(), Error> {
    let mut revisions: String =
        wanted.shallow.iter().chain(boundary).map(|commit| format!("--shallow {commit}\n")).collect();
    revisions += &lines(&wanted.commits);
    // Captured commits have no parents, so git must be told to exclude their trees too.
    revisions.extend(
        from.existing_commits(&wanted.have)?.iter().map(|commit| format!("^{commit}\n^{commit}^{{tree}}\n")),
    );

    let mut file = File::create(target).at(target)?;
    write!(file, "{VERSION}\n{}\n", lines(boundary)).at(target)?;
    let pack = from.run(&["pack-objects", "--revs", "--stdout", "--quiet", "--delta-base-offset"]);
    pack.input(revisions).write_to(&mut file, PACK_BYTES - HEADER_BYTES)?.success()
}

/// Returns the boundary commits, and the file positioned at the start of the git pack.
pub(crate) fn open(path: &Path) -> Result<(Vec<ObjectId>, File), Error> {
    let mut file = File::open(path).at(path)?;
    let mut header = BufReader::new((&file).take(HEADER_BYTES)).lines().map_while(Result::ok);
    if header.next().as_deref() != Some(VERSION) {
        return Err(Error::UnknownPack);
    }
    let boundary: Vec<ObjectId> =
        header.take_while(|line| !line.is_empty()).map(|line| git::id(&line)).collect::<Result<_, _>>()?;
    let length = VERSION.len() + lines(&boundary).len() + 2;
    file.seek(SeekFrom::Start(length as u64)).at(path)?;
    Ok((boundary, file))
}
