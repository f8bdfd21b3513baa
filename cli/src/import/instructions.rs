//! The user's own instructions. Each file becomes a section at the end of the home's `AGENTS.md`.

use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Parser, Tag, TagEnd, TextMergeStream};

use super::{
    files,
    plan::{Kind, Left, Offer, Plan, skip},
    prompts::Dialect,
};

/// As much of the file as an agent reads.
const BYTES: usize = 64 * 1024;
/// How many times one of Claude Code's files may lead to another through `@path`.
const HOPS: usize = 5;

pub(super) fn add(plan: &mut Plan, file: &Path, dialect: Dialect) {
    add_with_mentions(plan, file, if dialect == Dialect::Claude { HOPS } else { 0 });
}

fn add_with_mentions(plan: &mut Plan, file: &Path, hops: usize) {
    let real = files::real(file);
    let mut listed = plan.items.iter().filter(|item| item.kind == Kind::Instructions);
    if !file.exists() || listed.any(|item| files::real(Path::new(&item.source)) == real) {
        return;
    }
    let text = match files::read_text(file, BYTES) {
        Ok(text) if text.trim().is_empty() => return,
        Ok(text) => text,
        Err(cause) => return plan.add(Kind::Instructions, &files::name(file), file, Err(cause)),
    };
    let offer = offer(plan, file, text.trim());
    plan.add(Kind::Instructions, &files::name(file), file, offer);
    for mention in mentions(&text).iter().filter(|_| hops > 0) {
        let path = files::resolve(mention, file.parent().unwrap_or(file), &plan.user_home);
        add_with_mentions(plan, &path, hops - 1);
    }
}

/// The Markdown files that are named as `@path`, outside code.
fn mentions(text: &str) -> Vec<String> {
    let (mut found, mut in_code) = (Vec::new(), false);
    for event in TextMergeStream::new(Parser::new(text)) {
        match event {
            Event::Start(Tag::CodeBlock(_)) => in_code = true,
            Event::End(TagEnd::CodeBlock) => in_code = false,
            Event::Text(prose) if !in_code => {
                let paths = prose.split_whitespace().filter_map(|word| word.strip_prefix('@'));
                let paths = paths.map(|path| path.trim_end_matches(['.', ',', ';', ':', ')']));
                found.extend(paths.filter(|path| files::is_markdown(Path::new(path))).map(str::to_owned));
            }
            _ => {}
        }
    }
    found
}

fn offer(plan: &mut Plan, file: &Path, text: &str) -> Result<Offer, Left> {
    let target = target(plan.local.home.path());
    let ours = read(&target)?;
    let heading = format!("<!-- Imported from {} -->", plan.shown(file));
    if format!("\n{}\n", ours.trim()).contains(&format!("\n{text}\n")) {
        return Err(Left::Present);
    } else if ours.contains(&heading) {
        return skip(format!(
            "it differs from its section in {}; remove that to import it again",
            plan.shown(&target)
        ));
    } else if target.is_symlink() {
        return skip(format!(
            "{} is a link to a file that other programs may read; add the text yourself",
            plan.shown(&target)
        ));
    }
    let is_for_some_files = files::front_matter_has(text, "paths");
    let scope = if is_for_some_files {
        "The next rules apply only to files that match these `paths`.\n\n"
    } else {
        ""
    };
    let section = format!("{heading}\n{scope}{text}\n");
    if ours.len() + plan.instruction_bytes + section.len() > BYTES {
        return skip(format!(
            "{} would pass its limit of {} KiB; make this a skill instead",
            plan.shown(&target),
            BYTES >> 10
        ));
    }
    plan.instruction_bytes += section.len() + 1;
    let notes = vec![format!("goes at the end of {}", plan.shown(&target))];
    Ok(Offer::new(target.clone(), notes, move |_| {
        let Ok(ours) = read(&target) else {
            return Err(format!("{} can no longer be read", target.display()));
        };
        let whole = format!("{}\n\n{section}", ours.trim_end());
        let draft = files::draft(&target, whole.trim_start_matches('\n'))
            .map_err(|error| files::unwritable(&target, error))?;
        draft.persist(&target).map(drop).map_err(|error| files::unwritable(&target, error))
    }))
}

/// A new `AGENTS.md` would hide a `CLAUDE.md` beside it.
fn target(home: &Path) -> PathBuf {
    ["AGENTS.md", "CLAUDE.md"]
        .map(|name| home.join(name))
        .into_iter()
        .find(|file| file.exists())
        .unwrap_or(home.join("AGENTS.md"))
}

fn read(target: &Path) -> Result<String, Left> {
    let text = if target.exists() { files::read_text(target, BYTES) } else { Ok(String::new()) };
    text.map_err(|left| match left {
        Left::Failed(cause) => Left::Failed(format!("{}: {cause}", target.display())),
        other => other,
    })
}
