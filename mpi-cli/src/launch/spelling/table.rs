//! The one table of other launchers' flags, MCA parameters and variables, and what becomes of each.
//! It covers Hydra 4 and 5 and Open MPI 4 and 5. Keel's own spellings are in `flags.rs`.
//!
//! What decides where ranks run, or where their input and output go, is never `Ignored`.

use Treatment::*;

#[derive(Clone, Copy)]
pub enum Treatment {
    /// These words of Keel's, where `{}` is the value.
    Means(&'static str),
    /// The same for the values that are listed. Any other is ignored.
    MeansFor(&'static [&'static str], &'static str),
    /// It asks for what Keel does anyway.
    Granted,
    /// With one line, which names Keel's equivalent unless this is empty.
    Ignored(&'static str),
    /// With what to do instead.
    Refused(&'static str),
    /// Its values are the name of an MCA parameter and that one's value.
    Parameter,
    /// It names files of MCA parameters.
    ParameterFiles,
    /// It lists variables to pass on, with this between them.
    Exports(char),
    /// It names a file of programs and their flags.
    Programs,
}

pub struct Row {
    /// Flags without their dashes, `mca:PARAMETER` and `$VARIABLE`.
    pub names: &'static str,
    /// How many words follow the flag. With none, a parameter or variable is a switch.
    pub values: usize,
    pub treatment: Treatment,
}

const fn row(names: &'static str, values: usize, treatment: Treatment) -> Row {
    Row { names, values, treatment }
}

pub fn find(name: &str) -> Option<&'static Row> {
    TABLE.iter().find(|row| row.names.split_whitespace().any(|known| known == name))
}

const NO_RECOVERY: &str = "a rank that fails ends the job; restart it from a checkpoint";
const NO_DVM: &str = "Keel keeps no daemons between jobs; start each with mpiexec";

#[rustfmt::skip]
pub const TABLE: &[Row] = &[
    // Programs
    row("configfile app $HYDRA_CONFIG_FILE", 1, Programs),
    row("mca gmca omca gomca prtemca gprtemca pmixmca gpmixmca", 2, Parameter),
    row("tune am amca mca:mca_base_param_files mca:mca_param_files mca:mca_base_param_file_prefix
         mca:mca_base_envar_file_prefix", 1, ParameterFiles),
    row("wd", 1, Means("--wdir {}")),
    row("soft", 1, Refused("give the number of ranks with -n")),
    row("arch", 1, Refused("name the hosts with -hosts")),
    row("file", 1, Refused("put the programs in a -configfile")),
    row("pset", 1, Refused("use the process set mpi://WORLD, and split it by MPI_APPNUM")),
    row("s preload-binary", 0, Refused("put the program where every host can read it")),
    row("preload-files", 1, Refused("put the files where every host can read them")),
    row("set-cwd-to-session-dir", 0, Refused("name a folder with -wdir")),
    row("hybrid-hosts", 0, Refused("give each host's program a -wdir, after a `:`")),
    row("index-argv-by-rank", 0, Refused("read the variable PMI_RANK")),
    row("exec-agent mca:orte_fork_agent", 1, Refused("put that command in front of the program")),

    // Variables
    row("envall", 0, Granted),
    row("envnone", 0, Means("--genvnone")),
    row("$HYDRA_ENV", 1, MeansFor(&["none"], "--genvnone")),
    row("envlist", 1, Exports(',')),
    row("mca:mca_base_env_list", 1, Exports(';')),
    row("mca:mca_base_env_list_delimiter", 1, Refused("give each variable a -x")),
    row("set-env", 1, Means("-x {}")),
    row("unset-env", 1, Refused("put `env -u NAME` in front of the program")),
    row("append-env prepend-env", 2, Refused("give the whole value with -x NAME=VALUE")),
    row("g gpus-per-proc gpu-subdevs-per-proc", 1,
        Refused("set CUDA_VISIBLE_DEVICES from MPI_LOCALRANKID, in a script around the program")),

    // Hosts
    row("host", 1, Means("-H {}")),
    row("hostlist machine machines machinelist", 1, Means("--hosts {}")),
    row("machinefile", 1, Means("--hostfile {}")),
    row("mca:orte_default_hostfile mca:prte_default_hostfile", 1, Means("--default-hostfile {}")),
    row("mca:orte_default_dash_host mca:prte_default_dash_host", 1, Means("--default-hosts {}")),
    row("add-host add-hostfile", 1, Refused("name all the hosts with -hosts or -f")),
    row("mca:orte_set_default_slots mca:prte_set_default_slots", 1,
        Refused("give each host its slots, as in `host:4`, or use -ppn")),
    row("max-vm-size mca:orte_max_vm_size mca:prte_max_vm_size", 1,
        Refused("name just the hosts to use with -hosts")),
    row("order-nodes", 1, Refused("put the host file in that order")),
    row("rankmap", 1, Refused("list each rank's host in turn, as in `-hosts a,a,b,a`")),
    row("$HYDRA_RMK", 1, Means("--rmk {}")),
    row("bootstrap", 1, Means("--launcher {}")),
    row("$HYDRA_BOOTSTRAP $HYDRA_LAUNCHER mca:plm", 1,
        MeansFor(&["ssh", "rsh", "slurm", "fork"], "--launcher {}")),
    row("bootstrap-exec $HYDRA_BOOTSTRAP_EXEC", 1, Means("--launcher-exec {}")),
    row("mca:plm_rsh_agent mca:plm_ssh_agent mca:orte_rsh_agent", 1, Means("--ssh-command {}")),
    row("mca:plm_rsh_args mca:plm_ssh_args", 1, Means("--ssh-arguments {}")),

    // Mapping
    row("npernode perhost", 1, Means("--ppn {}")),
    row("mca:rmaps_base_n_pernode mca:rmaps_ppr_n_pernode", 1, Means("--map-by ppr:{}:node")),
    row("pernode mca:rmaps_base_pernode mca:rmaps_ppr_pernode", 0, Means("--map-by ppr:1:node")),
    row("npersocket mca:rmaps_base_n_persocket mca:rmaps_ppr_n_persocket", 1,
        Means("--map-by ppr:{}:socket")),
    row("ppr mca:rmaps_base_pattern mca:rmaps_ppr_pattern", 1, Means("--map-by ppr:{}")),
    row("mapby $HYDRA_MAPPING mca:rmaps mca:rmaps_base_mapping_policy mca:rmaps_base_schedule_policy
         mca:rmaps_default_mapping_policy mca:mapby", 1, Means("--map-by {}")),
    row("bynode mca:rmaps_base_bynode", 0, Means("--map-by node")),
    row("byslot mca:rmaps_base_byslot", 0, Means("--map-by slot")),
    row("bycore mca:rmaps_base_bycore", 0, Means("--map-by core")),
    row("cpus-per-proc cpus-per-rank mca:rmaps_base_cpus_per_proc mca:rmaps_base_cpus_per_rank", 1,
        Means("--map-by :PE={}")),
    row("nolocal skip-launch-node mca:rmaps_base_no_schedule_local", 0, Means("--map-by :nolocal")),
    row("oversubscribe mca:rmaps_base_oversubscribe", 0, Means("--map-by :oversubscribe")),
    row("nooversubscribe mca:rmaps_base_no_oversubscribe", 0, Means("--map-by :nooversubscribe")),
    row("use-hwthread-cpus mca:hwloc_base_use_hwthreads_as_cpus", 0, Means("--map-by :hwtcpus")),
    row("rankby mca:rmaps_base_ranking_policy mca:rmaps_default_ranking_policy mca:rankby", 1,
        Means("--rank-by {}")),
    row("rf mca:rmaps_rank_file_path mca:orte_rankfile", 1, Means("--rankfile {}")),
    row("mca:rmaps_rank_file_physical", 0,
        Refused("number the cores as `lstopo -l` does, or use -bind-to user:")),
    row("cf cartofile mca:rmaps_dist_device mca:rmaps_resilient_fault_grp_file", 1,
        Refused("use --rankfile")),

    // Binding
    row("binding bindto $HYDRA_BINDING mca:hwloc_base_binding_policy
         mca:hwloc_default_binding_policy mca:bindto", 1, Means("--bind-to {}")),
    row("bind-to-core mca:hwloc_base_bind_to_core", 0, Means("--bind-to core")),
    row("bind-to-socket mca:hwloc_base_bind_to_socket", 0, Means("--bind-to socket")),
    row("cpu-list mca:hwloc_base_cpu_set mca:hwloc_base_cpu_list mca:hwloc_base_slot_list
         mca:hwloc_default_cpu_list", 1, Means("--cpu-set {}")),
    row("slot-list", 1, Refused("use --cpu-set or --rankfile")),
    row("membind $HYDRA_MEMBIND", 1, Ignored("numactl in front of the program")),

    // Input and output
    row("tag-output mca:orte_tag_output", 0, Means("--prepend-rank")),
    row("mca:orte_timestamp_output", 0, Means("--timestamp-output")),
    row("mca:iof_base_redirect_app_stderr_to_stdout", 0, Means("--merge-stderr-to-stdout")),
    row("outfile", 1, Means("--outfile-pattern {}")),
    row("errfile", 1, Means("--errfile-pattern {}")),
    row("output-directory mca:orte_output_filename", 1, Means("--output-filename {}")),
    row("xml mca:orte_xml_output", 0, Refused("use --tag-output, and --report for the verdict")),
    row("xml-file mca:orte_xml_file", 1,
        Refused("use -outfile-pattern, and --report for the verdict")),
    row("xterm mca:orte_xterm", 1,
        Refused("put `xterm -e` in front of the program, with -x DISPLAY")),
    row("enable-x", 0, Refused("give the ranks a display that they can reach, with -x DISPLAY")),
    row("disable-x", 0, Granted),
    row("stream-buffering", 1, Ignored("stdbuf in front of the program")),
    row("report-pid", 1, Refused("start mpiexec with `&` and read the shell's `$!`")),

    // The job's life
    row("disable-auto-cleanup enable-recovery continuous", 0, Refused(NO_RECOVERY)),
    row("max-restarts with-ft", 1, Refused(NO_RECOVERY)),
    row("enable-auto-cleanup disable-recovery allow-run-as-root get-stack-traces
         report-state-on-timeout print-all-exitcodes q quiet noprefix no-app-prefix novm", 0,
        Granted),
    row("runtime-options rtos", 1,
        Refused("leave it out; --timeout and -verbose are flags of their own")),
    row("report-child-jobs-separately", 0, Refused("read the verdict from --report")),
    row("do-not-launch", 0, Refused("run `true` with -verbose to see where ranks go")),
    row("dvm terminate system-server", 0, Refused(NO_DVM)),
    row("hnp report-uri report-events keepalive singleton", 1, Refused(NO_DVM)),
    row("tv stop-on-exec stop-in-init stop-in-app", 0,
        Refused("put the debugger in front of the program")),
    row("debugger", 1, Refused("put the debugger in front of the program")),
    row("spawn-timeout", 1, Ignored("KEEL_STARTUP_DEADLINE")),
    row("nameserver ompi-server", 1, Ignored("KEEL_NAME_FOLDER")),
    row("iface localhost", 1, Ignored("KEEL_TCP_INTERFACE with KEEL_CONTROL_INTERFACE")),

    // Looking inside
    row("debug report-bindings display-map display-allocation display-devel-map display-topo
         display-devel-allocation display-diffable-map output-proctable show-progress
         $HYDRA_TOPO_DEBUG mca:hwloc_base_report_bindings mca:rmaps_base_display_map", 0,
        Means("--verbose")),
    row("display", 1, Means("--verbose")),
    row("info", 0, Means("--version")),
    row("d debug-devel debug-daemons debug-daemons-file leave-session-attached profile display-comm
         display-comm-finalize", 0, Ignored("-verbose")),

    // The other launcher's own workings
    row("prefix pmix-prefix app-pmix-prefix launch-agent demux topolib personality tmpdir
         forward-signals gpu-support pmi_args", 1, Ignored("")),
    row("pmi-port enable-hostname-propagation disable-hostname-propagation do-not-resolve use-regexp
         fwd-mpirun-port enable-instant-on-support hetero-nodes no-ready-msg set-sid", 0,
        Ignored("")),
];
