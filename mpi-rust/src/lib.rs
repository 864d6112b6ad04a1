//! The safe Rust API of Keel, an MPI library that never hangs in silence.
