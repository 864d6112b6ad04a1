//! Splitting by what ranks share. The host is the only hardware that Keel tells apart.

use super::{constructors, get, make};
use crate::abi::*;
use crate::error::{Result, fail};
use crate::info;
use crate::session::process_sets;
use std::cell::Cell;

const TYPE_KEY: &str = "mpi_hw_resource_type";
const HOST: &str = "keel://host";

pub fn get_hw_resource_info(info: &Cell<InfoHandle>) -> Result {
    info::create(vec![(HOST.into(), "true".into())]).map(|made| info.set(made))
}

pub fn comm_split_type(
    comm: CommHandle,
    split_type: i32,
    key: i32,
    info: InfoHandle,
    new: &Cell<CommHandle>,
) -> Result {
    make("MPI_Comm_split_type", comm, new, |call, comm| {
        let hints = info::hints(info)?;
        let (hardware, set) = (info::value(&hints, TYPE_KEY), info::value(&hints, "mpi_pset_name"));
        let takes_part = match split_type {
            MPI_COMM_TYPE_SHARED | MPI_COMM_TYPE_HW_UNGUIDED => true,
            MPI_COMM_TYPE_RESOURCE_GUIDED if set.is_some() => {
                if hardware.is_some() {
                    return fail!(Arg, "the info has both {TYPE_KEY} and mpi_pset_name");
                } else if let Some(set) = set.and_then(process_sets::find) {
                    return Ok(call.collectives().split_by_set(comm, set.member(0), key));
                }
                false
            }
            MPI_COMM_TYPE_HW_GUIDED | MPI_COMM_TYPE_RESOURCE_GUIDED => {
                hardware.is_some_and(|it| it == HOST.as_bytes() || it == b"mpi_shared_memory")
            }
            MPI_UNDEFINED => false,
            _ => return fail!(Arg, "{split_type} is no type of split"),
        };
        Ok(call.collectives().split_by_host(comm, takes_part, key)?)
    })?;
    if split_type != MPI_COMM_TYPE_HW_UNGUIDED || new.get() == MPI_COMM_NULL {
        return Ok(());
    }
    // An unguided split gives only what is smaller (MPI 5.0, section 7.4.2).
    let sizes = |comm| get(comm).map(|it| (it.size(), it.remote_size()));
    if sizes(new.get())? == sizes(comm)? {
        constructors::comm_free(new)
    } else if info != MPI_INFO_NULL {
        info::info_set(info, TYPE_KEY.as_bytes(), HOST.as_bytes())
    } else {
        Ok(())
    }
}
