//! Flags and variables that only tune another MPI. Each gets one line, and changes nothing.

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
    (
        "-bind-to",
        &[
            "MV2_ENABLE_AFFINITY",
            "MV2_CPU_*",
            "MVP_CPU_*",
            "I_MPI_PIN*",
            "OMPI_MCA_hwloc_base_*",
            "HYDRA_BINDING",
        ],
    ),
    ("-launcher-exec", &["OMPI_MCA_plm_rsh_agent", "OMPI_MCA_plm_ssh_agent"]),
    ("-f", &["I_MPI_HYDRA_HOST_FILE", "OMPI_MCA_orte_default_hostfile"]),
    ("`keel info`", &["MV2_SHOW_ENV_INFO", "I_MPI_DEBUG"]),
];

/// Families that nothing but an MPI reads. UCX and libfabric have other users.
const FAMILIES: &[&str] = &["MV2_*", "MVP_*", "OMPI_MCA_*", "PRTE_MCA_*", "I_MPI_*", "MPIR_CVAR_*"];

#[derive(clap::Args, Clone, Default)]
pub struct Foreign {
    #[arg(long, hide = true, num_args = 2, allow_hyphen_values = true)]
    #[arg(aliases = ["gmca", "omca", "prtemca", "pmixmca"])]
    mca: Vec<String>,
    #[arg(long, hide = true)]
    map_by: Option<String>,
    #[arg(long, hide = true)]
    rank_by: Option<String>,
    #[arg(long, hide = true)]
    iface: Option<String>,
    #[arg(long, hide = true)]
    prefix: Option<String>,
    #[arg(long, hide = true)]
    rmk: Option<String>,
    #[arg(long, hide = true)]
    membind: Option<String>,
    #[arg(long, hide = true)]
    demux: Option<String>,
    #[arg(long, hide = true)]
    outfile_pattern: Option<String>,
    #[arg(long, hide = true)]
    errfile_pattern: Option<String>,
    /// What these ask for is what Keel does anyway.
    #[arg(long, hide = true, action = clap::ArgAction::Count)]
    #[arg(aliases = ["allow-run-as-root", "disable-x", "use-hwthread-cpus", "quiet", "print-all-exitcodes"])]
    oversubscribe: u8,
}

impl Foreign {
    pub fn maps_by_node(&self) -> bool {
        self.map_by.as_ref().is_some_and(|by| by.eq_ignore_ascii_case("node"))
    }

    /// From `--map-by ppr:N:node`.
    pub fn ranks_per_host(&self) -> Option<u32> {
        match self.map_by.as_ref()?.to_lowercase().split(':').collect::<Vec<_>>()[..] {
            ["ppr", count, "node", ..] => count.parse().ok().filter(|&count| count > 0),
            _ => None,
        }
    }
}

pub fn notes<'a>(flags: &Foreign, variables: impl Iterator<Item = &'a OsString>) -> Vec<String> {
    let mut notes = Vec::new();
    for parameter in flags.mca.iter().step_by(2) {
        let equivalent = equivalent(&format!("OMPI_MCA_{parameter}"));
        notes.push(note(&format!("--mca {parameter}"), equivalent));
    }
    let unmapped =
        flags.map_by.as_ref().filter(|_| flags.ranks_per_host().is_none() && !flags.maps_by_node());
    for (flag, value, equivalent) in [
        ("--map-by", unmapped, Some("-ppn with -bind-to")),
        ("--rank-by", flags.rank_by.as_ref(), Some("-ppn")),
        ("-iface", flags.iface.as_ref(), equivalent("HYDRA_IFACE")),
        ("--prefix", flags.prefix.as_ref(), None),
        ("-rmk", flags.rmk.as_ref(), None),
        ("-demux", flags.demux.as_ref(), None),
        ("-outfile-pattern", flags.outfile_pattern.as_ref(), Some("-prepend-rank with `>`")),
        ("-errfile-pattern", flags.errfile_pattern.as_ref(), Some("-prepend-rank with `2>`")),
        ("-membind", flags.membind.as_ref(), Some("numactl in front of the program")),
    ] {
        notes.extend(value.map(|value| note(&format!("{flag} {value}"), equivalent)));
    }
    for name in variables.filter_map(|name| name.to_str()).collect::<BTreeSet<_>>() {
        let equivalent = equivalent(name);
        if equivalent.is_some() || FAMILIES.iter().any(|family| matches(family, name)) {
            notes.push(note(name, equivalent));
        }
    }
    notes
}

fn equivalent(name: &str) -> Option<&'static str> {
    let row = EQUIVALENTS.iter().find(|(_, names)| names.iter().any(|known| matches(known, name)));
    row.map(|&(equivalent, _)| equivalent)
}

fn note(what: &str, equivalent: Option<&str>) -> String {
    let instead =
        equivalent.map_or("Keel needs none".into(), |it| format!("Keel's equivalent is {it}"));
    format!("{} is a setting of another MPI and is ignored; {instead}", Inert(what))
}
