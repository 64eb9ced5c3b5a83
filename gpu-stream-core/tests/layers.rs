//! Holds the source to its layout: each folder imports only from those before it, and by path.

#![cfg(not(gpu_stream_loom))]

use std::{
    fs,
    path::{Path, PathBuf},
};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

const LAYERS: [&str; 7] = ["base", "order", "traits", "backend", "sync", "engine", "api"];

/// The files that may name the emulator's scheduling.
const SCHEDULING: [&str; 3] = ["backend/mod.rs", "backend/stepper.rs", "sync/reactor/schedule.rs"];

/// Each source file but `lib.rs`, with its path below `src`.
fn sources() -> Vec<(PathBuf, TokenStream)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let paths = walkdir::WalkDir::new(&root).into_iter().map(|entry| entry.unwrap().into_path());
    let files = paths.filter(|path| path.extension().is_some_and(|it| it == "rs") && *path != root.join("lib.rs"));
    let read = |path: &Path| fs::read_to_string(path).unwrap().parse().unwrap();
    files.map(|path| (path.strip_prefix(&root).unwrap().to_owned(), read(&path))).collect()
}

fn is_punct(token: &TokenTree, wanted: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == wanted)
}

/// Adds the items of the crate's root that the path `tokens` names. `depth` counts the modules from there to the root.
fn follow_path(tokens: &[TokenTree], depth: usize, found: &mut Vec<String>) {
    match tokens {
        [TokenTree::Ident(name), _, colon, rest @ ..] if name == "crate" && is_punct(colon, ':') => {
            follow_path(rest, 0, found);
        }
        [TokenTree::Ident(name), _, colon, rest @ ..] if name == "super" && is_punct(colon, ':') => {
            follow_path(rest, depth - 1, found);
        }
        [TokenTree::Group(list), ..] => {
            let list: Vec<_> = list.stream().into_iter().collect();
            list.split(|token| is_punct(token, ',')).for_each(|path| follow_path(path, depth, found));
        }
        [item, ..] if depth == 0 => found.push(item.to_string()),
        _ => {}
    }
}

/// The items of the crate's root that code names, in imports or anywhere else. It is `depth` modules below the root.
fn root_items(code: TokenStream, depth: usize) -> Vec<String> {
    let (tokens, mut found): (Vec<_>, _) = (code.into_iter().collect(), Vec::new());
    for (index, token) in tokens.iter().enumerate() {
        let before = |distance| index.checked_sub(distance).map(|at: usize| tokens[at].to_string());
        let continues_a_path = before(1).as_deref() == Some(":") && before(2).as_deref() == Some(":");
        match token {
            TokenTree::Ident(name) if (name == "crate" || name == "super") && !continues_a_path => {
                follow_path(&tokens[index..], depth, &mut found);
            }
            TokenTree::Group(group) if !continues_a_path => {
                let is_module = group.delimiter() == Delimiter::Brace && before(2).as_deref() == Some("mod");
                found.extend(root_items(group.stream(), depth + usize::from(is_module)));
            }
            _ => {}
        }
    }
    found
}

/// What the file at `path` takes from a later layer, or through `lib.rs`.
fn forbidden_imports(path: &Path, code: TokenStream) -> Vec<String> {
    let layer = LAYERS.iter().position(|layer| path.starts_with(layer));
    let allowed = &LAYERS[..=layer.unwrap_or_else(|| panic!("{} is in no layer", path.display()))];
    let depth = path.components().count() - usize::from(path.ends_with("mod.rs"));
    root_items(code, depth).into_iter().filter(|item| !allowed.contains(&item.as_str())).collect()
}

#[test]
fn each_layer_imports_only_from_those_before_it() {
    let sources = sources();
    assert!(LAYERS.iter().all(|layer| sources.iter().any(|(path, _)| path.starts_with(layer))));
    for (path, code) in sources {
        assert_eq!(forbidden_imports(&path, code), [""; 0], "in {}", path.display());
    }
}

#[test]
fn every_way_to_reach_a_later_layer_is_found() {
    let found = |path: &str, code: &str| forbidden_imports(Path::new(path), code.parse().unwrap());
    assert_eq!(found("sync/job.rs", "use crate::{base::{Error, Grid}, engine::Span, Token};"), ["engine", "Token"]);
    assert_eq!(found("sync/job.rs", "fn f() { crate::api::Device::open(0); }"), ["api"]);
    assert_eq!(found("sync/job.rs", "use super::super::api; use super::{super::Queue, Token};"), ["api", "Queue"]);
    assert_eq!(found("order/mod.rs", "use super::*;"), ["*"]);
    assert_eq!(found("order/mod.rs", "/// [`crate::Queue`]\npub(crate) mod tests { use super::*; }"), [""; 0]);
}

fn names_the_stepper(code: TokenStream) -> bool {
    code.into_iter().any(|token| match token {
        TokenTree::Ident(name) => {
            ["stepper", "seeded", "host_driven"].iter().any(|word| name.to_string().to_lowercase().contains(word))
        }
        TokenTree::Group(group) => names_the_stepper(group.stream()),
        _ => false,
    })
}

#[test]
fn only_one_file_above_the_backend_seam_knows_the_emulators_scheduling() {
    let mut knowing: Vec<_> =
        sources().into_iter().filter_map(|(path, code)| names_the_stepper(code).then_some(path)).collect();
    knowing.sort();
    assert_eq!(knowing, SCHEDULING.map(PathBuf::from));
}
