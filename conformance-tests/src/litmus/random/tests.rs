//! Extended programs have what they are there for, and the model judges regions as a reader would.

use std::collections::{BTreeMap, BTreeSet};

use gpu_stream::{Place, StreamKind, Waits};
use proptest::{strategy::ValueTree, test_runner::TestRunner};

use super::*;
use crate::litmus::{
    Statement,
    model::predict_script,
    region::Region,
    script::Instruction,
    work::{Pattern, Work},
};

fn sample(operations: Operations) -> Vec<Script> {
    let (strategy, mut runner) = (scripts(&[Gating::Free, Gating::Frozen], operations), TestRunner::deterministic());
    (0..128).map(|_| strategy.new_tree(&mut runner).unwrap().current().1).collect()
}

#[test]
fn extended_programs_have_each_operation() {
    let text: String = sample(Operations::Extended).iter().map(Script::to_string).collect();
    let operations = "uninit;upload-bytes;upload-async;: upload ;download;replay { copy;foreign { copy p;unused Shared;\
        fill declared;copy declared;unused Write p;.u8[;.u16[;.u32[;.u64[; 0 rows;: add ;host: fill";
    for operation in operations.split(';') {
        assert!(text.matches(operation).count() >= 5, "few programs have {operation:?}");
    }
}

#[test]
fn batches_have_each_operation() {
    let text: String = sample(Operations::Batched).iter().map(Script::to_string).collect();
    // A line inside a batch is indented.
    let inside: Vec<_> = text.lines().filter(|line| line[5..].starts_with(' ')).collect();
    let operations = ": alloc ;uninit;upload-bytes;upload-async;: upload ;download;replay;keyed foreign;: foreign;: bump ;\
        : add ;: fill x;: copy x;: copy p; rows;: record;: wait;: after;: batch {;default:;host: sync;host: expect;\
        host: fill;host: drop x;host: drop s";
    let is_rare = |operation: &&str| inside.iter().filter(|line| line.contains(operation)).count() < 5;
    let rare: Vec<_> = operations.split(';').filter(is_rare).collect();
    assert!(rare.is_empty(), "few batches have {rare:?}");
}

/// How two regions of one buffer lie, if that is hard to track.
fn hard_case(a: &Region, b: &Region) -> Option<&'static str> {
    let [in_a, in_b] = [a, b].map(|region| region.bytes().collect::<BTreeSet<_>>());
    let interleave = in_a.first()? < in_b.last()? && in_b.first()? < in_a.last()?;
    match in_a.intersection(&in_b).count() {
        0 if interleave && a.pitch * a.element == b.pitch * b.element => Some("side by side"),
        0 if interleave && a.height.min(b.height) > 1 => Some("interleaved, with other pitches"),
        1 if a.element != b.element => Some("one byte in common, across a cast"),
        1 if a.height.min(b.height) > 1 => Some("one byte in common, between tiles"),
        _ => None,
    }
}

#[test]
fn extended_programs_have_regions_that_just_meet_or_just_miss() {
    let mut counts = BTreeMap::<_, usize>::new();
    for script in sample(Operations::Extended) {
        let mut earlier = Vec::new();
        for (_, instruction) in script.lines() {
            let Instruction::Work(stream, work) = instruction else { continue };
            for (region, _) in work.accesses() {
                let elsewhere =
                    earlier.iter().filter(|(on, it): &&(_, Region)| *on != stream && it.buffer == region.buffer);
                elsewhere
                    .filter_map(|(_, it)| hard_case(it, &region))
                    .for_each(|case| *counts.entry(case).or_default() += 1);
                earlier.push((stream, region));
            }
        }
    }
    assert!(counts.len() == 4 && counts.values().all(|count| *count >= 20), "{counts:?}");
}

#[test]
fn the_model_finds_a_race_exactly_where_tiles_share_a_byte() {
    let tile = |[element, start, width, height, pitch]: [usize; 5]| Region {
        buffer: "x".into(),
        element,
        start,
        width,
        height,
        pitch,
    };
    let verdict = |first, second| {
        let stream =
            |name: &str| Statement::Stream { name: name.into(), kind: StreamKind::NonBlocking, priority: None };
        let upload =
            |on: &str, to| Instruction::Work(on.into(), Work::Upload { to: tile(to), padding: 0, pattern: Pattern(1) });
        let buffer = Statement::Buffer { name: "x".into(), place: Place::Device, len: 16 };
        let lines = [stream("a").into(), stream("b").into(), buffer.into(), upload("a", first), upload("b", second)];
        predict_script(&Script((1..).zip(lines).collect()), Waits::Strict).to_string()
    };
    // Bytes 0..8, 16..24 and 32..40.
    let left = [4, 0, 2, 3, 4];
    assert_eq!(verdict(left, [4, 2, 2, 3, 4]), "ok waits<=0", "the columns beside it");
    assert_eq!(verdict(left, [2, 4, 4, 2, 16]), "ok waits<=0", "two of its gaps, with another pitch");
    assert_eq!(verdict(left, [1, 40, 2, 2, 4]), "ok waits<=0", "from the byte after its last");
    assert_eq!(verdict(left, [1, 39, 2, 2, 4]), "race 4 5", "from its last byte");
    assert_eq!(verdict(left, [1, 8, 1, 3, 12]), "race 4 5", "in rows after the first");
    assert_eq!(verdict(left, [1, 0, 0, 3, 12]), "ok waits<=0", "rows of no width");
}
