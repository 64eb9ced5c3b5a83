//! Our safe API against the best hand-written code.

fn main() {}
