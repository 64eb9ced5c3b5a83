//! Chrome's JSON trace format.

use std::{
    io::{self, BufWriter, Write},
    time::Duration,
};

use serde_json::{Value, json};

use super::tracks::{Bar, MARGIN, Track, Tracks};
use crate::Trace;

/// The format has processes and threads. The device stands for the one, and each queue or lane for one of the others.
const PROCESS: usize = 1;
const FIRST_THREAD: usize = 2;

/// Writes `trace` in Chrome's JSON format, which [Perfetto](https://ui.perfetto.dev) opens. It buffers on its own.
pub fn write_chrome_json(trace: &Trace, out: impl Write) -> io::Result<()> {
    let (tracks, mut out) = (Tracks::of(trace), BufWriter::new(out));
    let names = tracks.tracks.iter().enumerate().flat_map(|(track, named)| track_names(track, named));
    let arrows = tracks.waits().enumerate().flat_map(|(id, (from, to))| arrow(id, from, to));

    let about = json!({ "device": trace.device, "dropped": trace.dropped });
    write!(out, "{{\"displayTimeUnit\":\"ns\",\"otherData\":{about},\"traceEvents\":[\n{}", device_name(trace))?;
    for event in names.chain(tracks.bars.iter().map(slice)).chain(arrows) {
        write!(out, ",\n{event}")?;
    }
    writeln!(out, "\n]}}")?;
    out.flush()
}

fn device_name(trace: &Trace) -> Value {
    let name = match trace.dropped {
        0 => trace.device.clone(),
        dropped => format!("{}, {dropped} older operations dropped", trace.device),
    };
    json!({ "ph": "M", "name": "process_name", "pid": PROCESS, "args": { "name": name } })
}

fn track_names(track: usize, named: &Track<'_>) -> [Value; 2] {
    let name = format!("{}{}", named.queue, named.lane_suffix());
    [("thread_name", json!({ "name": name })), ("thread_sort_index", json!({ "sort_index": track }))].map(
        |(what, args)| json!({ "ph": "M", "name": what, "pid": PROCESS, "tid": FIRST_THREAD + track, "args": args }),
    )
}

fn slice(bar: &Bar<'_>) -> Value {
    json!({
        "ph": "X", "cat": "operation", "name": bar.operation.name, "pid": PROCESS, "tid": FIRST_THREAD + bar.track,
        "ts": micros(bar.start), "dur": micros(bar.duration()),
        "args": { "source": bar.operation.location.to_string() },
    })
}

/// Each end of a flow attaches to the slice that encloses its time.
fn arrow(id: usize, from: &Bar<'_>, to: &Bar<'_>) -> [Value; 2] {
    [("s", from, from.end - MARGIN), ("f", to, to.start.saturating_add(MARGIN))].map(|(phase, bar, time)| {
        json!({
            "ph": phase, "bp": "e", "cat": "wait", "name": "wait", "id": id + 1,
            "pid": PROCESS, "tid": FIRST_THREAD + bar.track, "ts": micros(time),
        })
    })
}

fn micros(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}
