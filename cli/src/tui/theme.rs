//! The UI's named styles.
//!
//! They use the terminal's own palette and never set a background, so they suit light and dark terminals
//! alike. Yellow, white and black are left out: each is unreadable on one of the two.

use ratatui::style::{Color, Style};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Theme {
    pub has_color: bool,
    pub text: Style,
    pub dim: Style,
    pub strong: Style,
    pub accent: Style,
    pub success: Style,
    pub warning: Style,
    pub error: Style,
    pub border: Style,
    pub selected: Style,
    /// What a search found.
    pub matched: Style,
    pub user: Style,
    pub reasoning: Style,
    pub cell: Style,
    pub mail: Style,
    pub heading: Style,
    pub link: Style,
    pub code: Style,
    pub keyword: Style,
    pub string: Style,
    pub number: Style,
    pub comment: Style,
    pub added: Style,
    pub removed: Style,
}

const AMBER: Color = Color::Indexed(172);

impl Theme {
    pub(crate) fn from_environment() -> Self {
        Self::new(std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()))
    }

    pub(crate) fn new(has_color: bool) -> Self {
        let plain = Style::new();
        let tint = |color| if has_color { plain.fg(color) } else { plain };
        Self {
            has_color,
            text: plain,
            dim: plain.dim(),
            strong: plain.bold(),
            accent: tint(Color::Cyan),
            success: tint(Color::Green),
            warning: tint(AMBER).bold(),
            error: tint(Color::Red).bold(),
            border: plain.dim(),
            selected: plain.reversed(),
            matched: tint(AMBER).reversed(),
            user: tint(Color::Cyan).bold(),
            reasoning: plain.dim().italic(),
            cell: tint(Color::Green),
            mail: tint(Color::Magenta),
            heading: plain.bold(),
            link: tint(Color::Cyan).underlined(),
            code: tint(Color::Cyan),
            keyword: tint(Color::Magenta),
            string: tint(Color::Green),
            number: tint(AMBER),
            comment: plain.dim(),
            added: tint(Color::Green),
            removed: tint(Color::Red),
        }
    }
}

impl Default for Theme {
    fn default() -> Self {
        Self::new(true)
    }
}
