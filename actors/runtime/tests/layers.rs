//! Each of the runtime's top-level modules imports only those below it.

#![allow(clippy::unwrap_used, reason = "the helpers are test code too")]

use std::{fs, path::Path};

use proc_macro2::{TokenStream, TokenTree};
use walkdir::WalkDir;

const LAYERS: [&str; 8] =
    ["support", "storage", "cluster", "services", "agents", "relocation", "api", "node"];

/// The first name after each `crate::`, and after each run of `super::` that climbs out of the layer. `depth` is
/// that of the module, where a layer's own is 1.
fn roots_named(code: TokenStream, depth: usize, found: &mut Vec<String>) {
    let tokens: Vec<TokenTree> = code.into_iter().collect();
    let is = |place: usize, word: &str| tokens.get(place).is_some_and(|token| token.to_string() == word);
    for (place, token) in tokens.iter().enumerate() {
        if let TokenTree::Group(group) = token {
            roots_named(group.stream(), depth + usize::from(place >= 2 && is(place - 2, "mod")), found);
            continue;
        }
        let climbs = (0..depth).all(|step| is(place + 3 * step, "super") && is(place + 3 * step + 1, ":"));
        let next = if is(place, "crate") && is(place + 1, ":") {
            place + 3
        } else if climbs {
            place + 3 * depth
        } else {
            continue;
        };
        match &tokens[next] {
            TokenTree::Group(list) => {
                let items: Vec<String> = list.stream().into_iter().map(|item| item.to_string()).collect();
                found.extend(items.split(|item| item == ",").filter_map(|item| item.first().cloned()));
            }
            name => found.push(name.to_string()),
        }
    }
}

/// What this code names at the crate's root, other than its own layer and those below.
fn upward_imports(layer: &str, depth: usize, code: &str) -> Vec<String> {
    let allowed =
        &LAYERS[..=LAYERS.iter().position(|known| *known == layer).expect("a module that is no layer")];
    let mut found = Vec::new();
    roots_named(code.parse().unwrap(), depth, &mut found);
    found.retain(|name| !allowed.contains(&name.as_str()));
    found
}

#[test]
fn no_layer_imports_one_above_it() {
    let (source, mut faults, mut files) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), Vec::new(), 0);
    for entry in WalkDir::new(&source) {
        let path = entry.unwrap().into_path();
        let inside = path.strip_prefix(&source).unwrap();
        if inside.extension() == Some("rs".as_ref()) && inside != Path::new("lib.rs") {
            let layer = inside.iter().next().unwrap().to_str().unwrap();
            let depth = inside.iter().count() - usize::from(inside.ends_with("mod.rs"));
            let names = upward_imports(layer, depth, &fs::read_to_string(&path).unwrap());
            faults.extend(names.iter().map(|name| format!("{} uses crate::{name}", inside.display())));
            files += 1;
        }
    }
    assert!(files > LAYERS.len() && faults.is_empty(), "{faults:#?}");
}

#[test]
fn an_upward_import_is_found_however_it_is_spelled() {
    for code in [
        "use crate::agents::Agents;",
        "use crate::{support::{clock, files}, agents::{self, Live}};",
        "fn f() { println!(\"{}\", crate::agents::name()) }",
        "use super::super::agents;",
        "mod tests { use super::super::super::agents::*; }",
    ] {
        assert_eq!(upward_imports("cluster", 2, code), ["agents"], "{code}");
    }
    assert_eq!(upward_imports("cluster", 2, "use crate::Node;"), ["Node"], "a re-export hides its layer");
    assert_eq!(upward_imports("cluster", 2, "// crate::agents\npub(crate) use super::agents;"), [""; 0]);
}

#[test]
fn the_architecture_page_maps_every_folder() {
    let top = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = fs::read_to_string(top.join("../../docs/architecture.md")).unwrap();
    let folders =
        WalkDir::new(top.join("src")).min_depth(1).into_iter().map(|entry| entry.unwrap().into_path());
    let mut names: Vec<String> = folders
        .filter(|path| path.is_dir() && !path.ends_with("tests"))
        .map(|path| path.strip_prefix(top.join("src")).unwrap().display().to_string())
        .collect();
    names.retain(|name| !page.contains(&format!("`{name}/`")));
    assert_eq!(names, [""; 0]);
}
