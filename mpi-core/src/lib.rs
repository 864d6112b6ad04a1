//! Keel's engine.

pub mod report;
