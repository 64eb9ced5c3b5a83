//! Lists the litmus corpus for embedding, so that a test binary carries it to a GPU host.

use std::{env, fs, io, path::PathBuf};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=corpus");
    let mut names = Vec::new();
    for entry in fs::read_dir("corpus")? {
        names.extend(entry?.file_name().into_string().ok().filter(|name| name.ends_with(".litmus")));
    }
    names.sort();
    let entry =
        |name| format!("({name:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/corpus/\", {name:?})))");
    let entries: Vec<_> = names.iter().map(entry).collect();
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(folder.join("corpus.rs"), format!("&[{}]", entries.join(",\n")))
}
