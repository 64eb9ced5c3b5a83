//! A fault that the library keeps for later counts as the test's to judge when a call gives it, and not before.

use std::task::{Context, Poll};

use gpu_stream_core::{Aux, AuxStream, Completions, Device, Error, Queue, Reactor, Result, SyncToken, Token, Waits};
use gpu_stream_cpu::{Cpu, Explorer};

use crate::support::{assert_fault, launch, seed};

/// Unlike `panic!`, this does not print.
fn blunder() {
    std::panic::resume_unwind(Box::new("blunder"));
}

/// Runs all work without asking for its outcome.
fn run_unasked(device: &Device<Cpu>) {
    let stepper = gpu_stream_core::Backend::stepper(device.backend()).unwrap();
    while stepper.step() {}
}

#[track_caller]
fn assert_passes(test: impl Fn(&Device<Cpu>) -> Result<()>) {
    Explorer::new().emulator(seed(0)).run(0..12, test);
}

#[track_caller]
fn assert_fails(test: impl Fn(&Device<Cpu>) -> Result<()>) {
    for number in 0..12 {
        let verdict = Explorer::new().emulator(seed(0)).try_run([number], &test);
        assert_fault(verdict.map_err(|failure| failure.error), "blunder");
    }
}

/// Streams whose scope has ended after a fault.
fn after_failed_scope(device: &Device<Cpu>) -> Result<AuxStream<Queue<Cpu>>> {
    let streams = AuxStream::new(device.queue("primary")?, Aux::On)?;
    let aux = streams.scope().unwrap();
    launch(&aux, blunder)?;
    run_unasked(device);
    drop(aux);
    Ok(streams)
}

#[test]
fn the_end_of_a_scope_tells_the_test_nothing() {
    assert_fails(|device| after_failed_scope(device).map(drop));
}

#[test]
fn the_next_fork_or_join_does() {
    for next in [AuxStream::fork, AuxStream::join] {
        assert_passes(|device| after_failed_scope(device).map(|streams| assert_fault(next(&streams), "blunder")));
    }
}

/// A user's token that is made of one of the library's.
struct Relay(Token);

impl SyncToken for Relay {
    fn is_done(&self) -> Result<bool> {
        self.0.is_done()
    }

    fn synchronize(&self) -> Result<()> {
        self.0.synchronize()
    }

    fn is_synchronized(&self) -> bool {
        self.0.is_synchronized()
    }

    fn poll_done(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.0.poll_done(context)
    }
}

fn doomed_token(device: &Device<Cpu>) -> Result<Token> {
    let queue = device.queue("doomed")?;
    launch(&queue, blunder)?;
    queue.token()
}

fn relayed(token: Token, reactor: &Reactor) -> Token {
    Token::wrap(Relay(token), reactor)
}

#[test]
fn a_wrapped_token_gives_the_fault_however_it_is_asked() {
    let ways: [fn(Token) -> Result<()>; 4] = [
        pollster::block_on,
        |token| token.synchronize(),
        |token| gpu_stream_core::backend::poll_until(|| token.is_done()),
        |token| pollster::block_on(Token::finished(Ok(())).with_child(token)),
    ];
    for ask in ways {
        assert_passes(|device| {
            let reactor = device.reactor();
            doomed_token(device).map(|token| assert_fault(ask(relayed(relayed(token, reactor), reactor)), "blunder"))
        });
        // The fault need not be that of the reactor's device.
        assert_passes(|device| {
            let second = Device::new(device.backend().emulator().open(1)?, Waits::Auto);
            doomed_token(&second).map(|token| assert_fault(ask(relayed(token, device.reactor())), "blunder"))
        });
    }
}

#[test]
fn a_wrapped_token_that_nobody_asks_tells_the_test_nothing() {
    assert_fails(|device| {
        drop(relayed(doomed_token(device)?, device.reactor()));
        device.reactor().synchronize()
    });
}

#[test]
fn a_token_whose_outcome_is_another_failure_tells_the_test_nothing() {
    assert_fails(|device| {
        let token = Token::finished(Err(Error::other("earlier"))).with_child(doomed_token(device)?);
        assert!(matches!(token.synchronize(), Err(Error::Other(_))));
        Ok(())
    });
}
