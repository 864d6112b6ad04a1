//! A simulated run as a web page, and as a trace for Perfetto.
//!
//! `history.rs` turns the trace into calls, messages and marks, which both forms draw.

mod chart;
mod history;
mod perfetto;

pub use perfetto::perfetto;

use crate::Trace;
use mpi_core::report::Report;

/// One page that needs no other file. `title` says which run it is, as a command line does.
pub fn html(title: &str, report: &Report, trace: &Trace) -> String {
    let chart = chart::Chart::of(title, report, trace);
    let data = serde_json::to_string(&chart).expect("a chart is plain data");
    // Only `<` can end a script element, and in JSON it stands only inside strings. The data goes
    // in last, so that nothing in it is taken for a placeholder.
    include_str!("page.html")
        .replace("/*STYLE*/", include_str!("page.css"))
        .replace("/*SCRIPT*/", include_str!("page.js"))
        .replace("/*DATA*/", &data.replace('<', "\\u003c"))
}
