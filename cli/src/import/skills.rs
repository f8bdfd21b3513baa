//! Skills, whose format is the same in all three agents.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use walkdir::WalkDir;

use super::{
    files,
    plan::{Kind, Left, Offer, Plan, Scope, skip},
    prompts::Dialect,
};

const MANIFEST: &str = "SKILL.md";
/// The limits of a skill that a family can load.
const MANIFEST_BYTES: usize = 128 * 1024;
const BYTES: u64 = 64 * 1024 * 1024;
const FILES: usize = 10_000;
const LEFT_OUT: [&str; 4] = [".git", ".env", ".venv", "__pycache__"];

pub(super) fn add_all(plan: &mut Plan, place: &Path, scope: Scope, dialect: Dialect) {
    let manifests = match files::markdown_under(place) {
        Ok(manifests) => manifests,
        Err(cause) => return plan.unreadable(place, cause),
    };
    for manifest in manifests {
        let source = match manifest.parent() {
            Some(folder) if manifest.ends_with(MANIFEST) => folder,
            // For Prime Agent, a file at the top is a skill by itself.
            Some(folder) if dialect == Dialect::Prime && (folder == place || manifest == place) => &manifest,
            _ => continue,
        };
        let name =
            if source == manifest { files::name(&source.with_extension("")) } else { files::name(source) };
        let offer = offer(plan, source, &manifest, plan.folder(scope, "skills").join(&name), scope);
        plan.add(Kind::Skill, &name, source, offer);
    }
}

fn offer(plan: &Plan, source: &Path, manifest: &Path, target: PathBuf, scope: Scope) -> Result<Offer, Left> {
    let shared =
        [&plan.user_home].into_iter().chain(&plan.project).map(|folder| folder.join(".agents/skills"));
    let mut searched = plan.config.skills.iter().cloned().chain(shared);
    if searched.any(|folder| files::real(source).starts_with(files::real(&folder))) {
        return Err(Left::Present);
    }
    plan.confine(scope, manifest)?;
    plan.confine(scope, &target)?;
    let text = files::read_text(manifest, MANIFEST_BYTES)?;
    if target.symlink_metadata().is_ok() {
        return match files::read_text(&target.join(MANIFEST), MANIFEST_BYTES) {
            Ok(ours) if ours == text => Err(Left::Present),
            _ => skip(format!("{} exists and differs; remove it to import this one", plan.shown(&target))),
        };
    }
    if !files::front_matter_has(&text, "description") {
        return skip("Troupe needs a `description` in its front matter; add one, and import again");
    }
    let (contents, left_out) = contents(plan, source, scope)?;
    let mut notes =
        Vec::from_iter((scope == Scope::Project).then(|| format!("goes to {}", plan.shown(&target))));
    notes.extend(left_out.then(|| "its .env is not copied".to_owned()));
    if text.contains("${CLAUDE_") || text.contains("!`") || text.contains("$ARGUMENTS") {
        notes.push("$ARGUMENTS, ${CLAUDE_...} and !`command` reach the model as they are written".to_owned());
    }
    Ok(Offer::new(target.clone(), notes, move |_| {
        copy(&contents, &target).map_err(|error| files::unwritable(&target, error))
    }))
}

/// Each file with its name in the copy, and whether a `.env` was left out.
fn contents(plan: &Plan, source: &Path, scope: Scope) -> Result<(Vec<(PathBuf, PathBuf)>, bool), Left> {
    let (mut contents, mut bytes, mut has_env) = (Vec::new(), 0, false);
    let walk = WalkDir::new(source).follow_links(true).into_iter().filter_entry(|entry| {
        has_env |= entry.file_name() == ".env";
        !LEFT_OUT.iter().any(|name| entry.file_name() == *name)
    });
    for (count, entry) in walk.enumerate() {
        let entry = match entry {
            Err(error) if files::is_harmless(&error) => continue,
            entry => entry.map_err(|error| Left::Failed(error.to_string()))?,
        };
        plan.confine(scope, entry.path())?;
        if entry.file_type().is_file() {
            bytes += entry.metadata().map_or(0, |found| found.len());
            let name = entry.path().strip_prefix(source).ok().filter(|_| entry.depth() > 0);
            contents.push((entry.path().to_owned(), name.unwrap_or(Path::new(MANIFEST)).to_owned()));
        }
        if count >= FILES || bytes > BYTES {
            return skip(format!(
                "it is past a skill's limit of {} MiB or {FILES} files; keep large data elsewhere",
                BYTES >> 20
            ));
        }
    }
    Ok((contents, has_env))
}

/// The folder appears whole or not at all. The draft's name starts with a dot, so it is never taken for a skill.
fn copy(contents: &[(PathBuf, PathBuf)], target: &Path) -> io::Result<()> {
    let draft = tempfile::tempdir_in(files::make_parent(target)?)?;
    for (file, name) in contents {
        let copy = draft.path().join(name);
        files::make_parent(&copy)?;
        fs::copy(file, copy)?;
    }
    fs::rename(draft.path(), target)
}
