//! A simulated Keel job.
