//! A loop that synchronizes now and then takes no more memory as it goes on.

use crate::{harness::check, order_support::*};

const WARM_UP: u64 = 1000;
const ROUNDS: u64 = 4000;
/// The smallest allocation takes 32 bytes, so one for each round is more than this.
const MOST_GROWTH: usize = 24 * ROUNDS as usize;

fn heap_bytes() -> usize {
    // SAFETY: it only reads the allocator's counts.
    let heap = unsafe { libc::mallinfo2() };
    heap.uordblks + heap.hblkhd
}

pub fn assert_flat(mut round: impl FnMut(u64)) {
    let mut least_heap_in = |rounds: std::ops::Range<u64>| {
        let heap_after = |index: u64| {
            round(index);
            (index % 50 == 49 && index + WARM_UP / 2 > rounds.end).then(heap_bytes)
        };
        rounds.clone().filter_map(heap_after).min().unwrap()
    };
    let (early, late) = (least_heap_in(0..WARM_UP), least_heap_in(WARM_UP..WARM_UP + ROUNDS));
    assert!(late < early + MOST_GROWTH, "the heap grew from {early} to {late} bytes");
}

#[test]
fn launches_on_ever_new_bytes_stay_flat() {
    check(|| {
        let (gpu, x, [stream]) = (Gpu::open(), zeros(128 * (WARM_UP + ROUNDS) as usize), streams());
        assert_flat(|round| {
            gpu.launch(stream, "store", 1, [x + 128 * round, 0]);
            if round % 50 == 49 {
                ok!(cuStreamSynchronize(stream));
            }
        });
    })
    .is_quiet();
}

#[test]
fn streams_and_events_that_come_and_go_stay_flat() {
    check(|| {
        let (gpu, x, [lasting]) = (Gpu::open(), zeros(4), streams());
        assert_flat(|round| {
            let stream = stream_with(0);
            gpu.launch(stream, "load", 1, [x, 0]);
            let event = record(stream);
            ok!(cuStreamWaitEvent(lasting, event, 0));
            ok!(cuEventDestroy_v2(event));
            ok!(cuStreamDestroy_v2(stream));
            if round % 10 == 9 {
                ok!(cuStreamSynchronize(lasting));
            }
        });
    })
    .is_quiet();
}
