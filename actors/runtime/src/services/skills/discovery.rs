//! Finding a new family's skills, and putting a copy of each in the store.

use std::{
    collections::{HashMap, HashSet},
    fs,
    path::{Path, PathBuf},
};

use troupe_protocol::skills::{Package, Skill};

use super::{
    bundle::{self, Bundle, MANIFEST},
    manifest, normal_name,
    store::Store,
};
use crate::{services::project_places, storage::home::Home};

const SKILLS: usize = 256;
const FAMILY_BYTES: usize = 256 * 1024 * 1024;
const MANIFEST_BYTES: usize = 128 * 1024;
const NAME_CHARS: usize = 64;
const DESCRIPTION_CHARS: usize = 1024;
/// How far below a folder of skills one is looked for, and in how many folders.
const DEPTH: usize = 4;
const FOLDERS: usize = 5_000;
/// Python's modules, keywords and built-ins, and Troupe's API. A kernel loads no package with such a name.
const TAKEN_NAMES: &str = include_str!("taken_names.txt");

/// Where to look.
pub(super) struct Places {
    pub(super) given: Vec<PathBuf>,
    pub(super) cwd: PathBuf,
    pub(super) configured: Vec<PathBuf>,
    pub(super) home: Home,
    pub(super) user_home: Option<PathBuf>,
    pub(super) sandbox: bool,
    pub(super) only_given: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Given,
    Project,
    Configured,
    Usual,
}

impl Places {
    /// The first has precedence.
    fn in_order(&self) -> Vec<(PathBuf, Source)> {
        let cwd = self.cwd.canonicalize().unwrap_or_else(|_| self.cwd.clone());
        let user_home = self.user_home.as_ref().and_then(|folder| folder.canonicalize().ok());
        let project = project_places::named(&cwd, &[".troupe", ".agents"]).into_iter();
        let project = project.filter(|place| place.parent() != user_home.as_deref());
        let usual =
            [Some(self.home.path().to_owned()), user_home.as_ref().map(|folder| folder.join(".agents"))];
        let given = self.given.iter().map(|path| (path.clone(), Source::Given));
        given
            .chain(project.map(|folder| (folder.join("skills"), Source::Project)))
            .chain(self.configured.iter().map(|path| (path.clone(), Source::Configured)))
            .chain(usual.into_iter().flatten().map(|folder| (folder.join("skills"), Source::Usual)))
            .filter(|(_, source)| *source == Source::Given || !self.only_given)
            .collect()
    }

    /// A confined agent can write links in its project, and the node must not follow them for it.
    fn confinement<'a>(&self, place: &'a Path, source: Source) -> Option<&'a Path> {
        let is_writable =
            source == Source::Project || (source != Source::Usual && place.starts_with(&self.cwd));
        let folder = if bundle::is_manifest(place) { place.parent() } else { Some(place) };
        folder.filter(|_| self.sandbox && is_writable)
    }
}

/// Returns the skills, which begin with those that are `kept`, and warnings for the user.
pub(super) fn discover(places: &Places, kept: Vec<Skill>) -> (Vec<Skill>, Vec<String>) {
    let mut search = Search {
        store: Store::of(&places.home),
        origins: kept.iter().map(|skill| (normal_name(&skill.name), "--skill".into())).collect(),
        skills: kept,
        warnings: Vec::new(),
        seen: HashSet::new(),
        bytes: 0,
    };
    for (place, source) in places.in_order() {
        let mut manifests = Vec::new();
        search.find(&place, 0, &mut manifests, &mut 0);
        if (source == Source::Given && manifests.is_empty())
            || (source == Source::Configured && !place.exists())
        {
            search.warn(&place, &format!("there is no skill here. A skill is a folder with a {MANIFEST}"));
        }
        let confinement = places.confinement(&place, source);
        for file in manifests {
            if search.seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone()))
                && let Err(fault) = search.take(&file, source == Source::Given, confinement)
            {
                search.warnings.push(format!("the skill {} is left out: {fault}", file.display()));
            }
        }
    }
    (search.skills, search.warnings)
}

struct Search {
    store: Store,
    skills: Vec<Skill>,
    warnings: Vec<String>,
    /// By normal name, where each skill came from.
    origins: HashMap<String, PathBuf>,
    seen: HashSet<PathBuf>,
    bytes: usize,
}

impl Search {
    fn warn(&mut self, path: &Path, text: &str) {
        self.warnings.push(format!("{}: {text}", path.display()));
    }

    fn find(&mut self, path: &Path, depth: usize, manifests: &mut Vec<PathBuf>, folders: &mut usize) {
        if !path.is_dir() {
            return manifests.extend((depth == 0 && path.is_file()).then(|| path.to_owned()));
        }
        *folders += 1;
        if *folders == FOLDERS + 1 {
            self.warn(path, &format!("the search for skills ends here, at its limit of {FOLDERS} folders"));
        }
        if *folders > FOLDERS {
            return;
        }
        let mut entries: Vec<_> = match fs::read_dir(path) {
            Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
            Err(error) => return self.warn(path, &format!("it cannot be searched for skills: {error}")),
        };
        entries.sort();
        if let Some(manifest) = entries.iter().find(|entry| bundle::is_manifest(entry)) {
            return manifests.push(manifest.clone());
        }
        if depth == 1 && path.join("pyproject.toml").exists() {
            self.warn(path, &format!("this is no skill, since it has no {MANIFEST}"));
        }
        for entry in entries.iter().filter(|_| depth < DEPTH) {
            let name = entry.file_name().unwrap_or_default().to_string_lossy();
            if !name.starts_with('.') && name != "node_modules" {
                self.find(entry, depth + 1, manifests, folders);
            }
        }
    }

    fn take(&mut self, file: &Path, given: bool, confinement: Option<&Path>) -> Result<(), String> {
        if self.skills.len() >= SKILLS {
            return Err(format!("a family has at most {SKILLS} skills"));
        }
        let bundle = Bundle::read(file, confinement).map_err(|error| error.to_string())?;
        let text = bundle.file(MANIFEST).ok_or("it is not a regular file")?;
        if text.len() > MANIFEST_BYTES {
            return Err(format!(
                "it is past the limit of {} KiB. Move references to other files",
                MANIFEST_BYTES >> 10
            ));
        }
        let manifest = manifest::parse(text)?;
        let name = self.name(file, manifest.name)?;
        troupe_protocol::text::decode(text).warning("it").iter().for_each(|warning| self.warn(file, warning));
        if let Some(first) = self.origins.get(&normal_name(&name)) {
            return Err(format!("the {name} from {} has precedence", first.display()));
        }
        let description: String = manifest.description.chars().take(DESCRIPTION_CHARS).collect();
        if description.len() < manifest.description.len() {
            self.warn(
                file,
                &format!("only the first {DESCRIPTION_CHARS} characters of its description are used"),
            );
        }
        let package = self.package(&file.with_file_name("pyproject.toml"), &name, &bundle)?;
        let unstorable =
            |error| format!("it cannot be copied into the home: {error}. Check that the disk has room");
        let archive = bundle.into_archive().map_err(unstorable)?;
        if self.bytes + archive.len() > FAMILY_BYTES {
            return Err(format!("a family's skills hold at most {} MiB", FAMILY_BYTES >> 20));
        }
        let digest = self.store.put(&archive).map_err(unstorable)?;
        self.bytes += archive.len();
        self.origins.insert(normal_name(&name), file.to_owned());
        self.skills.push(Skill { name, description, digest, hidden: manifest.hidden, given, package });
        Ok(())
    }

    /// Falls back to the folder's name if the skill's own is missing or invalid.
    fn name(&mut self, file: &Path, stated: Option<String>) -> Result<String, String> {
        let fits = |name: &str| {
            name.starts_with(char::is_alphanumeric)
                && name.chars().count() <= NAME_CHARS
                && name.chars().all(|letter| letter.is_alphanumeric() || "-_.".contains(letter))
        };
        if let Some(name) = stated.as_deref().filter(|name| fits(name)) {
            return Ok(name.to_owned());
        }
        let rule = format!("a `name` is up to {NAME_CHARS} letters, digits and hyphens");
        let own = if bundle::is_manifest(file) {
            file.parent().and_then(Path::file_name)
        } else {
            file.file_stem()
        };
        let own = own.and_then(|name| name.to_str()).filter(|name| fits(name)).ok_or(&rule)?;
        if stated.is_some() {
            self.warn(file, &format!("{rule}, so this skill is called {own}"));
        }
        Ok(own.to_owned())
    }

    fn package(&mut self, file: &Path, name: &str, bundle: &Bundle<'_>) -> Result<Option<Package>, String> {
        let Some(project) = bundle.file("pyproject.toml") else { return Ok(None) };
        let requirements =
            manifest::requirements(project).map_err(|fault| format!("{}: {fault}", file.display()))?;
        let module = name.replace('-', "_");
        let folder = [module.clone(), module.to_lowercase(), name.to_owned()]
            .into_iter()
            .find(|folder| bundle.file(&format!("src/{folder}/__init__.py")).is_some());
        let fault = match folder {
            _ if module.starts_with(char::is_numeric) || module.contains('.') => {
                format!("Python cannot import {module}")
            }
            None => format!("there is no src/{module}/__init__.py"),
            Some(folder) => {
                if TAKEN_NAMES.split_whitespace().any(|taken| taken == module) {
                    let text = format!(
                        "Python or Troupe has the name `{module}` already, so the package is not loaded. Rename the skill"
                    );
                    self.warn(&file.with_file_name(MANIFEST), &text);
                }
                let vendored =
                    bundle.has_folder("wheels") || requirements.iter().any(|line| line.contains(['@', '/']));
                return Ok(Some(Package { folder, requirements, vendored }));
            }
        };
        self.warn(file, &format!("{fault}, so the skill has instructions only"));
        Ok(None)
    }
}
