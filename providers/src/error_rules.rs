//! Applies the table in `errors.toml`.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::FaultKind;

#[expect(clippy::expect_used, reason = "the table is part of the program, and a test reads it")]
static TABLE: LazyLock<Table> =
    LazyLock::new(|| toml::from_str(include_str!("errors.toml")).expect("errors.toml is valid"));

#[derive(Deserialize)]
struct Table {
    rule: Vec<Rule>,
    implied: Vec<Implied>,
}

#[derive(Deserialize)]
struct Rule {
    kind: FaultKind,
    status: Option<Vec<u16>>,
    says: Option<Vec<String>>,
    also_says: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Implied {
    status: u16,
    says: Vec<String>,
}

/// `text` is the whole error, in lower case.
pub(crate) fn kind_of(status: Option<u16>, text: &str) -> FaultKind {
    let says = |phrases: &Vec<String>| phrases.iter().any(|phrase| text.contains(phrase));
    let implied = || TABLE.implied.iter().find(|implied| says(&implied.says)).map(|implied| implied.status);
    let status = status.or_else(implied).unwrap_or(0);
    let fits = |rule: &&Rule| {
        rule.status.as_ref().is_none_or(|listed| listed.contains(&status))
            && rule.says.iter().chain(&rule.also_says).all(says)
    };
    match TABLE.rule.iter().find(fits) {
        Some(rule) => rule.kind,
        None if (400..500).contains(&status) => FaultKind::Rejected,
        None => FaultKind::Unavailable,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_row_has_a_source_and_no_earlier_row_hides_it() {
        let table: toml::Table = toml::from_str(include_str!("errors.toml")).unwrap();
        for row in table.values().flat_map(|rows| rows.as_array().unwrap()) {
            assert!(row.get("source").is_some(), "{row:?}");
        }
        for rule in &TABLE.rule {
            let status = rule.status.as_ref().map_or(400, |listed| listed[listed.len() - 1]);
            let also = rule.also_says.as_ref().map_or("", |phrases| &phrases[0]);
            for phrase in rule.says.as_deref().unwrap_or(&[String::new()]) {
                let text = format!("{phrase} {also}").to_lowercase();
                assert_eq!(kind_of(Some(status), &text), rule.kind, "{text}");
            }
        }
    }
}
