//! Keel's fabric for InfiniBand and RoCE.
