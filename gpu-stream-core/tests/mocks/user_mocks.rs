//! A user's code that takes a `Pool` or a `SyncToken` can be tested with mocks of them.

use std::{
    task::{Context, Poll},
    time::Duration,
};

use gpu_stream_core::{Acquire, Error, FixedPool, Lease, Pool, Result, SyncToken, Token};
use mockall::Sequence;

use crate::script::manual_reactor;

mockall::mock! {
    Numbers {}

    impl Pool for Numbers {
        type Item = u32;

        fn capacity(&self) -> usize;
        fn available(&self) -> usize;
        fn try_acquire(&self) -> Result<Option<Lease<u32>>>;
        fn acquire(&self) -> Result<Lease<u32>>;
        fn acquire_timeout(&self, timeout: Duration) -> Result<Option<Lease<u32>>>;
        fn acquire_async(&self) -> Acquire<u32>;
    }
}

mockall::mock! {
    Work {}

    impl SyncToken for Work {
        fn is_done(&self) -> Result<bool>;
        fn synchronize(&self) -> Result<()>;
        fn is_synchronized(&self) -> bool;
        fn poll_done<'a>(&mut self, context: &mut Context<'a>) -> Poll<Result<()>>;
    }
}

#[test]
fn a_mocked_pool_is_empty_exactly_if_its_capacity_is_zero() {
    for (capacity, is_empty) in [(0, true), (1, false)] {
        let mut pool = MockNumbers::new();
        pool.expect_capacity().once().return_const(capacity as usize);
        assert_eq!((&pool as &dyn Pool<Item = u32>).is_empty(), is_empty);
    }
}

#[test]
fn a_mocked_pool_can_hand_out_the_leases_of_a_real_one() {
    let (real, mut pool) = (FixedPool::new([7], &manual_reactor()), MockNumbers::new());
    let source = real.clone();
    pool.expect_acquire_async().once().returning(move || source.acquire_async());
    let lease = pollster::block_on(pool.acquire_async()).unwrap();
    assert_eq!((*lease, real.available()), (7, 0));
}

#[test]
fn a_mocked_token_is_awaited_like_a_real_one() {
    let (mut mock, mut order) = (MockWork::new(), Sequence::new());
    mock.expect_poll_done().once().in_sequence(&mut order).returning(|context| {
        context.waker().wake_by_ref();
        Poll::Pending
    });
    mock.expect_poll_done().once().in_sequence(&mut order).returning(|_| Poll::Ready(Err(Error::EmptyPool)));
    let tokens: [Box<dyn SyncToken>; 2] = [Box::new(Token::finished(Ok(()))), Box::new(mock)];
    assert!(matches!(tokens.map(pollster::block_on), [Ok(()), Err(Error::EmptyPool)]));
}
