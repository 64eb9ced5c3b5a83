//! Running a launch on the interpreter.

use gpu_stream_ptx::{Check, Checks, Launch, observation::Observation};
use smallvec::SmallVec;

use super::{KernelLaunch, findings, output, reach::Reach};
use crate::{
    abi::Result,
    device::limits::MULTIPROCESSORS,
    engine::{OperationName, Run, Work},
    report::{Kind, settings},
};

impl Work for KernelLaunch {
    fn name(&self) -> OperationName {
        OperationName::Kernel(self.function.entry().name.clone())
    }

    fn run(&self, run: &mut Run<'_>) -> Result {
        let (module, shape) = (&self.function.module, self.shape);
        let (reach, arguments) =
            (Reach::new(module, run.operation().origin.site), self.arguments().collect::<SmallVec<[_; 8]>>());
        // Where deadlocks are allowed, a kernel waits for as long as it would on a GPU.
        let can_be_woken = || settings().allows(Kind::Deadlock) || reach.has_host_memory();
        let supervise = |progress| run.supervisor.judge(progress, can_be_woken);

        let mut launch = Launch::new(shape.blocks, shape.threads, &arguments, &[]);
        (launch.shared_memory, launch.is_cooperative) = (shape.shared_bytes, shape.is_cooperative);
        (launch.multiprocessors, launch.resident_blocks) = (MULTIPROCESSORS, self.resident_blocks);
        (launch.checks, launch.supervise, launch.print) = (checks(), &supervise, &output::print);
        launch.seed = settings().seed.map(|seed| seed.rotate_left(32) ^ run.operation().number);

        // SAFETY: each region lies in an allocation that `reach` keeps alive. Whatever else touches it meanwhile is another
        // launch, or a race of the program's, whose bytes no code here relies on.
        let Observation { reports, outcome, footprint } = unsafe { self.kernel.observe(&launch, &reach) };
        // The program may have learnt of the fault that stopped it, and destroyed the context with its memory.
        if !run.supervisor.has_stopped() {
            reach.touch(&footprint, run);
        }
        reports.iter().for_each(|report| findings::report(report, false, &module.context, run));
        outcome.or_else(|report| match run.supervisor.has_stopped() {
            true => module.context.fault.check(),
            false => Err(findings::fault(&report, &module.context, run)),
        })
    }
}

fn checks() -> Checks {
    let mut checks = Checks::default();
    if settings().allows(Kind::Barrier) {
        checks = checks.without(Check::Barrier);
    }
    if settings().allows(Kind::Uninitialised) {
        checks = checks.without(Check::Uninitialised);
        // Otherwise it stays on, or a load that races would be called uninitialised.
        if settings().allows(Kind::SharedMemoryRace) {
            checks = checks.without(Check::SharedRace);
        }
    }
    checks
}
