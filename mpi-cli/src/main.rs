//! The keel command, mpiexec and mpicc.

fn main() {}
