//! Observed launches: memory by lookup, exact footprints, and going on after a report.

use std::{collections::BTreeSet, ops::Range};

use gpu_stream_ptx::{
    Launch, Region, WrittenBytes,
    observation::{LINE_BYTES, Lines, MemoryMap, Observation},
};

use crate::support::kernel;

const WORDS: usize = 1 << 18;

/// One allocation.
struct Out {
    addresses: Range<u64>,
    written: Option<WrittenBytes>,
}

impl MemoryMap for Out {
    fn region_at(&self, address: u64) -> Option<Region<'_>> {
        let mut region = Region::writable("", self.addresses.start, 4 * WORDS as u64);
        region.written = self.written.as_ref();
        self.addresses.contains(&address).then_some(region)
    }

    fn named_near(&self, _: u64) -> Vec<(String, Range<u64>)> {
        vec![("the output".to_owned(), self.addresses.clone())]
    }
}

struct Run {
    observation: Observation,
    start: u64,
    words: Vec<u32>,
}

fn observe(items: &str, body: &str, [blocks, threads]: [u32; 2], is_written: bool) -> Run {
    let mut vectors = vec![0_u128; WORDS / 4];
    let (start, bytes) = (vectors.as_mut_ptr().expose_provenance() as u64, 4 * WORDS as u64);
    let out = Out { addresses: start..start + bytes, written: (!is_written).then(|| WrittenBytes::new(start, bytes)) };
    let arguments = [&start.to_le_bytes()[..]];
    let launch = Launch::new([blocks, 1, 1], [threads, 1, 1], &arguments, &[]);
    // SAFETY: the map has only `vectors`, which nothing else uses meanwhile.
    let observation = unsafe { kernel(items, body).observe(&launch, &out) };
    Run { observation, start, words: bytemuck::cast_slice(&vectors).to_vec() }
}

impl Run {
    /// The offsets of the bytes that are read, written, strongly read and strongly written.
    fn offsets(&self) -> [Vec<u64>; 4] {
        let of = |lines: &Lines| {
            assert!(lines.is_sorted_by(|a, b| a.0 < b.0) && lines.iter().all(|(_, mask)| *mask != 0));
            let bytes = |&(line, mask): &(u64, u64)| {
                (0..LINE_BYTES).filter(move |byte| mask >> byte & 1 == 1).map(move |byte| line * LINE_BYTES + byte)
            };
            lines.iter().flat_map(bytes).map(|address| address.wrapping_sub(self.start)).collect()
        };
        let footprint = &self.observation.footprint;
        [&footprint.reads, &footprint.writes, &footprint.strong_reads, &footprint.strong_writes].map(of)
    }

    fn titles(&self) -> Vec<&str> {
        self.observation.reports.iter().map(|report| report.problem.title()).collect()
    }
}

/// The `bytes` at each of `count` multiples of `stride`.
fn strided(count: u64, stride: u64, bytes: u64) -> Vec<u64> {
    let all: BTreeSet<_> = (0..count).flat_map(|index| index * stride..index * stride + bytes).collect();
    all.into_iter().collect()
}

#[test]
fn a_footprint_is_exact_for_each_kind_pattern_and_size() {
    let accesses = [
        (0, 1, "ld.u8 %r0, [%d0];"),
        (0, 16, "ld.v4.u32 {%r0, %r1, %r2, %r3}, [%d0];"),
        (1, 4, "st.u32 [%d0], 1;"),
        (1, 8, "st.u64 [%d0], 1;"),
        (2, 2, "ld.volatile.u16 %r0, [%d0];"),
        (3, 4, "st.relaxed.gpu.u32 [%d0], 1;"),
        (3, 8, "red.add.u64 [%d0], 1;"),
    ];
    for (kind, bytes, access) in accesses {
        for (stride, grid) in [(0, [2, 40]), (bytes, [3, 50]), (3 * bytes, [2, 33]), (4096 + bytes, [1, 64])] {
            let run = observe("", &format!("mad.wide.u32 %d0, %i, {stride}, %out; {access}"), grid, true);
            let mut expected: [Vec<u64>; 4] = Default::default();
            expected[kind] = strided((grid[0] * grid[1]).into(), stride, bytes);
            assert_eq!(run.offsets(), expected, "{access} {stride}");
        }
    }
}

#[test]
fn the_footprints_of_all_host_threads_are_merged() {
    let [reads, writes, ..] = observe("", "ld.u32 %r0, [%out]; st.u16 [%own], %r0;", [1024, 128], true).offsets();
    assert_eq!(reads, [0, 1, 2, 3]);
    assert!(writes.into_iter().eq((0..4 << 17).filter(|offset| offset % 4 < 2)));
}

#[test]
fn unused_words_of_a_vector_and_the_load_before_a_swap_are_no_plain_reads() {
    let vector = "mad.wide.u32 %d0, %i, 16, %out; ld.v4.u32 {%r0, %r1, %r2, %r3}, [%d0];
        mad.lo.u32 %r0, %r0, %r1, %r2; st.shared.u32 [%mine], %r0;";
    assert_eq!(observe("", vector, [1, 40], true).offsets()[0], strided(40, 16, 12));
    let word = || vec![0, 1, 2, 3];
    let swap = observe("", "ld.u32 %r0, [%out]; atom.cas.b32 %r1, [%out], %r0, 1;", [1, 1], true);
    assert_eq!(swap.offsets(), [vec![], vec![], vec![], word()]);
    let sum = observe("", "ld.u32 %r0, [%out]; red.add.u32 [%out], %r0;", [1, 1], true);
    assert_eq!(sum.offsets(), [word(), vec![], vec![], word()]);
}

#[test]
fn releases_fences_and_variables_are_noted() {
    for (body, expected) in [
        ("st.u32 [%out], 1; red.add.u32 [%out+4], 1;", (false, false)),
        ("red.add.u32 [%out], 1; membar.gl;", (false, true)),
        ("membar.gl; red.add.u32 [%out], 1;", (true, true)),
        ("st.volatile.u32 [%out], 1;", (true, false)),
        ("atom.exch.b32 %r0, [%out], 1;", (true, false)),
        ("atom.cas.b32 %r0, [%out], 0, 1;", (false, false)),
        ("atom.release.gpu.cas.b32 %r0, [%out], 0, 1;", (true, false)),
        ("st.volatile.shared.u32 [%mine], 1;", (false, false)),
    ] {
        let footprint = observe("", body, [1, 1], true).observation.footprint;
        assert_eq!((footprint.has_released, footprint.has_fenced), expected, "{body}");
    }
    let run = observe(".global .u32 counter;", "st.global.u32 [counter], 1;", [1, 1], true);
    assert!(matches!(run.observation.footprint.writes[..], [(_, 0xF)]));
}

#[test]
fn a_launch_that_fails_has_its_footprint_and_the_maps_name() {
    let run = observe("", &format!("st.u32 [%out], 1; st.u32 [%out+{}], 1;", 4 * WORDS), [1, 1], true);
    assert_eq!(run.offsets()[1], [0, 1, 2, 3]);
    let expected = format!("out of bounds: kernel \"k\" wrote element {WORDS} of the output, which has {WORDS}");
    assert_eq!(crate::support::headline(&run.observation.outcome.unwrap_err()), expected);
}

#[test]
fn a_launch_goes_on_after_the_first_report_of_each_kind() {
    let global = "ld.u32 %r0, [%own];";
    let shared = "ld.shared.u32 %r1, [%mine]; st.u32 [%own], %r1; bar.sync 0;";
    let race =
        "xor.b32 %r2, %mine, 128; ld.shared.u32 %r3, [%r2]; st.u32 [%own], %r3; st.shared.u32 [%mine], %t; bar.sync 0;";
    let barrier = "setp.lt.u32 %p0, %t, 32; @%p0 bar.sync 0; @!%p0 bar.sync 0;";
    for (body, expected) in [
        (global.to_owned(), &["uninitialised"][..]),
        (shared.to_owned(), &["uninitialised"]),
        (race.to_owned(), &["shared memory race"]),
        (format!("{global}{race}{barrier}"), &["uninitialised", "shared memory race", "barrier"]),
    ] {
        let run = observe("", &format!("{body} st.u32 [%own], %i;"), [3, 64], false);
        assert_eq!((run.titles(), &run.observation.outcome), (expected.to_vec(), &Ok(())), "{body}");
        assert!(run.words[..192].iter().copied().eq(0..192));
    }
}
