//! Keel's C interface, with the MPICH ABI.
