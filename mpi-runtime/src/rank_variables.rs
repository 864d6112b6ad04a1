//! What a launcher tells a script about the rank that it is, in Hydra's and Open MPI's dialects.

/// A rank's place among some ranks.
#[derive(Clone, Copy)]
pub struct Place {
    pub index: u32,
    pub among: u32,
}

pub fn rank_variables(in_job: Place, on_host: Place) -> [(&'static str, String); 11] {
    [
        ("PMI_RANK", in_job.index),
        ("PMI_SIZE", in_job.among),
        ("MPI_LOCALRANKID", on_host.index),
        ("MPI_LOCALNRANKS", on_host.among),
        ("OMPI_COMM_WORLD_RANK", in_job.index),
        ("OMPI_COMM_WORLD_SIZE", in_job.among),
        ("OMPI_COMM_WORLD_LOCAL_RANK", on_host.index),
        ("OMPI_COMM_WORLD_LOCAL_SIZE", on_host.among),
        ("OMPI_COMM_WORLD_NODE_RANK", on_host.index),
        ("OMPI_WORLD_SIZE", in_job.among),
        ("OMPI_WORLD_LOCAL_SIZE", on_host.among),
    ]
    .map(|(name, number)| (name, number.to_string()))
}
