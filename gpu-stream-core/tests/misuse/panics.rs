use std::{
    panic::resume_unwind,
    pin::Pin,
    sync::{Arc, mpsc},
    task::{Context, Wake, Waker},
};

use gpu_stream::{
    Error, FixedPool, Foreign, Result, View,
    backend::contain,
    cpu::{Cpu, CpuStream},
    prelude::*,
};

use crate::{LEN, assert_refused, contents, explore};

/// Unlike `panic!`, this does not print.
fn panic() -> ! {
    resume_unwind(Box::new("on purpose"))
}

/// Panics when it is dropped, with another as the payload.
struct Bomb;

impl Drop for Bomb {
    fn drop(&mut self) {
        resume_unwind(Box::new(Self));
    }
}

struct PanickingArgument;

impl From<PanickingArgument> for View<'_, Cpu, u32> {
    fn from(_: PanickingArgument) -> Self {
        panic()
    }
}

struct PanickingWaker;

impl Wake for PanickingWaker {
    fn wake(self: Arc<Self>) {
        panic()
    }
}

fn poll_with_a_waker_that_panics(future: &mut (impl Future + Unpin)) {
    let waker = Waker::from(Arc::new(PanickingWaker));
    assert!(Pin::new(future).poll(&mut Context::from_waker(&waker)).is_pending());
}

#[test]
fn a_panic_in_a_check_or_a_conversion_submits_nothing() {
    explore(|device| {
        let increment = KernelDef::<(InOut<u32>, In<u32>)>::new("increment", |_, (target, _)| target[0] += 1);
        let kernel = device.load(&increment.check("it has input", |_, (_, len)| len > 0 || panic()))?;
        let (queue, grid) = (device.queue("queue")?, Grid::linear(1));
        let (mut target, input) = (queue.zeros::<u32>(1)?, queue.zeros::<u32>(LEN)?);
        let empty = input.slice(..0)?;
        assert_refused!(contain(|| queue.launch(&kernel, grid, (&mut target, empty))), Error::Panicked { .. });
        let converting = || queue.launch(&kernel, grid, (&mut target, PanickingArgument));
        assert_refused!(contain(converting), Error::Panicked { .. });
        queue.launch(&kernel, grid, (&mut target, &input))?;
        assert_eq!(contents(&device.queue("other")?, &target)?, [1]);
        Ok(())
    });
}

#[test]
fn foreign_work_that_panics_still_stands_for_the_write_before_it() {
    explore(|device| {
        let [writer, foreign, reader] = ["writer", "foreign", "reader"].map(|name| device.queue(name).unwrap());
        let mut buffer = writer.upload(&[7; LEN])?;
        let work = Foreign::<(InOut<u32>,)>::new("panics", |_| {}).on(|_: &CpuStream, _| panic());
        // SAFETY: the closure submits nothing.
        assert_refused!(unsafe { foreign.submit_foreign(work, (&mut buffer,)) }, Error::Panicked { .. });
        assert_eq!(contents(&reader, &buffer)?, [7; LEN]);
        Ok(())
    });
}

#[test]
fn a_callback_whose_panic_panics_again_does_not_stop_the_next() -> Result<()> {
    let (device, (sender, receiver)) = (Device::<Cpu>::open(0)?, mpsc::channel());
    let queue = device.queue("queue")?;
    queue.notify(|_| drop(Bomb));
    queue.notify(move |outcome| sender.send(outcome).unwrap());
    receiver.recv().unwrap()?;
    assert_eq!(device.reactor().take_panics().len(), 1);
    Ok(())
}

#[test]
fn a_value_that_panics_in_its_drop_does_not_keep_the_others_or_a_lease() {
    explore(|device| {
        let (token, pool, value) =
            (device.queue("queue")?.token()?, FixedPool::new([()], device.reactor()), Arc::new(()));
        token.keep(value.clone());
        token.keep(Bomb);
        token.hold_guard(Bomb);
        token.hold_lease(pool.acquire()?);
        token.synchronize()?;
        assert_eq!((Arc::strong_count(&value), pool.available()), (1, 1));
        Ok(())
    });
}

#[test]
fn a_host_step_that_panics_lets_its_stream_and_its_memory_go() {
    explore(|device| {
        let (queue, mut pinned) = (device.queue("queue")?, device.pinned::<u32>(LEN)?);
        let step = queue.host_step_on(&mut pinned, |elements| {
            elements[0] = 7;
            drop(Bomb);
            Ok(())
        })?;
        assert_eq!(*pinned.read()?, [7, 0, 0, 0]);
        assert_refused!(step.synchronize(), Error::Panicked { .. });
        assert_eq!(device.reactor().take_panics().len(), 1);
        Ok(())
    });
}

#[test]
fn a_waker_that_panics_loses_no_item_of_a_pool() -> Result<()> {
    let pool = FixedPool::new([()], &Default::default());
    let (lease, mut acquire) = (pool.acquire()?, pool.acquire_async());
    poll_with_a_waker_that_panics(&mut acquire);
    drop(lease);
    drop(pollster::block_on(acquire)?);
    assert_eq!(pool.available(), 1);
    Ok(())
}

#[test]
fn a_waker_that_panics_leaves_the_token_its_outcome() -> Result<()> {
    let (sender, receiver) = mpsc::channel();
    let mut token = Token::spawn(move || receiver.recv().map_err(Error::other))?;
    poll_with_a_waker_that_panics(&mut token);
    let (done, was_released) = mpsc::channel::<()>();
    token.keep(done);
    sender.send(()).unwrap();
    was_released.recv().unwrap_err();
    token.synchronize()
}

#[test]
fn a_kernel_that_panics_gives_nobody_its_half_written_memory() {
    explore(|device| {
        let kernel = device.load(&KernelDef::<(InOut<u32>,)>::new("panics", |_, _| panic()))?;
        let (queue, mut pinned) = (device.queue("queue")?, device.pinned::<u32>(LEN)?);
        let mut buffer = queue.zeros::<u32>(LEN)?;
        queue.launch(&kernel, Grid::linear(1), (&mut buffer,))?;
        queue.copy(&buffer, &mut pinned)?;
        let download = queue.download(&buffer)?;
        assert_refused!(pinned.read(), Error::Fault { .. });
        assert_refused!(download.synchronize(), Error::Fault { .. });
        Ok(())
    });
}
