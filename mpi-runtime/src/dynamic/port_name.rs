//! A port's name: `keel-`, then in hexadecimal the build, the owner's contact and the port's
//! number. The contact holds the key that callers must prove, so the name is itself the secret.

use mpi_core::{Error, ErrorClass, Port, Result};

/// `MPI_MAX_PORT_NAME`, less C's terminator.
pub const LONGEST_PORT_NAME: usize = 255;
/// A contact of this length leaves room for the rest.
pub(crate) const LONGEST_CONTACT: usize = 90;
const PREFIX: &str = "keel-";

pub(super) fn write(port: &Port) -> String {
    let mut port = port.clone();
    port.owner.job.program.clear();
    let bytes = postcard::to_stdvec(&(crate::PROTOCOL_VERSION, port)).expect("plain data");
    format!("{PREFIX}{}", hex::encode(bytes))
}

pub(super) fn read(name: &[u8]) -> Result<Port> {
    let failure = |words| Error::new(ErrorClass::Port, words);
    let malformed = || failure("that is not the name of a port from Keel's MPI_Open_port");
    // A name that went through a file often ends in a newline.
    let digits = name.trim_ascii().strip_prefix(PREFIX.as_bytes()).ok_or_else(malformed)?;
    let bytes = hex::decode(digits).map_err(|_| malformed())?;
    match postcard::take_from_bytes(&bytes).map_err(|_| malformed())? {
        (crate::PROTOCOL_VERSION, rest) => {
            let is_possible = |port: &Port| port.owner.job.id.0 >> crate::other_jobs::ID_BITS == 0;
            postcard::from_bytes(rest).ok().filter(is_possible).ok_or_else(malformed)
        }
        _ => Err(failure("the port was opened by another build of Keel")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use mpi_core::{Introduction, Job, Name};
    use proptest::prelude::*;

    fn largest() -> Port {
        let job = Job {
            id: Name((1 << crate::other_jobs::ID_BITS) - 1),
            size: 1 << 20,
            program: String::new(),
        };
        let (rank, contact) = (job.size - 1, vec![0xff; LONGEST_CONTACT]);
        Port { owner: Introduction { job, rank, first_on_host: rank, contact }, number: u32::MAX }
    }

    #[test]
    fn the_largest_port_fits_a_name_and_reads_back() {
        let name = write(&largest());
        assert!(name.len() <= LONGEST_PORT_NAME, "{}", name.len());
        assert_eq!(read(format!("{name}\n").as_bytes()), Ok(largest()));
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(1000))]

        #[test]
        fn a_name_that_is_cut_or_made_up_is_a_port_error(
            cut in 0..240usize,
            tail in "[0-9a-g]{0,40}",
        ) {
            let name = write(&largest());
            prop_assert_eq!(read(&name.as_bytes()[..cut]).unwrap_err().class, ErrorClass::Port);
            let made_up = read(format!("{}{tail}", &name[..cut]).as_bytes());
            prop_assert!(made_up.map_or_else(|error| error.class == ErrorClass::Port, |_| true));
        }
    }
}
