//! Keel's fabric for hosts without RDMA.
