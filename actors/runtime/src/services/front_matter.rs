//! The YAML between two `---` lines at the top of a skill or a prompt template.

use std::collections::HashMap;

use troupe_protocol::text::split_front_matter;
use yaml_rust2::{
    parser::{Event, Parser},
    scanner::ScanError,
};

/// The lines of the front matter, if there is any, and the text below it.
pub(super) fn split(text: &str) -> Result<(Option<Vec<&str>>, String), String> {
    let (front, body) =
        split_front_matter(text).ok_or("its front matter has no end. Close it with a `---` line")?;
    let mut lines = front.trim_start().lines();
    let is_fenced = lines.next().and(lines.next_back()).is_some();
    Ok((is_fenced.then(|| lines.collect()), body.trim().replace("\r\n", "\n")))
}

/// The value of each key, on one line.
pub(super) fn values<const N: usize>(front: &[&str], keys: [&str; N]) -> Result<[Option<String>; N], String> {
    let mut fields = match scalars(&front.join("\n")) {
        Ok(fields) if fields.contains_key("description") => fields,
        Ok(_) => scalars(&as_meant(front, &keys)).unwrap_or_default(),
        Err(error) => scalars(&as_meant(front, &keys)).map_err(|_| {
            let line = error.marker().line() + 1;
            format!(
                "its front matter is not YAML near line {line}: {}. Put the value in quotes",
                error.info()
            )
        })?,
    };
    Ok(keys.map(|key| fields.remove(key).and_then(|text| one_line(&text))))
}

/// The top-level keys whose values are text. YAML aliases are not expanded, since expansion can exhaust memory.
fn scalars(yaml: &str) -> Result<HashMap<String, String>, ScanError> {
    let (mut parser, mut depth) = (Parser::new_from_str(yaml), 0);
    let mut items: Vec<Option<String>> = Vec::new();
    loop {
        let (item, change) = match parser.next_token()?.0 {
            Event::StreamEnd => break,
            Event::Scalar(text, ..) => (Some(Some(text)), 0),
            Event::Alias(_) => (Some(None), 0),
            Event::MappingStart(..) | Event::SequenceStart(..) => (Some(None), 1),
            Event::MappingEnd | Event::SequenceEnd => (None, -1),
            _ => (None, 0),
        };
        items.extend(item.filter(|_| depth == 1));
        depth += change;
    }
    let pairs = items.as_chunks().0.iter();
    Ok(pairs.filter_map(|[key, value]| Some((key.as_ref()?.to_lowercase(), value.clone()?))).collect())
}

/// People write unquoted prose with colons after a key, which is invalid YAML. This keeps the keys that matter, and
/// rewrites their values as folded text.
fn as_meant(front: &[&str], keys: &[&str]) -> String {
    let mut yaml = String::new();
    for entry in front.chunk_by(|_, next| next.is_empty() || next.starts_with([' ', '\t'])) {
        let Some((key, value)) = entry[0].split_once(':') else { continue };
        let (key, value) = (key.trim().to_lowercase(), value.trim());
        if !keys.contains(&key.as_str()) {
            continue;
        }
        let lines: Vec<_> = [value].into_iter().chain(entry[1..].iter().map(|line| line.trim())).collect();
        let value = lines.join("\n  ");
        let is_prose = !value.trim_start().starts_with(['"', '\'', '[', '{', '|', '>']);
        let is_sound = scalars(&format!("{key}: {value}")).is_ok_and(|fields| fields.contains_key(&key));
        let fold = if is_prose && !is_sound { ">-\n  " } else { "" };
        yaml.push_str(&format!("{key}: {fold}{value}\n"));
    }
    yaml
}

pub(super) fn one_line(text: &str) -> Option<String> {
    let words = text.split(|letter: char| letter.is_whitespace() || letter.is_control());
    let line = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    (!matches!(line.as_str(), "" | "~" | "null")).then_some(line)
}
