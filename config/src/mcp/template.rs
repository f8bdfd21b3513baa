//! Text that names environment variables: `${NAME}`, or `${NAME:-default}`. `$${` stands for a plain `${`.

use crate::values::{Parsed, variable_name};

const EXPECTED: &str =
    "text in which each `${` begins ${NAME} or ${NAME:-default}; write `$${` for a plain `${`";

/// May hold a secret, so its `Debug` form shows no text.
#[derive(Clone, PartialEq, Eq, derive_more::Debug)]
#[debug("{:?}", Vec::from_iter(self.variables()))]
pub struct Template(Vec<Part>);

#[derive(Clone, PartialEq, Eq)]
enum Part {
    Text(String),
    Variable { name: String, default: Option<String> },
}

impl Template {
    pub(super) fn parse(mut rest: &str) -> Parsed<Self> {
        let mut parts = Vec::new();
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                parts.push(Part::Text(format!("{before}${{")));
                rest = after;
                continue;
            }
            let (inside, after) = after.split_once('}').ok_or(EXPECTED)?;
            let (name, default) = inside
                .split_once(":-")
                .map_or((inside, None), |(name, default)| (name, Some(default.into())));
            let name = variable_name(name).ok().filter(|name| !name.is_empty()).ok_or(EXPECTED)?;
            parts.extend([Part::Text(before.to_owned()), Part::Variable { name, default }]);
            rest = after;
        }
        parts.push(Part::Text(rest.to_owned()));
        Ok(Self(parts))
    }

    pub(crate) fn variables(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|part| match part {
            Part::Variable { name, .. } => Some(name.as_str()),
            Part::Text(_) => None,
        })
    }

    /// Fails with the name of a variable that has neither a value nor a default.
    pub fn fill<'a>(&'a self, value_of: impl Fn(&str) -> Option<&'a str>) -> Result<String, &'a str> {
        let fill = |part: &'a Part| match part {
            Part::Text(text) => Ok(text.as_str()),
            Part::Variable { name, default } => value_of(name).or(default.as_deref()).ok_or(name.as_str()),
        };
        self.0.iter().map(fill).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(text: &str) -> Result<String, String> {
        Template::parse(text)?.fill(|name| (name == "SET").then_some("${SET}!")).map_err(str::to_owned)
    }

    #[test]
    fn variables_are_filled_in_once_and_other_text_stays() {
        assert_eq!(filled("a ${SET} ${NO:-b} $SET $${SET} }").unwrap(), "a ${SET}! b $SET ${SET} }");
        assert_eq!(filled("${NO}").unwrap_err(), "NO");
        for invalid in ["${", "${}", "${a b}"] {
            assert_eq!(filled(invalid).unwrap_err(), EXPECTED);
        }
    }
}
