//! The one thread that runs the program's host functions.

use std::{
    sync::{
        LazyLock,
        mpsc::{Sender, channel},
    },
    thread,
};

use gpu_stream_cpu::CpuGate;

use super::{HostFunction, has_shut_down, order::order, run::Started, scheduler::scheduler};
use crate::abi::as_host_function;

/// As on the main thread, since the program's code runs on it.
const STACK_BYTES: usize = 8 << 20;

type Job = (HostFunction, Started, CpuGate);

/// The stream goes on once `function` has returned.
pub(super) fn call(function: HostFunction, started: Started, gate: CpuGate) {
    static JOBS: LazyLock<Sender<Job>> = LazyLock::new(|| {
        let (sender, jobs) = channel();
        let builder = thread::Builder::new().name("cuda-host-fn".to_owned()).stack_size(STACK_BYTES);
        builder.spawn(|| jobs.into_iter().for_each(run)).expect("the system has a thread to spare");
        sender
    });
    scheduler().start_host_function(|| JOBS.send((function, started, gate)).expect("the thread never ends"));
}

fn run((function, started, gate): Job) {
    // It may tell any other thread that its stream has got here.
    order().observe_clock(&started.clock);
    // At exit the program's own state may be gone.
    if !has_shut_down() {
        as_host_function(|| match (function, started.fault.check_work()) {
            (HostFunction::Plain(function, data), Ok(())) => function(data),
            (HostFunction::Plain(..), Err(_)) => {}
            (HostFunction::Callback(function, stream, data), result) => function(stream, result.into(), data),
        });
    }
    started.finish_plain(&order());
    drop(gate);
    scheduler().note_host_function_ended();
}
