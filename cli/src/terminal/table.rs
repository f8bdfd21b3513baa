//! Aligned columns, and the branches of a tree.

use console::{Alignment, measure_text_width, pad_str, style};

/// Pads each column to its widest cell, measured as a terminal shows it, and leaves out those that are
/// empty. Cells must be escaped.
pub(crate) fn align<const N: usize>(rows: &[[String; N]]) -> Vec<String> {
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| measure_text_width(&row[at])).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row
            .iter()
            .zip(widths)
            .filter(|&(_, width)| width > 0)
            .map(|(cell, width)| pad_str(cell, width, Alignment::Left, None));
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

/// As [`align`] for stdout, under a row of headings.
pub(crate) fn with_headings<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Vec<String> {
    let headings = headings.map(|heading| style(heading).dim().to_string());
    align(&[headings].into_iter().chain(rows).collect::<Vec<_>>())
}

/// As [`with_headings`], with lines below each row for what is too long for a column.
pub(crate) fn with_details<T, const N: usize>(
    headings: [&str; N],
    items: &[T],
    row: impl Fn(&T) -> [String; N],
    details: impl Fn(&T) -> Vec<String>,
) -> Vec<String> {
    let mut table = with_headings(headings, items.iter().map(row)).into_iter();
    let mut lines = Vec::from_iter(table.next());
    for (line, item) in table.zip(items) {
        lines.push(line);
        lines.extend(details(item).iter().map(|detail| format!("    {detail}")));
    }
    lines
}

/// The nodes of a forest from top to bottom, each with the branches drawn to its left.
pub(crate) fn branches<'a, T>(
    roots: &[&'a T],
    children: impl Fn(&'a T) -> Vec<&'a T>,
) -> Vec<(String, &'a T)> {
    let mut pending: Vec<_> = roots.iter().rev().map(|&root| (String::new(), String::new(), root)).collect();
    let mut rows = Vec::new();
    while let Some((branch, trunk, node)) = pending.pop() {
        rows.push((branch, node));
        for (from_last, child) in children(node).into_iter().rev().enumerate() {
            let (twig, below) = if from_last == 0 { ("└ ", "  ") } else { ("├ ", "│ ") };
            pending.push((format!("{trunk}{twig}"), format!("{trunk}{below}"), child));
        }
    }
    rows
}
