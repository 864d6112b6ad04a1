#[path = "../mpi-runtime/fingerprint.rs"]
mod fingerprint;
#[path = "../packaging/sysroot.rs"]
mod sysroot;

fn main() {
    sysroot::link();
    fingerprint::export(&["src/launch", "../mpi-core/src/report"]);
}
