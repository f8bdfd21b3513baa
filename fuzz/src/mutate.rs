//! Small changes to an input, most of which leave its lines and its JSON well formed.

use std::ops::Range;

use fastrand::Rng;

const VALUES: &[&str] = &[
    "null",
    "true",
    "0",
    "1",
    "-1",
    "31",
    "0.5",
    "1e300",
    "4294967296",
    "9223372036854775807",
    "-9223372036854775808",
    "18446744073709551615",
    "[]",
    "{}",
    "[null]",
    r#""""#,
    r#"" ""#,
    r#""\u001b[2J\u0000é世\n""#,
    r#""\ud800""#,
];
const MARKS: &[&str] = &[
    "\n", "\r", "\r\n", "\n\n", "\u{feff}", "\u{1b}", " ", ",", "-", "/", "*", ":", "#", "é", "İ", "L", "W",
];
/// serde_json reads 127 levels, so these depths parse alone but may fail when nested in other JSON.
const DEPTHS: Range<usize> = 116..128;

pub(crate) fn once(input: &mut Vec<u8>, random: &mut Rng) {
    let place = random.usize(..=input.len());
    let (atom, line) = (pick(&atoms(input), random), pick(&lines(input), random));
    let (range, new): (_, Vec<u8>) = match random.u8(..16) {
        0 => (place..input.len(), Vec::new()),
        1 => (place..input.len().min(place + random.usize(1..8)), Vec::new()),
        2 => (place..input.len().min(place + 1), vec![random.u8(..)]),
        3 | 4 => (place..place, MARKS[random.usize(..MARKS.len())].into()),
        5 => (line, Vec::new()),
        6..=8 => (line.start..line.start, input[pick(&lines(input), random)].to_vec()),
        9..=11 => (atom, input[pick(&atoms(input), random)].to_vec()),
        12 => {
            let depth = random.usize(DEPTHS);
            (atom, ["[".repeat(depth), "]".repeat(depth)].concat().into())
        }
        _ => (atom, VALUES[random.usize(..VALUES.len())].into()),
    };
    input.splice(range, new);
}

fn pick(ranges: &[Range<usize>], random: &mut Rng) -> Range<usize> {
    random.choice(ranges).cloned().unwrap_or_default()
}

fn lines(input: &[u8]) -> Vec<Range<usize>> {
    let spans = input.split_inclusive(|&byte| byte == b'\n').scan(0, |end, line| {
        *end += line.len();
        Some(*end - line.len()..*end)
    });
    spans.collect()
}

/// The words, numbers and quoted strings, less those that are keys.
fn atoms(input: &[u8]) -> Vec<Range<usize>> {
    let (mut atoms, mut start) = (Vec::new(), 0);
    while let Some(&first) = input.get(start) {
        let mut end = start + 1;
        if first == b'"' {
            while let Some(&byte) = input.get(end) {
                end = input.len().min(end + 1 + usize::from(byte == b'\\'));
                if matches!(byte, b'"' | b'\n') {
                    break;
                }
            }
        } else if first.is_ascii_alphanumeric() {
            end += input[end..].iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
        }
        if first.is_ascii_alphanumeric() || first == b'"' && input.get(end) != Some(&b':') {
            atoms.push(start..end);
        }
        start = end;
    }
    atoms
}
