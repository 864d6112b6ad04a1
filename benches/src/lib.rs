//! Keel's benchmarks and the comparison with its peers.
