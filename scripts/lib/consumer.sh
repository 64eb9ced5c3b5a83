# For scripts that build projects outside the checkout. Source it from the repository's root.

checkout=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# Shared, so that each dependency is built once.
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$checkout/target}/consumers
export CARGO_PROFILE_DEV_DEBUG=false CARGO_INCREMENTAL=0

# consumer NAME SOURCE: makes a project whose main.rs is SOURCE, and enters it. Its dependencies come on stdin.
consumer() {
    echo "== $1"
    mkdir -p "$scratch/$1/src"
    cd "$scratch/$1"
    cp "$2" src/main.rs
    cp "$checkout/Cargo.lock" .
    printf '[package]\nname = "%s"\nedition = "2024"\n\n[workspace]\n\n[dependencies]\n' "$1" >Cargo.toml
    cat >>Cargo.toml
}
