//! Variables that only tune another MPI. Each gets one line, and changes nothing.

use std::collections::BTreeSet;
use std::ffi::OsString;

use mpi_core::report::Inert;

use super::environment::matches;

/// Keel's setting, and the names that others have for it. An MCA parameter is under its variable.
const EQUIVALENTS: &[(&str, &[&str])] = &[
    (
        "--fabric (RoCE needs no switch)",
        &["MV2_USE_RoCE", "MV2_USE_ROCE", "MVP_USE_ROCE", "MV2_USE_RDMA_CM", "MV2_USE_IWARP_MODE"],
    ),
    (
        "--fabric",
        &[
            "OMPI_MCA_btl",
            "OMPI_MCA_pml",
            "OMPI_MCA_mtl",
            "I_MPI_FABRICS",
            "UCX_TLS",
            "FI_PROVIDER",
        ],
    ),
    (
        "KEEL_DEVICE",
        &["MV2_IBA_HCA", "MVP_IBA_HCA", "UCX_NET_DEVICES", "OMPI_MCA_btl_openib_if_include"],
    ),
    ("KEEL_PORT", &["MV2_DEFAULT_PORT"]),
    (
        "KEEL_GID_INDEX",
        &["MV2_DEFAULT_GID_INDEX", "UCX_IB_GID_INDEX", "OMPI_MCA_btl_openib_gid_index"],
    ),
    (
        "KEEL_SERVICE_LEVEL",
        &["MV2_DEFAULT_SERVICE_LEVEL", "UCX_IB_SL", "OMPI_MCA_btl_openib_ib_service_level"],
    ),
    ("KEEL_PARTITION_KEY", &["MV2_DEFAULT_PKEY", "UCX_IB_PKEY", "OMPI_MCA_btl_openib_pkey"]),
    ("KEEL_TRAFFIC_CLASS", &["UCX_IB_TRAFFIC_CLASS"]),
    ("KEEL_ACK_TIMEOUT", &["MV2_DEFAULT_TIME_OUT", "OMPI_MCA_btl_openib_ib_timeout"]),
    ("KEEL_CONNECT_TIMEOUT", &["MPIR_CVAR_CH4_COMM_CONNECT_TIMEOUT"]),
    ("KEEL_MTU", &["MV2_DEFAULT_MTU", "OMPI_MCA_btl_openib_mtu"]),
    (
        "KEEL_EAGER_LIMIT",
        &[
            "MV2_IBA_EAGER_THRESHOLD",
            "MV2_SMP_EAGERSIZE",
            "MVP_IBA_EAGER_THRESHOLD",
            "I_MPI_EAGER_THRESHOLD",
            "UCX_RNDV_THRESH",
            "OMPI_MCA_btl_openib_eager_limit",
            "OMPI_MCA_btl_tcp_eager_limit",
            "OMPI_MCA_btl_vader_eager_limit",
        ],
    ),
    (
        "KEEL_TCP_INTERFACE with KEEL_CONTROL_INTERFACE",
        &["OMPI_MCA_btl_tcp_if_*", "OMPI_MCA_oob_tcp_if_*", "HYDRA_IFACE", "I_MPI_HYDRA_IFACE"],
    ),
    ("-bind-to", &["MV2_ENABLE_AFFINITY", "MV2_CPU_*", "MVP_CPU_*", "I_MPI_PIN*"]),
    ("-f", &["I_MPI_HYDRA_HOST_FILE"]),
    ("`keel info`", &["MV2_SHOW_ENV_INFO", "I_MPI_DEBUG"]),
];

/// Families that nothing but an MPI reads. UCX and libfabric have other users.
const FAMILIES: &[&str] = &["MV2_*", "MVP_*", "OMPI_MCA_*", "PRTE_MCA_*", "I_MPI_*", "MPIR_CVAR_*"];

/// For the variables that the table of flags does not speak of.
pub fn notes<'a>(variables: impl Iterator<Item = &'a OsString>) -> Vec<String> {
    let names: BTreeSet<_> = variables.filter_map(|name| name.to_str()).collect();
    let is_foreign = |name: &&str| {
        let is_known = equivalent(name).is_some() || FAMILIES.iter().any(|it| matches(it, name));
        is_known && !super::spelling::is_heeded(name)
    };
    names.into_iter().filter(is_foreign).map(|name| note(name, equivalent(name))).collect()
}

pub fn equivalent(name: &str) -> Option<&'static str> {
    let row = EQUIVALENTS.iter().find(|(_, names)| names.iter().any(|known| matches(known, name)));
    row.map(|&(equivalent, _)| equivalent)
}

pub fn note(what: &str, equivalent: Option<&str>) -> String {
    let instead =
        equivalent.map_or("Keel needs none".into(), |it| format!("Keel's equivalent is {it}"));
    format!("{} is a setting of another MPI and is ignored; {instead}", Inert(what))
}
