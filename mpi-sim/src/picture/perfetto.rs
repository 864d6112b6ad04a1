//! The Trace Event Format in JSON, which Perfetto opens: a process for each host, a thread for each
//! rank, a slice for each call and a flow for each message.

use super::history::{History, MarkKind, Point};
use crate::Trace;
use fabric_trait::Rank;
use mpi_core::report::Report;
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// The whole run, in virtual time. `title` says which run it is, as a command line does.
pub fn perfetto(title: &str, report: &Report, trace: &Trace) -> String {
    let history = History::of(trace, 0);
    // Perfetto takes thread 0 for the kernel's idle task, and a thread whose id is a process's for
    // that process's main thread.
    let size = trace.placement.len() as u32;
    let process = |rank: Rank| size + 1 + trace.placement[rank.index()];
    let mut events = Vec::new();
    let mut add = |rank: Rank, at: Point, mut event: Value| {
        event["pid"] = process(rank).into();
        event["tid"] = (rank.0 + 1).into();
        event["ts"] = micros(at.time).into();
        events.push(event.to_string());
    };

    let name = |of: &str, name: &str| json!({"ph": "M", "name": of, "args": {"name": name}});
    for rank in (0..size).map(Rank) {
        add(rank, Point::default(), name("process_name", &trace.host_name(rank)));
        add(rank, Point::default(), name("thread_name", &format!("rank {rank}")));
    }
    let waits: BTreeMap<_, _> = trace.snapshots.iter().map(|it| (it.rank, &it.waits)).collect();
    for call in &history.calls {
        let lasts = micros(call.end.unwrap_or(history.end).time - call.start.time);
        let mut event = json!({"ph": "X", "cat": "call", "name": call.title(), "dur": lasts});
        if let Some(waits) = waits.get(&call.rank).filter(|_| call.end.is_none()) {
            let waits: Vec<_> = waits.iter().map(ToString::to_string).collect();
            event["args"] = json!({"still waits": waits.join("; ")});
        }
        add(call.rank, call.start, event);
    }
    for (id, message) in history.messages.iter().enumerate() {
        let slice = |name: &str| {
            let args = json!({"message": message.title(), "fate": message.fate()});
            json!({"ph": "X", "cat": "message", "name": name, "dur": 0, "args": args})
        };
        let (mut send, mut receive) = (slice("send"), slice("receive"));
        if let Some(received) = message.received {
            for (end, way) in [(&mut send, "flow_out"), (&mut receive, "flow_in")] {
                end["bind_id"] = (id + 1).into();
                end[way] = true.into();
            }
            add(message.from, message.sent, send);
            add(message.to, received, receive);
        } else {
            add(message.from, message.sent, send);
        }
    }
    for mark in &history.marks {
        let kind = if mark.kind == MarkKind::Fault { "fault" } else { "link" };
        add(mark.rank, mark.at, json!({"ph": "i", "s": "t", "cat": kind, "name": mark.words}));
    }
    let verdict = format!("{}: {}", report.verdict, report.summary);
    let args = json!({"run": title, "report": report.to_string()});
    add(Rank(0), history.end, json!({"ph": "i", "s": "g", "name": verdict, "args": args}));
    format!("{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{}\n]}}\n", events.join(",\n"))
}

fn micros(nanos: u64) -> f64 {
    nanos as f64 / 1000.0
}
