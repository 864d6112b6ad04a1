mod fingerprint;

fn main() {
    // Not only frames: ranks must also choose the same algorithms and lay out memory alike.
    fingerprint::export(&[
        "src",
        "../fabric-shm/src",
        "../fabric-tcp/src",
        "../fabric-trait/src",
        "../fabric-verbs/src",
        "../mpi-core/src",
        "../mpi-io/src",
    ]);
}
