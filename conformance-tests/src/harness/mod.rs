//! Runs the laws as tests. A backend joins with one file that calls [`run_emulated`] or [`run_on_hardware`].

mod law;
mod rig;
mod subject;
mod watchdog;

use std::{
    process::{Command, ExitCode},
    time::Duration,
};

use gpu_stream::Backend;
pub(crate) use law::register;
pub use law::{Capability, Failure, Law, Setup, Verdict};
use libtest_mimic::{Arguments, Completion, Failed, Trial};
pub use rig::{Rig, Shut};
pub use subject::{Cells, Subject};
use watchdog::Watchdog;

use crate::{
    kernels::{AddBodies, NO_MORE_BODIES},
    laws,
};

/// Set for the process that runs one faulting law.
const CHILD_VARIABLE: &str = "GPU_STREAM_LAW_IS_CHILD";

/// Runs every law on each of `setups`, whose machines share nothing, so that laws can run side by side.
pub fn run_emulated<B: Backend>(setups: &[Setup<B>]) -> ExitCode {
    let (arguments, watchdog) = (Arguments::from_args(), Watchdog::new(Duration::from_secs(120)));
    let mut trials = Vec::new();
    for law in laws::all::<B>() {
        for setup in setups.iter().filter(|setup| setup.suits(&law)) {
            let (law, setup, watchdog) = (law.clone(), setup.clone(), watchdog.clone());
            let name = format!("{}::{}", law.name, setup.name);
            trials.push(match setup.reason_to_skip(&law) {
                Some(reason) => skipped(&name, reason, &arguments),
                None => Trial::test(name, move || Ok(watchdog.run(law, setup)?)),
            });
        }
    }
    libtest_mimic::run(&arguments, trials).exit_code()
}

/// Runs every law on this machine's devices: one at a time, and those that fault in a process of their own.
///
/// Without a device they are ignored, unless the environment variable `required_by` is `1`.
pub fn run_on_hardware<B: Backend>(required_by: &str) -> ExitCode {
    run_on_hardware_with::<B>(required_by, NO_MORE_BODIES)
}

/// [`run_on_hardware`] for a backend with its own kind of kernel code.
pub fn run_on_hardware_with<B: Backend>(required_by: &str, add_bodies: AddBodies) -> ExitCode {
    run_setup_on_hardware(required_by, &Setup::new("hardware", || Ok(B::open)).with_bodies(add_bodies))
}

/// [`run_on_hardware`] with a setup of your own, as to claim [capabilities](Setup::with_capabilities).
pub fn run_setup_on_hardware<B: Backend>(required_by: &str, setup: &Setup<B>) -> ExitCode {
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    let is_required = std::env::var_os(required_by).is_some_and(|value| value == "1");
    let is_child = std::env::var_os(CHILD_VARIABLE).is_some();
    // Keeps the driver's context, which is slow to make, from one law to the next.
    let anchor = B::open(0);
    // A stand-in for the driver passes for hardware here, so the log must say which it was.
    anchor.iter().for_each(|backend| eprintln!("running on {}", backend.info().name));
    let watchdog = Watchdog::new(Duration::from_secs(20));
    let trial = |law: Law<B>| match anchor.as_ref().map_err(Clone::clone).and_then(|_| B::device_count()) {
        Err(error) if is_required => Trial::test(law.name, move || Err(error.into())),
        Err(error) => skipped(law.name, error.to_string(), &arguments),
        Ok(count) if count < law.devices => {
            skipped(law.name, format!("needs {} devices, and there is {count}", law.devices), &arguments)
        }
        Ok(_) => match setup.reason_to_skip(&law) {
            Some(reason) => skipped(law.name, reason, &arguments),
            None if law.faults() && !is_child => Trial::test(law.name, move || run_in_child(law.name)),
            None => {
                let (setup, watchdog) = (setup.clone(), watchdog.clone());
                Trial::test(law.name, move || Ok(watchdog.run(law, setup)?))
            }
        },
    };
    libtest_mimic::run(&arguments, laws::all::<B>().into_iter().map(trial).collect()).exit_code()
}

/// Only a test that is ignored as it runs can give a reason, but nextest would count it as passed. So in a
/// listing, which nextest goes by, it is ignored from the start; and if it is asked for all the same, it fails.
fn skipped(name: &str, reason: String, arguments: &Arguments) -> Trial {
    if arguments.list || arguments.ignored || arguments.include_ignored {
        Trial::test(name, move || Err(reason.into())).with_ignored_flag(true)
    } else {
        Trial::ignorable_test(name, move || Ok(Completion::ignored_with(reason)))
    }
}

/// The child has a watchdog of its own.
fn run_in_child(name: &str) -> Result<(), Failed> {
    let mut command = Command::new(std::env::current_exe()?);
    let output = command.args(["--exact", name, "--color", "never"]).env(CHILD_VARIABLE, "1").output()?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    if output.status.success() && stdout.contains("ok. 1 passed;") {
        return Ok(());
    }
    Err(format!("its process ended with {}\n{stderr}{stdout}", output.status).into())
}
