//! A file's text, however an editor saved it.

use std::{fs, io, path::Path};

pub(crate) const MAX_BYTES: u64 = 1024 * 1024;

/// The text with `\n` line ends and no byte-order mark; empty if there is no such file.
pub(crate) fn read(file: &Path) -> io::Result<String> {
    let metadata = match fs::metadata(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(String::new()),
        other => other?,
    };
    // Reading a pipe or a device might never end.
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if metadata.len() > MAX_BYTES {
        return Err(io::Error::other("it is larger than the limit of 1 MiB"));
    }
    let text = decode(&fs::read(file)?);
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// Bytes that cannot be decoded become U+FFFD, which is harmless in a comment and refused in a value.
fn decode(bytes: &[u8]) -> String {
    let unit = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => u16::from_be_bytes,
        _ => return String::from_utf8_lossy(bytes).into_owned(),
    };
    String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
}
