//! The skills' section of the system prompt.

use troupe_protocol::skills::Skill;

use crate::text::first_that_fit;

const HEADING: &str = include_str!("../prompts/skills.md").trim_ascii();
const LIST_BYTES: usize = 16 * 1024;
/// Descriptions are cut to the first of these lengths at which all skills fit.
const DESCRIPTION_CHARS: [usize; 4] = [usize::MAX, 400, 200, 100];

/// Empty if there is none to offer.
pub(crate) fn section(skills: &[Skill]) -> String {
    let offered: Vec<_> = skills.iter().filter(|skill| !skill.hidden).collect();
    if offered.is_empty() {
        return String::new();
    }
    let mut lines = Vec::new();
    for chars in DESCRIPTION_CHARS {
        lines = first_that_fit(offered.iter().map(|skill| line(skill, chars)), 0, LIST_BYTES);
        if lines.len() == offered.len() {
            return format!("{HEADING}{}", lines.concat());
        }
    }
    format!("{HEADING}{}\n`skills.list()` has {} more.", lines.concat(), offered.len() - lines.len())
}

fn line(skill: &Skill, chars: usize) -> String {
    let module = skill.package.as_ref().map(|package| format!(" (module `{}`)", package.module()));
    let description: String = skill.description.chars().take(chars).collect();
    let cut = if description.len() < skill.description.len() { "…" } else { "" };
    format!("\n- {}{}: {description}{cut}", skill.name, module.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wordy(count: usize) -> Vec<Skill> {
        let skill = |number| Skill {
            name: format!("skill-{number}"),
            description: "é".repeat(1024),
            digest: String::new(),
            hidden: false,
            given: false,
            package: None,
        };
        (0..count).map(skill).collect()
    }

    #[test]
    fn descriptions_shrink_before_skills_are_left_out() {
        assert_eq!(section(&[]), "");
        assert!(!section(&wordy(7)).contains('…'));
        let (shrunk, cut) = (section(&wordy(30)), section(&wordy(256)));
        assert!(shrunk.contains("skill-29: é") && shrunk.ends_with('…'));
        assert!(cut.ends_with(&format!("has {} more.", 256 - cut.matches("\n- ").count())));
        assert!(cut.len() < LIST_BYTES + 300);
    }
}
