//! What adds to an agent's abilities: the harness that `/refine` edits, and skills.

use std::path::{Path, PathBuf};

use troupe_protocol::{environment::Environment, harness::Kind};

use crate::{
    ConfigError,
    document::Document,
    values::{flag, folder, list, one_of, text},
};

const TARGETS: [(&str, Kind); 4] = [
    ("prompt_note", Kind::PromptNote),
    ("memory", Kind::Memory),
    ("skill_description", Kind::Skill),
    ("subagent_spec", Kind::Subagent),
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refine {
    /// Holds the global harness.
    pub state_dir: PathBuf,
    pub allowed: bool,
    pub targets: Vec<Kind>,
    pub require_evidence: bool,
}

impl Default for Refine {
    fn default() -> Self {
        Self {
            state_dir: "harness".into(),
            allowed: true,
            targets: TARGETS.map(|(_, target)| target).into(),
            require_evidence: true,
        }
    }
}

impl Refine {
    pub(crate) fn read(
        config: &mut Document,
        settings: &mut Document,
        home: &Path,
        environment: &Environment,
    ) -> Result<Self, ConfigError> {
        let default = Self::default();
        let (mut config, mut settings) = (config.section(&["harness"]), settings.section(&["harness"]));
        Ok(Self {
            state_dir: config
                .get("supplemental_state_dir", text(|path| folder(path, home, environment)))?
                .unwrap_or_else(|| home.join(default.state_dir)),
            allowed: config.get("allow_refine", flag)?.unwrap_or(default.allowed),
            targets: settings.get("refine_targets", list(one_of(&TARGETS)))?.unwrap_or(default.targets),
            require_evidence: settings.get("require_evidence", flag)?.unwrap_or(default.require_evidence),
        })
    }
}

pub(crate) fn skill_folders(
    settings: &mut Document,
    home: &Path,
    environment: &Environment,
) -> Result<Vec<PathBuf>, ConfigError> {
    let folders = list(text(|path| folder(path, home, environment)));
    Ok(settings.section(&[]).get("skills", folders)?.unwrap_or_default())
}
