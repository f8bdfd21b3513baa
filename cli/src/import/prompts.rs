//! Prompt files, which become Troupe's templates.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use regex::{Captures, Regex};
use troupe_protocol::{
    command::{COMMANDS, unaliased},
    limits::MESSAGE_BYTES,
    text::split_front_matter,
};

use super::{
    files,
    plan::{Kind, Left, Offer, Plan, Scope, skip},
};

/// Keys of Claude Code's front matter that change how a command runs, and do nothing here.
const UNUSED_KEYS: [&str; 6] = ["allowed-tools", "disallowed-tools", "model", "context", "agent", "hooks"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    Prime,
    Claude,
}

pub(super) fn add_all(plan: &mut Plan, place: &Path, scope: Scope, dialect: Dialect) {
    let found = match files::markdown_under(place) {
        Ok(found) => found,
        Err(cause) => return plan.unreadable(place, cause),
    };
    for file in found {
        let inner = file.strip_prefix(place).ok().filter(|_| file != place);
        let inner =
            inner.map_or_else(|| PathBuf::from(files::name(&file)), Path::to_owned).with_extension("");
        // Claude Code's `/git:commit` becomes `/git-commit`.
        let is_gap = |letter: char| letter.is_whitespace() || "/.:".contains(letter);
        let mut name = inner.to_string_lossy().to_lowercase().replace(is_gap, "-");
        let mut notes = Vec::new();
        if COMMANDS.iter().any(|command| command.name.trim_end_matches(':') == unaliased(&name)) {
            notes.push(format!("renamed, since /{name} is one of Troupe's commands"));
            name = format!("my-{name}");
        }
        let target = plan.folder(scope, "prompts").join(format!("{name}.md"));
        notes.extend((scope == Scope::Project).then(|| format!("goes to {}", plan.shown(&target))));
        let allowed = plan.confine(scope, &file).and_then(|()| plan.confine(scope, &target));
        let offer = allowed.and_then(|()| offer(plan, &file, target, dialect, notes));
        plan.add(Kind::Prompt, &format!("/{name}"), &file, offer);
    }
}

fn offer(
    plan: &Plan,
    file: &Path,
    target: PathBuf,
    dialect: Dialect,
    mut notes: Vec<String>,
) -> Result<Offer, Left> {
    let mut text = files::read_text(file, MESSAGE_BYTES)?;
    if files::real(file) == files::real(&target) {
        return Err(Left::Present);
    }
    if text.trim().is_empty() {
        return skip("it is empty");
    }
    if dialect == Dialect::Claude {
        text = from_claude(text.trim_start(), &mut notes).map_err(|error| Left::Failed(error.to_string()))?;
    }
    if target.symlink_metadata().is_ok() {
        return match files::read_text(&target, MESSAGE_BYTES) {
            Ok(ours) if ours == text => Err(Left::Present),
            _ => skip(format!("{} exists and differs; remove it to import this one", plan.shown(&target))),
        };
    }
    Ok(Offer::new(target.clone(), notes, move |_| {
        let draft = files::draft(&target, &text).map_err(|error| files::unwritable(&target, error))?;
        draft.persist_noclobber(&target).map(drop).map_err(|error| files::unwritable(&target, error))
    }))
}

/// Claude Code counts arguments from 0, and can name them. Troupe counts from 1, as Claude Code once did.
fn from_claude(text: &str, notes: &mut Vec<String>) -> Result<String, regex::Error> {
    let (front, body) = split_front_matter(text).unwrap_or(("", text));
    let declared =
        Regex::new(r"(?m)^arguments *:(.*(?:\n\s*- .*)*)")?.captures(front).and_then(|found| found.get(1));
    let names: Vec<&str> = Regex::new(r"\w[\w-]*")?
        .find_iter(declared.map_or("", |found| found.as_str()))
        .map(|name| name.as_str())
        .collect();
    let counts_from_0 =
        !names.is_empty() || Regex::new(r"\$0(?:[^\d.]|\.\D|\.?$)|\$ARGUMENTS\[\d+\]")?.is_match(body);
    let mut is_numbered = false;
    let renumber = |found: &Captures| {
        // A price would be taken for an argument, and vanish.
        if let Some(price) = found.name("price") {
            return format!("{}${}", if price.as_str().starts_with('0') { "" } else { "\\" }, price.as_str());
        }
        let place = match found.get(2).or(found.get(3)) {
            Some(digits) => digits.as_str().parse::<usize>().ok(),
            None => names.iter().position(|name| Some(*name) == found.get(4).map(|word| word.as_str())),
        };
        is_numbered |= place.is_some();
        place
            .filter(|_| counts_from_0)
            .map_or_else(|| found[0].to_owned(), |place| format!("${}", place.saturating_add(1)))
    };
    let body = Regex::new(
        r"\\\$|\$(?:(?<price>\d+\.\d\d\b|\d+,\d{3}|\d{2,})|ARGUMENTS\[(\d+)\]|(\d+)|(\w+(?:-\w+)*))",
    )?
    .replace_all(body, renumber);
    if is_numbered {
        let how = if counts_from_0 {
            "its arguments are renumbered, so that $1 is the first"
        } else {
            "it has no $0, so $1 is taken for the first argument"
        };
        notes.push(how.to_owned());
    }
    if body.contains("!`") || body.contains("```!") {
        notes.push("a !`command` is not run first; the model reads it as it is written".to_owned());
    }
    let unused = UNUSED_KEYS.iter().filter(|key| files::front_matter_has(front, key)).join(", ");
    notes.extend((!unused.is_empty()).then(|| format!("these do nothing here: {unused}")));
    Ok(format!("{front}{body}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_come_to_count_from_1() {
        let converted = |text| from_claude(text, &mut Vec::new()).unwrap();
        assert_eq!(converted("$0 to $1, $ARGUMENTS[2]: $ARGUMENTS"), "$1 to $2, $3: $ARGUMENTS");
        assert_eq!(converted(r"Fix \$1 in $0."), r"Fix \$1 in $1.");
        assert_eq!(converted("$1 to $2 for $0.50, $HOME"), "$1 to $2 for $0.50, $HOME");
        assert_eq!(converted("$0 costs $0.50, $5.00 or $100"), r"$1 costs $0.50, \$5.00 or \$100");
        for front in
            ["---\narguments: [issue, branch]\n---\n", "---\narguments:\n  - issue\n  - branch\n---\n"]
        {
            let named = from_claude(&format!("{front}$branch $issue $other"), &mut Vec::new()).unwrap();
            assert_eq!(named, format!("{front}$2 $1 $other"));
        }
    }
}
