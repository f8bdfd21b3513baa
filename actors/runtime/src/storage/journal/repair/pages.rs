//! Reading rows straight from the pages of a SQLite file, as <https://sqlite.org/fileformat.html> lays
//! them out.
//!
//! SQLite reaches a row only through the header, the schema and every page above it, so one bad page can
//! hide the whole journal. Here each page is read by itself, and a bad one costs only its own rows.

use std::{collections::HashMap, fs::File, io, os::unix::fs::FileExt, path::Path};

use bytes::Buf;

use super::unless_absent;
use crate::storage::journal::schema::{PAGE_BYTES, beside};

const MAGIC: &[u8] = b"SQLite format 3\0";
const HEADER_BYTES: usize = 100;
const USER_VERSION_AT: usize = 60;

const LOG_MAGIC: [u8; 3] = [0x37, 0x7f, 0x06];
const LOG_HEADER_BYTES: usize = 32;
const FRAME_HEADER_BYTES: usize = 24;

/// The kinds of page that hold rows. A table `WITHOUT ROWID` is stored as an index.
const INDEX_BRANCH: u8 = 0x02;
const INDEX_LEAF: u8 = 0x0a;
const TABLE_LEAF: u8 = 0x0d;
/// How much of a row stays on its page. The rest goes to a chain of overflow pages.
const MOST_LOCAL_IN_TABLE: usize = PAGE_BYTES - 35;
const MOST_LOCAL_IN_INDEX: usize = (PAGE_BYTES - 12) * 64 / 255 - 23;
const LEAST_LOCAL: usize = (PAGE_BYTES - 12) * 32 / 255 - 23;
const OVERFLOW_BYTES: usize = PAGE_BYTES - 4;

type Page = [u8; PAGE_BYTES];

/// The journal stores no other types.
#[derive(Debug)]
pub(super) enum Value {
    Null,
    Integer(i64),
    Text(String),
}

pub(super) struct RawRow {
    /// None in a table `WITHOUT ROWID`.
    pub(super) rowid: Option<i64>,
    pub(super) values: Vec<Value>,
}

/// A database as its write-ahead log has left it. Either file may be absent.
pub(super) struct Pages {
    file: Option<File>,
    log: Option<File>,
    /// Where in the log each page's latest committed state is.
    logged: HashMap<u32, u64>,
    count: u32,
}

impl Pages {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let (file, log) =
            (unless_absent(File::open(path))?, unless_absent(File::open(beside(path, "-wal")))?);
        let logged = log.as_ref().and_then(committed_frames).unwrap_or_default();
        let bytes = file.as_ref().map(File::metadata).transpose()?.map_or(0, |file| file.len());
        let count = u32::try_from(bytes.div_ceil(PAGE_BYTES as u64)).unwrap_or(u32::MAX);
        Ok(Self { file, log, logged, count })
    }

    /// None if the header is destroyed.
    pub(super) fn user_version(&self) -> Option<u32> {
        let first = self.page(1).filter(|page| page.starts_with(MAGIC))?;
        Some((&first[USER_VERSION_AT..]).get_u32()).filter(|&version| version.cast_signed() >= 0)
    }

    /// Whatever looks like a row, of any table and in no order. The caller must check each.
    pub(super) fn rows(&self) -> impl Iterator<Item = RawRow> {
        let only_logged = self.logged.keys().copied().filter(|&number| number > self.count);
        (1..=self.count).chain(only_logged).filter_map(|number| self.rows_of(number)).flatten()
    }

    fn page(&self, number: u32) -> Option<Page> {
        let (source, offset) = match self.logged.get(&number) {
            Some(&offset) => (&self.log, offset),
            None => (&self.file, u64::from(number.checked_sub(1)?) * PAGE_BYTES as u64),
        };
        let mut page = [0; PAGE_BYTES];
        source.as_ref()?.read_exact_at(&mut page, offset).ok().map(|()| page)
    }

    fn rows_of(&self, number: u32) -> Option<Vec<RawRow>> {
        let page = self.page(number)?;
        let header = &page[if number == 1 { HEADER_BYTES } else { 0 }..];
        let pointers = match header[0] {
            INDEX_BRANCH => &header[12..],
            INDEX_LEAF | TABLE_LEAF => &header[8..],
            _ => return None,
        };
        let short = |bytes: &[u8]| usize::from(u16::from_be_bytes([bytes[0], bytes[1]]));
        let cells = pointers.chunks_exact(2).take(short(&header[3..])).filter_map(|at| page.get(short(at)..));
        Some(cells.filter_map(|cell| self.row(header[0], cell)).collect())
    }

    fn row(&self, kind: u8, mut cell: &[u8]) -> Option<RawRow> {
        if kind == INDEX_BRANCH {
            let _left_child = cell.try_get_u32().ok()?;
        }
        let length = usize::try_from(varint(&mut cell)?).ok()?;
        let (rowid, most_local) = match kind {
            TABLE_LEAF => (Some(varint(&mut cell)?.cast_signed()), MOST_LOCAL_IN_TABLE),
            _ => (None, MOST_LOCAL_IN_INDEX),
        };
        if length <= most_local {
            return Some(RawRow { rowid, values: values(cell.get(..length)?)? });
        }
        // No row is longer than the file. This check also stops a cyclic overflow chain.
        if length / OVERFLOW_BYTES > self.count as usize + self.logged.len() {
            return None;
        }
        let filling = LEAST_LOCAL + (length - LEAST_LOCAL) % OVERFLOW_BYTES;
        let mut payload =
            cell.split_off(..if filling <= most_local { filling } else { LEAST_LOCAL })?.to_vec();
        let mut next = cell.try_get_u32().ok()?;
        while payload.len() < length {
            let page = self.page(next)?;
            let mut overflow = &page[..];
            next = overflow.get_u32();
            payload.extend(overflow.get(..OVERFLOW_BYTES.min(length - payload.len()))?);
        }
        Some(RawRow { rowid, values: values(&payload)? })
    }
}

/// SQLite drops everything after a bad frame. This goes on, because each row is checked by itself.
fn committed_frames(log: &File) -> Option<HashMap<u32, u64>> {
    let mut header = [0; LOG_HEADER_BYTES];
    log.read_exact_at(&mut header, 0).ok().filter(|()| header.starts_with(&LOG_MAGIC))?;
    let salt = &header[16..24];
    let (mut committed, mut pending) = (HashMap::new(), Vec::new());
    let (mut frame, mut offset) = ([0; FRAME_HEADER_BYTES], LOG_HEADER_BYTES as u64);
    while log.read_exact_at(&mut frame, offset).is_ok() {
        offset += FRAME_HEADER_BYTES as u64;
        let mut fields = &frame[..];
        let (page, ends_a_commit) = (fields.get_u32(), fields.get_u32() != 0);
        // A frame with another salt is left over from before the log last started anew.
        if fields.starts_with(salt) {
            pending.push((page, offset));
            if ends_a_commit {
                committed.extend(pending.drain(..));
            }
        }
        offset += PAGE_BYTES as u64;
    }
    Some(committed)
}

/// A row is the length of its header, a type for each column, and then the columns.
fn values(payload: &[u8]) -> Option<Vec<Value>> {
    let (mut types, mut body) = payload.split_at_checked(usize::try_from(varint(&mut &*payload)?).ok()?)?;
    let _length = varint(&mut types)?;
    let mut values = Vec::new();
    while !types.is_empty() {
        values.push(match usize::try_from(varint(&mut types)?).ok()? {
            0 => Value::Null,
            width @ 1..=4 => Value::Integer(body.split_off(..width)?.get_int(width)),
            5 => Value::Integer(body.split_off(..6)?.get_int(6)),
            6 => Value::Integer(body.split_off(..8)?.get_int(8)),
            8 => Value::Integer(0),
            9 => Value::Integer(1),
            text @ 13.. if text % 2 == 1 => {
                Value::Text(str::from_utf8(body.split_off(..(text - 13) / 2)?).ok()?.to_owned())
            }
            _ => return None,
        });
    }
    Some(values)
}

/// Seven bits from each of up to eight bytes, and all of a ninth.
fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for _ in 0..8 {
        let byte = bytes.try_get_u8().ok()?;
        number = number << 7 | u64::from(byte & 0x7f);
        if byte < 0x80 {
            return Some(number);
        }
    }
    Some(number << 8 | u64::from(bytes.try_get_u8().ok()?))
}
