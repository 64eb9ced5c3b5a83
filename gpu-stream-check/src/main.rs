//! Runs a command with a stand-in for the CUDA driver, and prints what that finds.

cfg_if::cfg_if! {
    if #[cfg(target_os = "linux")] {
        mod child;
        mod collector;
        mod folder;
        mod options;
        mod output_file;
        #[path = "../driver/src/report/protocol.rs"]
        mod protocol;
        mod run;
        mod signals;
        mod trace;

        fn main() -> std::process::ExitCode {
            run::main()
        }
    } else {
        fn main() -> std::process::ExitCode {
            eprintln!("gpu-stream-check: this command runs on Linux only");
            std::process::ExitCode::FAILURE
        }
    }
}
