//! The emulator's own check of accesses.
//!
//! These tests go below the safe layer, and on purpose break the duties that `Backend` states for order and
//! lifetime. That is sound on this backend alone, as its tripwire refuses such work before it touches a byte.

use std::{ops::Range, thread};

use gpu_stream_core::{
    Access, Backend, Device, Grid, In, InOut, KernelDef, Queue, Result, Shared, Stream,
    backend::{Address, Attempt, Word},
};
use gpu_stream_cpu::{Cpu, CpuStream};

use crate::support::{Log, assert_fault, device, schedules, seed};

const WORDS: usize = 8;
const FIRST_HALF: Range<usize> = 0..WORDS / 2;

/// A raw stream and a raw block of zeros, which the safe layer knows nothing of.
fn raw(cpu: &Cpu) -> Result<(CpuStream, Address)> {
    let stream = cpu.stream(&"raw".into())?;
    let block = cpu.alloc(&stream, 4 * WORDS, Attempt::First)?;
    fill(cpu, &stream, block, 0..WORDS)?;
    stream.synchronize().map(|()| (stream, block))
}

fn fill(cpu: &Cpu, stream: &CpuStream, block: Address, words: Range<usize>) -> Result<()> {
    // SAFETY: the address is aligned; for the rest, see the module's doc.
    unsafe { cpu.fill(stream, block.offset(4 * words.start), Word::U32(0), words.len()) }
}

/// Launches a kernel that has `access` to `words` of `block`. Each buffer that adopts the block has a history
/// of its own, so the safe layer orders none of these launches.
fn launch_on(
    device: &Device<Cpu>,
    (block, words, access): (Address, Range<usize>, Access),
    body: impl Fn() + Send + Sync + 'static,
) -> Result<Queue<Cpu>> {
    let (queue, grid) = (device.queue("unordered")?, Grid::linear(1));
    // SAFETY: the block has this many initialised words, and is not freed, as the buffer is never dropped; for
    // the rest, see the module's doc.
    let mut buffer = std::mem::ManuallyDrop::new(unsafe { queue.adopt_raw::<u32>(block, WORDS) }?);
    match access {
        Access::Read => {
            let kernel = device.load(&KernelDef::<(In<u32>,)>::new("reader", move |_, _| body()))?;
            queue.launch(&kernel, grid, (buffer.slice(words)?,))
        }
        Access::Write => {
            let kernel = device.load(&KernelDef::<(InOut<u32>,)>::new("writer", move |_, _| body()))?;
            queue.launch(&kernel, grid, (buffer.slice_mut(words)?,))
        }
        _ => {
            let kernel = device.load(&KernelDef::<(Shared<u32>,)>::new("sharer", move |_, _| body()))?;
            queue.launch(&kernel, grid, (buffer.slice(words)?,))
        }
    }?;
    Ok(queue)
}

/// Holds a kernel with `access` to the first half of a block in its body, on another thread, while this thread
/// runs all that `meanwhile` submits. Gives the device's health afterwards.
fn during_a_kernel(
    access: Access,
    meanwhile: impl FnOnce(&Device<Cpu>, &CpuStream, Address) -> Result<()>,
) -> Result<()> {
    let (device, log) = (device(seed(0)), Log::default());
    let (stream, block) = raw(device.backend())?;
    let (stepper, shared) = (device.backend().stepper().unwrap(), log.clone());
    let run_all = || while stepper.step() {};
    launch_on(&device, (block, FIRST_HALF, access), move || {
        shared.note("entered");
        shared.wait_for(2);
    })?;
    thread::scope(|scope| {
        scope.spawn(run_all);
        log.wait_for(1);
        let submitted = meanwhile(&device, &stream, block);
        run_all();
        let health = device.backend().check();
        log.note("released");
        assert!(health.is_ok(), "a fault must not show while a kernel still runs");
        submitted
    })?;
    device.backend().check()
}

#[test]
fn of_two_kernels_that_overlap_the_second_runs_only_if_they_do_not_conflict() {
    let all = [Access::Read, Access::Write, Access::Shared];
    for (first, second) in all.into_iter().flat_map(|first| all.map(|second| (first, second))) {
        let log = Log::default();
        let health = during_a_kernel(first, |device, _, block| {
            launch_on(device, (block, FIRST_HALF.end - 1..WORDS, second), log.noting("second")).map(drop)
        });
        if matches!((first, second), (Access::Read, Access::Read) | (Access::Shared, Access::Shared)) {
            health.unwrap();
            assert_eq!(log.entries(), ["second"]);
        } else {
            assert_fault(
                health,
                &format!("a {first:?} and a {second:?} access to the same memory ran at once, in kernel"),
            );
            assert!(log.entries().is_empty());
        }
    }
}

#[test]
fn neighbouring_writes_do_not_trip() -> Result<()> {
    during_a_kernel(Access::Write, |device, stream, block| fill(device.backend(), stream, block, FIRST_HALF.end..WORDS))
}

#[test]
fn a_fill_under_a_running_reader_trips() {
    let health = during_a_kernel(Access::Read, |device, stream, block| fill(device.backend(), stream, block, 0..1));
    assert_fault(health, "a Read and a Write access to the same memory ran at once");
}

#[test]
fn a_2d_copy_trips_if_a_row_is_in_use() {
    let read_two_rows = |first_word: usize, pitch: usize| {
        during_a_kernel(Access::Write, |device, _, block| {
            let queue = device.queue("unordered")?;
            // SAFETY: as in `launch_on`.
            let source = std::mem::ManuallyDrop::new(unsafe { queue.adopt_raw::<u32>(block, WORDS) }?);
            queue.copy_2d(source.slice(first_word..)?.pitched(1, 2, pitch)?, queue.zeros(2)?.pitched_mut(1, 2, 1)?)
        })
    };
    read_two_rows(FIRST_HALF.end, 3).unwrap();
    assert_fault(read_two_rows(FIRST_HALF.end - 1, 3), "a Write and a Read access to the same memory ran at once");
}

#[test]
fn the_host_is_refused_under_a_running_writer() {
    let health = during_a_kernel(Access::Write, |device, _, block| {
        assert!(device.backend().begin_host_access(block, 4, Access::Read).is_err());
        Ok(())
    });
    assert_fault(health, "ran at once, on the host");
}

fn free(cpu: &Cpu, stream: Option<&CpuStream>, block: Address) {
    // SAFETY: the block is of this size and from this backend; for the rest, see the module's doc.
    unsafe { cpu.free(stream, block, 4 * WORDS) };
}

#[test]
fn a_free_under_a_running_kernel_trips() {
    let health = during_a_kernel(Access::Read, |device, stream, block| {
        free(device.backend(), Some(stream), block);
        Ok(())
    });
    assert_fault(health, "freed under an access that still runs");
}

/// What `submit` puts on a raw stream, which starts only afterwards, must fault with this cause.
fn trips_on_each_schedule(cause: &str, submit: impl Fn(&Cpu, &CpuStream, Address) -> Result<()>) -> Result<()> {
    for options in schedules() {
        let cpu = device(options).backend().clone();
        let ((stream, block), gate) = (raw(&cpu)?, cpu.gate()?);
        cpu.hold(&stream, &gate)?;
        submit(&cpu, &stream, block)?;
        cpu.open_gate(&gate);
        assert_fault(stream.synchronize(), cause);
    }
    Ok(())
}

#[test]
fn a_use_after_an_early_free_trips() -> Result<()> {
    trips_on_each_schedule("a Write access to memory that is not allocated", |cpu, stream, block| {
        fill(cpu, stream, block, 0..1).map(|()| free(cpu, None, block))
    })
}

#[test]
fn a_use_behind_a_free_in_stream_order_trips() -> Result<()> {
    trips_on_each_schedule("memory that is not allocated", |cpu, stream, block| {
        free(cpu, Some(stream), block);
        fill(cpu, stream, block, 0..1)
    })
}

#[test]
fn an_access_past_the_end_trips() -> Result<()> {
    trips_on_each_schedule("memory that is not allocated", |cpu, stream, block| fill(cpu, stream, block, 1..WORDS + 1))
}

#[test]
fn a_double_free_trips() -> Result<()> {
    trips_on_each_schedule("memory that is not allocated was freed", |cpu, stream, block| {
        free(cpu, Some(stream), block);
        free(cpu, Some(stream), block);
        Ok(())
    })
}

#[test]
fn a_use_before_the_stream_has_reached_the_allocation_trips() -> Result<()> {
    for (options, waits) in schedules().into_iter().flat_map(|options| [(options.clone(), false), (options, true)]) {
        let cpu = device(options).backend().clone();
        let (owner, user, gate) = (cpu.stream(&"owner".into())?, cpu.stream(&"user".into())?, cpu.gate()?);
        cpu.hold(&owner, &gate)?;
        let block = cpu.alloc(&owner, 4 * WORDS, Attempt::First)?;
        user.wait_for(waits.then_some(&owner))?;
        fill(&cpu, &user, block, 0..WORDS)?;
        if waits {
            cpu.open_gate(&gate);
            user.synchronize()?;
        } else {
            assert_fault(user.synchronize(), "whose stream has yet to allocate it");
        }
    }
    Ok(())
}
