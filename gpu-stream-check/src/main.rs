//! Runs a command with a stand-in for the CUDA driver, and prints what that finds.

fn main() -> std::process::ExitCode {
    eprintln!("gpu-stream-check: this build carries no driver");
    std::process::ExitCode::FAILURE
}
