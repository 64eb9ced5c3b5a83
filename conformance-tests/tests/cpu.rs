//! The laws on the emulator: in parallel, on one thread, and on seeded schedules; with Rust bodies and with PTX.

use std::{num::NonZeroUsize, process::ExitCode, time::Duration};

use conformance_tests::harness::{Capability, Setup, run_emulated};
use gpu_stream::{
    Result,
    cpu::{Bodies, Cpu, Emulator, EmulatorOptions, Schedule},
};

fn machine(options: EmulatorOptions) -> Result<impl Fn(usize) -> Result<Cpu>> {
    // On a loaded machine, a law's other thread can take long to open a gate.
    let emulator = Emulator::new(options.patience(Duration::from_secs(30)))?;
    Ok(move |ordinal| emulator.open(ordinal))
}

fn main() -> ExitCode {
    let setups = [
        Setup::new("parallel", || machine(EmulatorOptions::default())),
        Setup::new("one_thread", || machine(EmulatorOptions::default().threads(NonZeroUsize::MIN))),
        Setup::seeded(0..6, |seed| machine(Schedule::Seeded(seed).into())),
        Setup::new("ptx_parallel", || machine(EmulatorOptions::default().bodies(Bodies::Gpu))),
        Setup::seeded(0..3, |seed| machine(EmulatorOptions::from(Schedule::Seeded(seed)).bodies(Bodies::Gpu)))
            .with_name("ptx_seeded"),
    ];
    let capabilities = &[
        Capability::AnyKernel,
        Capability::Modules,
        Capability::Registration,
        Capability::KeyedWork,
        Capability::KeptTemporaries,
    ];
    run_emulated(&setups.map(|setup| setup.with_capabilities(capabilities)))
}
