//! Names of agents and nodes.

use troupe_protocol::{AgentId, Refusal, RefusalKind, limits::NAME_CHARS};

const ADJECTIVES: [&str; 32] = [
    "amber", "bold", "brisk", "calm", "clear", "coral", "crisp", "deft", "eager", "fair", "fleet", "glad",
    "hardy", "jade", "keen", "kind", "lithe", "lucid", "merry", "mild", "neat", "noble", "plum", "quick",
    "quiet", "ruby", "sage", "spry", "sunny", "tidy", "warm", "witty",
];
const ANIMALS: [&str; 32] = [
    "bison", "crane", "dingo", "dove", "egret", "elk", "finch", "fox", "gecko", "hare", "heron", "ibex",
    "koala", "lark", "lemur", "lynx", "mole", "moose", "newt", "okapi", "otter", "owl", "panda", "quail",
    "raven", "robin", "seal", "stoat", "swan", "tapir", "wren", "yak",
];

/// A short readable name that follows from the id alone, numbered if it is `taken`.
pub fn default_name(id: AgentId, taken: impl Fn(&str) -> bool) -> String {
    let [.., first, second] = id.0.to_be_bytes().map(usize::from);
    let stem = format!("{}-{}", ADJECTIVES[first % ADJECTIVES.len()], ANIMALS[second % ANIMALS.len()]);
    first_free(&stem, '-', taken)
}

/// `stem`, or else the first of `stem-2`, `stem-3` and so on that is not taken.
pub(crate) fn first_free(stem: &str, separator: char, taken: impl Fn(&str) -> bool) -> String {
    let numbered = (2u64..).map(|number| format!("{stem}{separator}{number}"));
    [stem.to_owned()].into_iter().chain(numbered).find(|name| !taken(name)).unwrap_or_default()
}

/// `/` and `@` are reserved for paths and `name@node`.
pub fn check(name: &str) -> Result<(), Refusal> {
    let fault = if name.trim().is_empty() {
        "it is empty".to_owned()
    } else if name.chars().count() > NAME_CHARS {
        format!("it is longer than {NAME_CHARS} characters")
    } else if name.trim() != name {
        "it starts or ends with a space".to_owned()
    } else if let Some(bad) = name.chars().find(|&c| c.is_control() || matches!(c, '/' | '@')) {
        format!("it holds {bad:?}")
    } else {
        return Ok(());
    };
    let shown: String = name.chars().take(NAME_CHARS).collect();
    Err(RefusalKind::Usage.because(format!(
        "{shown:?} cannot be a name: {fault}. Use up to {NAME_CHARS} characters on one line, without '/' or '@'."
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_default_name_avoids_those_taken() {
        assert_eq!(default_name(AgentId(0x0107), |_| false), "bold-fox");
        assert_eq!(default_name(AgentId(0x0107), |name| name.len() < 9 || name.ends_with('2')), "bold-fox-3");
    }

    #[test]
    fn names_may_use_any_script_but_no_separator() {
        for good in ["auth", "审查 2", "naïve_1.0"] {
            assert_eq!(check(good), Ok(()));
        }
        for bad in ["", " ", " a", "a/b", "a@b", "a\nb", "\x1b[2J", &"x".repeat(65)] {
            assert_eq!(check(bad).unwrap_err().kind, RefusalKind::Usage, "{bad:?}");
        }
    }
}
