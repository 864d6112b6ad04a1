//! Keel's engine.
