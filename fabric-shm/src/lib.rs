//! Keel's fabric for ranks on one host.
