//! A pool and a token as a user would write them, on the public API alone. The pool and token laws run on these too.

mod pool;
mod request;

use gpu_stream::{Completions, FixedPool, Pool, Reactor, Result, Stream, Token};
use pool::OutsidePool;
pub(crate) use request::Request;

/// Whose pools and tokens a law runs on.
pub(crate) trait Implementation {
    fn pool<T: Send + 'static>(items: Vec<T>, reactor: &Reactor) -> impl Pool<Item = T>;

    fn stream_pool<S: Stream>(streams: Vec<S>, reactor: &Reactor) -> impl Pool<Item = S>;

    /// A token for all that was submitted to `stream` so far.
    fn token(stream: &impl Completions, reactor: &Reactor) -> Result<Token>;
}

pub(crate) enum Library {}

impl Implementation for Library {
    fn pool<T: Send + 'static>(items: Vec<T>, reactor: &Reactor) -> impl Pool<Item = T> {
        FixedPool::new(items, reactor)
    }

    fn stream_pool<S: Stream>(streams: Vec<S>, reactor: &Reactor) -> impl Pool<Item = S> {
        FixedPool::of_streams(streams, reactor)
    }

    fn token(stream: &impl Completions, _: &Reactor) -> Result<Token> {
        stream.token()
    }
}

pub(crate) enum Outside {}

impl Implementation for Outside {
    fn pool<T: Send + 'static>(items: Vec<T>, reactor: &Reactor) -> impl Pool<Item = T> {
        OutsidePool::new(items, reactor)
    }

    fn stream_pool<S: Stream>(streams: Vec<S>, reactor: &Reactor) -> impl Pool<Item = S> {
        OutsidePool::of_streams(streams, reactor)
    }

    fn token(stream: &impl Completions, reactor: &Reactor) -> Result<Token> {
        Ok(Token::wrap(Request::after(stream)?, reactor))
    }
}
