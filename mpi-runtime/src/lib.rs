//! A living rank of a Keel job.
