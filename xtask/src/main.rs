//! Keel's demo, test, install, dist and bench commands.

fn main() {}
