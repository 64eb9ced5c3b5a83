//! Builds the driver, for the executable to carry: cargo installs no shared library.

use std::{env, path::PathBuf, process::Command};

/// What the driver is built from, besides the crates that `Cargo.lock` pins.
const SOURCES: [&str; 9] = [
    "driver",
    "../Cargo.lock",
    "../Cargo.toml",
    "../gpu-stream-core/Cargo.toml",
    "../gpu-stream-core/src",
    "../gpu-stream-cpu/Cargo.toml",
    "../gpu-stream-cpu/src",
    "../gpu-stream-ptx/Cargo.toml",
    "../gpu-stream-ptx/src",
];

fn main() {
    for source in SOURCES {
        println!("cargo::rerun-if-changed={source}");
    }
    if variable("CARGO_CFG_TARGET_OS") != "linux" {
        return;
    }
    let (target, profile) = (variable("TARGET"), variable("PROFILE"));
    // Above this script's own folder, so that lints, docs and tests share one build.
    let mut folder = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    folder = folder.ancestors().nth(3).expect("OUT_DIR is in the profile's folder").join("check-driver");

    let status = Command::new(variable("CARGO"))
        .args(["rustc", "--lib", "--locked", "--manifest-path", "driver/Cargo.toml", "--target", &target])
        .args(["--profile", if profile == "release" { "release" } else { "dev" }])
        // The driver's threads outlive a `dlclose`, so it must stay loaded.
        .args(["--", "-Clink-arg=-Wl,-soname,libcuda.so.1,-z,nodelete", "-Cstrip=debuginfo"])
        // The outer cargo holds the locks of its own folders.
        .env("CARGO_TARGET_DIR", &folder)
        .env("CARGO_BUILD_BUILD_DIR", &folder)
        // Clippy.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("cargo starts");
    assert!(status.success(), "the driver did not build");

    let library = folder.join(target).join(profile).join("libgpu_stream_check_driver.so");
    println!("cargo::rustc-env=DRIVER_LIBRARY={}", library.display());
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|error| panic!("{name}: {error}"))
}
