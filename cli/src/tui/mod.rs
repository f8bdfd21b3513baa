//! The terminal UI: one more client of the node, which holds no execution state.

mod theme;

pub(crate) use theme::Theme;
