//! The tracer, and the two formats as a JSON and an XML parser read them.

use std::{io, time::Duration};

use gpu_stream::{
    DeviceOptions, EventKind, Result, StreamId, Trace,
    cpu::{Cpu, Explorer},
    prelude::*,
    trace::{write_chrome_json, write_svg},
};
use roxmltree::Document;
use serde_json::Value;

const AWKWARD: &str = "\"'</text>&amp;]]>\\\n\0\u{ffff}流";

fn traced(operations: usize) -> DeviceOptions {
    DeviceOptions::default().trace(operations)
}

/// "up" writes, "work" copies that, and "up" writes again: a wait in each direction.
fn there_and_back(device: &Device<Cpu>) -> Result<Trace> {
    let (up, work, gate) = (device.queue("up")?, device.queue("work")?, device.gate()?);
    up.hold(&gate)?;
    let (mut x, mut y) = (up.zeros::<u32>(4)?, work.zeros::<u32>(4)?);
    work.copy(&x, &mut y)?;
    up.labelled("refill").fill(&mut x, 1)?;
    gate.open();
    device.take_trace()
}

fn sample() -> Trace {
    there_and_back(&Device::new(Cpu::open(0).unwrap(), traced(100))).unwrap()
}

/// `count` operations of a microsecond that take turns on `queues` queues, each waiting for the one before it.
fn relay(count: usize, queues: usize) -> Trace {
    let (mut trace, streams) = (sample(), Vec::from_iter((0..queues).map(|_| StreamId::unique())));
    let model = trace.operations[0].clone();
    trace.operations = vec![model; count];
    for (index, operation) in trace.operations.iter_mut().enumerate() {
        (operation.name, operation.stream) = (format!("step {}", index % 11), streams[index % queues]);
        (operation.start, operation.duration) = (Duration::from_micros(index as u64), Duration::from_micros(1));
        operation.waited_for = index.checked_sub(1).into_iter().collect();
    }
    trace
}

fn events(trace: &Trace) -> Vec<Value> {
    let mut bytes = Vec::new();
    write_chrome_json(trace, &mut bytes).unwrap();
    serde_json::from_value(serde_json::from_slice::<Value>(&bytes).unwrap()["traceEvents"].take()).unwrap()
}

fn with<'a>(events: &'a [Value], key: &str, value: &str) -> Vec<&'a Value> {
    events.iter().filter(|event| event[key] == value).collect()
}

fn span(slice: &Value) -> std::ops::Range<f64> {
    let start = slice["ts"].as_f64().unwrap();
    start..start + slice["dur"].as_f64().unwrap()
}

/// Each flow as the indices of the two slices that enclose its ends, which is how a viewer attaches it.
fn arrows(events: &[Value]) -> Vec<(usize, usize)> {
    let (slices, ends) = (with(events, "ph", "X"), with(events, "ph", "f"));
    let enclosing = |end: &Value| {
        let encloses =
            |slice: &&Value| slice["tid"] == end["tid"] && span(slice).contains(&end["ts"].as_f64().unwrap());
        slices.iter().position(encloses).expect("an arrow ends in no slice")
    };
    let end_of = |start: &Value| ends.iter().find(|end| end["id"] == start["id"]).expect("an arrow has no end");
    with(events, "ph", "s").into_iter().map(|start| (enclosing(start), enclosing(end_of(start)))).collect()
}

fn svg(trace: &Trace) -> String {
    let mut bytes = Vec::new();
    write_svg(trace, &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

fn texts(svg: &str) -> Vec<String> {
    let document = Document::parse(svg).unwrap();
    document.descendants().filter(|node| node.is_text()).filter_map(|node| node.text().map(str::to_owned)).collect()
}

fn says(svg: &str, words: &str) -> bool {
    texts(svg).iter().any(|text| text.contains(words))
}

fn count_of_class(svg: &str, class: &str) -> usize {
    Document::parse(svg).unwrap().descendants().filter(|node| node.attribute("class") == Some(class)).count()
}

#[test]
fn tracing_is_off_by_default() -> Result<()> {
    let trace = there_and_back(&Device::open(0)?)?;
    assert_eq!((trace.operations.len(), trace.dropped), (0, 0));
    Ok(())
}

#[test]
fn operations_have_their_names_lines_and_waits_under_any_schedule() {
    Explorer::new().device(traced(100)).run(0..30, |device| {
        let operations = there_and_back(device)?.operations;
        let found: Vec<_> = operations.iter().map(|op| (&*op.queue, &*op.name, &*op.waited_for)).collect();
        let expected: [(_, _, &[usize]); 5] = [
            ("up", "hold", &[]),
            ("up", "zeros", &[]),
            ("work", "zeros", &[]),
            ("work", "copy", &[1]),
            ("up", "refill", &[3]),
        ];
        assert_eq!(found, expected);
        assert!(operations.iter().all(|op| op.location.file() == file!()));
        for (earlier, later) in [(0, 1), (1, 3), (2, 3), (3, 4)].map(|(a, b)| (&operations[a], &operations[b])) {
            assert!(earlier.start + earlier.duration <= later.start, "{earlier:?} overlaps {later:?}");
        }
        Ok(())
    });
}

#[test]
fn an_explicit_wait_points_at_the_operation_before_the_record() -> Result<()> {
    let device = Device::new(Cpu::open(0)?, traced(100));
    let (a, b, event) = (device.queue("a")?, device.queue("b")?, device.event(EventKind::Timing)?);
    a.zeros::<u8>(1)?;
    a.record(&event)?;
    a.zeros::<u8>(1)?;
    b.wait(&event)?;
    b.zeros::<u8>(1)?;
    assert_eq!(device.take_trace()?.operations[2].waited_for, [0]);
    Ok(())
}

#[test]
fn a_full_trace_keeps_the_latest_and_counts_the_rest() -> Result<()> {
    let device = Device::new(Cpu::open(0)?, traced(2));
    let trace = there_and_back(&device)?;
    let found: Vec<_> = trace.operations.iter().map(|op| (&*op.name, op.waited_for.clone())).collect();
    assert_eq!((found, trace.dropped), (vec![("copy", vec![]), ("refill", vec![0])], 3));
    assert!(says(&svg(&trace), "3 older operations dropped"));
    assert!(events(&trace)[0]["args"]["name"].as_str().unwrap().ends_with("3 older operations dropped"));

    let again = device.take_trace()?;
    assert_eq!((again.operations.len(), again.dropped), (0, 0));
    Ok(())
}

#[test]
fn json_has_a_track_a_queue_and_an_arrow_a_wait() {
    let events = events(&sample());
    let tracks = with(&events, "name", "thread_name");
    let queue_of = |slice: &Value| &tracks.iter().find(|track| track["tid"] == slice["tid"]).unwrap()["args"]["name"];
    let queues: Vec<_> = with(&events, "ph", "X").into_iter().map(queue_of).collect();
    assert_eq!(queues, ["up", "up", "work", "work", "up"]);
    assert_eq!((tracks.len(), arrows(&events)), (2, vec![(1, 3), (3, 4)]));
}

#[test]
fn json_times_are_microseconds() {
    let last = span(with(&events(&relay(8, 2)), "ph", "X")[7]);
    assert!((last.start - 7.0).abs() < 0.01 && (last.end - 8.0).abs() < 0.01, "{last:?}");
}

#[test]
fn rounded_times_neither_overlap_nor_lose_their_arrows() {
    let mut trace = relay(4, 2);
    trace.operations[0].duration = Duration::from_nanos(2_100);
    trace.operations[1].duration = Duration::ZERO;
    trace.operations[3].waited_for.push(99);
    let events = events(&trace);
    let slices = with(&events, "ph", "X");
    assert!(span(slices[0]).end < span(slices[2]).start);
    assert_eq!(arrows(&events), [(0, 1), (1, 2), (2, 3)]);
}

#[test]
fn svg_has_a_lane_a_queue_an_arrow_a_wait_an_axis_and_a_legend() {
    let svg = svg(&relay(8, 3));
    assert_eq!((count_of_class(&svg, "lane"), count_of_class(&svg, "wait")), (3, 7));
    for words in ["8 operations · 3 queues · 7 waits · 8.00 µs", "4 µs", "step 7", "others"] {
        assert!(says(&svg, words), "{words:?} is missing from {svg}");
    }
}

#[test]
fn the_lanes_of_a_batch_stay_together_under_their_queues_name() -> Result<()> {
    let device = Device::new(Cpu::open(0)?, traced(100));
    let (work, other) = (device.queue("work")?, device.queue("other")?);
    let mut buffers = [work.zeros::<u32>(4)?, work.zeros(4)?, work.zeros(4)?];
    other.zeros::<u32>(4)?;
    work.batch(|work| {
        buffers
            .iter_mut()
            .try_for_each(|buffer| (0..2).try_for_each(|value| work.labelled("step").fill(&mut *buffer, value)))
    })?;
    let trace = device.take_trace()?;

    let (events, svg) = (events(&trace), svg(&trace));
    let tracks = with(&events, "name", "thread_name");
    let names = ["work, lane 1", "work, lane 2", "work, lane 3", "other"];
    assert_eq!(Vec::from_iter(tracks.iter().map(|track| &track["args"]["name"])), names);
    let steps_on =
        |track: &&Value| with(&events, "name", "step").iter().filter(|step| step["tid"] == track["tid"]).count();
    assert_eq!(Vec::from_iter(tracks.iter().map(steps_on)), [2, 2, 2, 0]);
    assert!(says(&svg, "10 operations · 2 queues on 4 lanes") && names.iter().all(|name| says(&svg, name)), "{svg}");
    assert_eq!(count_of_class(&svg, "queue"), 2);
    Ok(())
}

#[test]
fn labels_stay_text() {
    let mut trace = relay(1, 1);
    trace.device = AWKWARD.into();
    (trace.operations[0].name, trace.operations[0].queue) = (AWKWARD.into(), AWKWARD.into());
    let events = events(&trace);
    assert_eq!(with(&events, "ph", "X")[0]["name"], AWKWARD);
    assert_eq!(with(&events, "name", "thread_name")[0]["args"]["name"], AWKWARD);
    assert!(texts(&svg(&trace)).contains(&r#""'</text>&amp;]]>\\n\u{0}\u{ffff}流"#.to_owned()));
}

#[test]
fn an_empty_trace_is_a_valid_file() {
    let trace = relay(0, 1);
    assert_eq!(events(&trace).len(), 1);
    assert!(says(&svg(&trace), "0 operations"));
}

#[test]
fn a_long_trace_is_a_small_picture_that_says_what_it_left_out() {
    let svg = svg(&relay(100_000, 3));
    assert!(svg.len() < 200_000, "{} bytes", svg.len());
    assert!(says(&svg, "100000 operations · 3 queues · 99999 waits (200 shown)"));

    let svg = self::svg(&relay(1000, 1000));
    assert_eq!(count_of_class(&svg, "lane"), 32);
    assert!(says(&svg, "1000 queues (32 shown)"));
}

#[test]
fn a_failed_write_is_reported() {
    let (trace, mut full) = (sample(), [0; 16]);
    assert_eq!(write_svg(&trace, &mut full[..]).unwrap_err().kind(), io::ErrorKind::WriteZero);
    assert_eq!(write_chrome_json(&trace, &mut full[..]).unwrap_err().kind(), io::ErrorKind::WriteZero);
}
