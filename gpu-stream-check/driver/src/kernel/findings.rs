//! The interpreter's reports, as findings and as sticky faults.

use std::io::Write;

use gpu_stream_ptx::{MemoryAccess, Problem, Report, Space, ThreadAt};
use serde_json::{Value, json};

use super::{flush_output, reach::can_reach};
use crate::{
    abi::Status,
    context::Context,
    engine::{Operation, Run},
    memory::table,
    report::{self, Finding, Kind, settings},
};

/// Tells the user why a kernel has stopped, and gives the code of its fault.
pub(super) fn fault(stop: &Report, context: &Context, run: &mut Run<'_>) -> Status {
    report(stop, true, context, run);
    match &stop.problem {
        Problem::OutOfBounds | Problem::ReadOnly => Status::ILLEGAL_ADDRESS,
        Problem::Misaligned => Status::MISALIGNED_ADDRESS,
        // A GPU would hang, until its watchdog gave this.
        Problem::Deadlock | Problem::Barrier => Status::LAUNCH_TIMEOUT,
        Problem::Trap => Status::LAUNCH_FAILED,
        Problem::Assertion { condition, function, .. } => {
            print_assertion(&stop.thread, condition, function);
            Status::ASSERT
        }
        Problem::StackOverflow => {
            report::notice(stop);
            Status::ILLEGAL_ADDRESS
        }
        Problem::BadOperand { .. } => {
            report::notice(stop);
            Status::ILLEGAL_INSTRUCTION
        }
        Problem::Unsupported { reason, .. } => {
            report::unsupported(format_args!("kernel {:?}, which {reason},", stop.kernel))
        }
        _ => report::internal_error("a launch", stop),
    }
}

/// In the driver's form, which programs' tests look for.
fn print_assertion(at: &ThreadAt, condition: &str, function: &str) {
    let place = at.source.as_ref().map_or_else(String::new, |source| format!("{source}: "));
    let [block, thread] = [at.block, at.thread].map(|[x, y, z]| format!("[{x},{y},{z}]"));
    let text = format!("{place}{function}: block: {block}, thread: {thread} Assertion `{condition}` failed.\n");
    flush_output();
    _ = std::io::stderr().write_all(text.as_bytes());
}

/// Makes a finding of `found`, if it is one.
pub(super) fn report(found: &Report, is_fault: bool, context: &Context, run: &mut Run<'_>) {
    let kind = match found.problem {
        Problem::OutOfBounds | Problem::ReadOnly => Kind::OutOfBounds,
        Problem::Misaligned => Kind::Misaligned,
        Problem::Uninitialised => Kind::Uninitialised,
        Problem::SharedRace { .. } => Kind::SharedMemoryRace,
        Problem::Barrier => Kind::Barrier,
        Problem::Deadlock => Kind::Deadlock,
        _ => return,
    };
    let operation = run.operation();
    if settings().allows(kind) {
        if is_fault {
            report::notice(format_args!(
                "this is allowed, but has stopped its context: {}",
                text(found, context, operation)
            ));
        }
        return;
    }
    let (key, text) = (key(kind, found, operation), text(found, context, operation));
    let finding = Finding { kind, key, text, details: details(found, operation) };
    match global_access(found).and_then(|access| table::find(access.address)) {
        Some(allocation) if kind == Kind::Uninitialised => run.report_uninitialised(&allocation, finding),
        _ => report::finding(finding),
    }
}

fn global_access(found: &Report) -> Option<&MemoryAccess> {
    found.access.as_ref().filter(|access| access.space == Space::Global)
}

/// The schedule picks the threads and which of them comes first, so only their lines count.
fn key(kind: Kind, found: &Report, operation: &Operation) -> String {
    let mut lines = [Some(&found.thread), found.other.as_ref()].map(|thread| thread.map(|thread| thread.ptx_line));
    lines.sort_unstable();
    match kind {
        // These are the kernel's own mistakes, wherever it is launched.
        Kind::SharedMemoryRace | Kind::Barrier => format!("{} at {lines:?}", found.kernel),
        _ => format!("{} at {lines:?} from {}", found.kernel, operation.origin.site),
    }
}

fn text(found: &Report, context: &Context, operation: &Operation) -> String {
    let whole = found.to_string();
    let untitled = &whole[found.problem.title().len() + ": ".len()..];
    let (headline, rows) = untitled.split_once('\n').unwrap_or((untitled, ""));
    let headline = unreachable_headline(found, context).unwrap_or_else(|| headline.to_owned());
    let width = rows.find("  at ").unwrap_or(0);
    let (who, origin) = (format!("  launched on {}", operation.stream.name), &operation.origin);
    let graph = origin.graph_launch.map(|site| format!(", in a graph launched at {site}")).unwrap_or_default();
    format!("{headline}\n{rows}\n{who:width$}  at {:#}{graph}", origin.site)
}

/// For an access to memory of another device, or near none at all.
fn unreachable_headline(found: &Report, context: &Context) -> Option<String> {
    let access = global_access(found).filter(|_| found.problem == Problem::OutOfBounds)?;
    let reason = match table::find(access.address) {
        Some(allocation) if !can_reach(context, &allocation) => {
            format!("is on device {}, to which device {} has no peer access", allocation.device, context.device.ordinal)
        }
        _ if access.name.is_none() => "is in no memory that a device can reach".to_owned(),
        _ => return None,
    };
    Some(format!("kernel {:?} {access}, which {reason}", found.kernel))
}

fn details(found: &Report, Operation { origin, stream, .. }: &Operation) -> Value {
    let thread = |at: &ThreadAt| {
        let source = at.source.as_ref().map(ToString::to_string);
        json!({ "thread": at.thread, "block": at.block, "ptx_line": at.ptx_line, "at": source })
    };
    let access = |access: &MemoryAccess| json!({ "memory": access.name, "element": access.name.as_ref().map(|_| access.element), "bytes": access.bytes });
    json!({
        "access": found.access.as_ref().map(access),
        "threads": found.other.iter().chain([&found.thread]).map(thread).collect::<Vec<_>>(),
        "operations": [{
            "operation": origin.name.to_string(),
            "kernel": found.kernel,
            "stream": stream.name,
            "at": origin.site.to_string(),
            "graph_launched_at": origin.graph_launch.map(|site| site.to_string()),
        }],
    })
}
