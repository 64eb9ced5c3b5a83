//! The worker's wake-up. One that is lost shows as a deadlock.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use gpu_stream_core::{Completions, Drive, Reactor, ReactorOptions, Result, Watched};
use loom::{
    sync::{
        atomic::{AtomicBool, Ordering::SeqCst},
        mpsc::{self, Receiver},
    },
    thread,
};

use crate::{fake::Fake, model};

/// Gives `stream` a callback, which sends its outcome.
fn notified(stream: &Watched<Fake>) -> Receiver<Result<()>> {
    let (sender, receiver) = mpsc::channel();
    stream.notify_after(stream.stream().clone(), move |outcome| sender.send(outcome).unwrap());
    receiver
}

fn expect_callback(receiver: Receiver<Result<()>>) {
    receiver.recv().unwrap().unwrap();
}

fn far_future() -> Instant {
    Instant::now() + Duration::from_secs(3600)
}

#[test]
fn a_push_is_served_though_the_thread_is_exiting() {
    model(|| {
        let stream = Watched::new(Fake::done(), &Reactor::default());
        expect_callback(notified(&stream));
        expect_callback(notified(&stream));
    });
}

#[test]
fn two_pushes_at_once_are_both_served() {
    model(|| {
        let reactor = Reactor::default();
        let [first, second] = [(); 2].map(|()| Watched::new(Fake::done(), &reactor));
        let other = thread::spawn(move || expect_callback(notified(&second)));
        expect_callback(notified(&first));
        other.join().unwrap();
    });
}

#[test]
fn a_push_wakes_a_thread_that_naps_for_another_stream() {
    model(|| {
        let (reactor, is_done) = (Reactor::default(), Arc::new(AtomicBool::new(false)));
        let flag = is_done.clone();
        let slow = Watched::new(Fake::done_when(move || flag.load(SeqCst)), &reactor);
        let slow_callback = notified(&slow);
        Watched::new(Fake::done(), &reactor).notify_after(Fake::done(), move |_| is_done.store(true, SeqCst));
        expect_callback(slow_callback);
    });
}

#[test]
fn a_push_is_served_after_the_program_has_reaped_beside_the_thread() {
    model(|| {
        let stream = Watched::new(Fake::done(), &Reactor::default());
        let first = notified(&stream);
        stream.reap(far_future());
        let second = notified(&stream);
        [first, second].into_iter().for_each(expect_callback);
    });
}

#[test]
fn a_thread_takes_over_when_the_last_handle_of_a_manual_reactor_goes() {
    model(|| {
        let reactor = Reactor::new(ReactorOptions::default().drive(Drive::Manual));
        let stream = Watched::new(Fake::done(), &reactor);
        let other = thread::spawn(move || drop(reactor));
        let callback = notified(&stream);
        drop(stream);
        expect_callback(callback);
        other.join().unwrap();
    });
}
