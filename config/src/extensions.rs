//! What adds to an agent's abilities: the harness that `/refine` edits, and skills.

use std::path::{Path, PathBuf};

use troupe_protocol::environment::Environment;

use crate::{
    ConfigError,
    document::Document,
    values::{flag, folder, list, one_of, text},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RefineTarget {
    PromptNote,
    Memory,
    SkillDescription,
    SubagentSpec,
}

const TARGETS: [(&str, RefineTarget); 4] = [
    ("prompt_note", RefineTarget::PromptNote),
    ("memory", RefineTarget::Memory),
    ("skill_description", RefineTarget::SkillDescription),
    ("subagent_spec", RefineTarget::SubagentSpec),
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refine {
    /// Holds the global harness.
    pub state_dir: PathBuf,
    pub allowed: bool,
    pub targets: Vec<RefineTarget>,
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
