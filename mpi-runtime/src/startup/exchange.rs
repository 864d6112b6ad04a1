//! What ranks learn of each other through the launcher before they can talk.
//!
//! A rank reads rank 0's address and those of its own host. Any other is read when first needed.

use std::collections::HashMap;

use fabric_trait::Rank;
use mpi_core::report::{Report, Verdict};
use serde::Serialize;

use super::address::{AddressError, EndpointAddress, Neighbourly, Terms};
use super::phases::Phases;
use crate::FabricChoice;
use crate::placement::Placement;

/// Up to this many ranks on a host read each other's addresses one by one. That cost grows with the
/// square of their number, so with more the host's first rank hands them out in bundles.
const MOST_UNBUNDLED: u32 = 16;
pub(super) const ADDRESSES_PER_BUNDLE: usize = 7;

impl Phases<'_> {
    pub fn find_placement(&self) -> Result<Placement, Report> {
        let size = self.uplink.size;
        if size == 1 {
            return Ok(Placement::one_host(size));
        }
        match self.ask(|launcher| launcher.placement(size))? {
            Some(placement) => Ok(placement),
            None => self.compare_host_names(),
        }
    }

    /// Launchers leave out a mapping that is too irregular to fit one value.
    fn compare_host_names(&self) -> Result<Placement, Report> {
        let key = |rank| format!("keel-host-{rank}");
        self.publish(&key(self.uplink.rank.0), &self.uplink.host)?;
        self.barrier()?;
        let mut numbers = HashMap::new();
        let hosts = (0..self.uplink.size).map(|rank| {
            let next = numbers.len() as u32;
            Ok(*numbers.entry(self.read(Rank(rank), &key(rank))?).or_insert(next))
        });
        Ok(Placement::from_hosts(&hosts.collect::<Result<Vec<_>, Report>>()?))
    }

    /// Publishes `address`, and returns the job's terms and the addresses of `neighbours`.
    pub fn exchange_addresses(
        &self,
        address: &EndpointAddress,
        neighbours: &[Rank],
        most_on_a_host: u32,
    ) -> Result<(Terms, Vec<Neighbourly>), Report> {
        let me = self.uplink.rank;
        if self.uplink.size > 1 {
            self.publish(&EndpointAddress::key(me), address)?;
            self.barrier()?;
        }
        let fetch = |rank| match rank == me {
            true => Ok(address.clone()),
            false => EndpointAddress::fetch(self.uplink, rank)
                .map_err(|error| self.address_failed(rank, error)),
        };
        let first = fetch(Rank(0))?;
        let foreign = |rank| self.address_failed(rank, AddressError::Foreign(None));
        let terms = first.terms.ok_or_else(|| foreign(Rank(0)))?;
        let one_by_one = || -> Result<Vec<_>, Report> {
            let read = |&rank: &Rank| match rank {
                Rank(0) => Ok(first.neighbourly),
                _ => fetch(rank).map(|address| address.neighbourly),
            };
            neighbours.iter().map(read).collect()
        };
        if most_on_a_host <= MOST_UNBUNDLED {
            return Ok((terms, one_by_one()?));
        }
        let keys = neighbours
            .chunks(ADDRESSES_PER_BUNDLE)
            .map(|ranks| format!("keel-bundle-{}", ranks[0]));
        let mut on_host = Vec::new();
        if neighbours[0] == me {
            on_host = one_by_one()?;
            for (key, bundle) in keys.zip(on_host.chunks(ADDRESSES_PER_BUNDLE)) {
                self.publish(&key, bundle)?;
            }
            self.barrier()?;
        } else {
            self.barrier()?;
            for key in keys {
                let bundle =
                    postcard::from_bytes::<Vec<Neighbourly>>(&self.read(neighbours[0], &key)?);
                on_host.extend(bundle.map_err(|_| foreign(neighbours[0]))?);
            }
        }
        Ok((terms, on_host))
    }

    pub fn check_terms(&self, terms: &Terms, fabric: FabricChoice) -> Result<(), Report> {
        if terms.fabric == fabric.to_string() {
            return Ok(());
        }
        Err(Report::new(Verdict::Misconfigured, "the ranks disagree on KEEL_FABRIC")
            .evidence(format!(
                "rank 0 has {}, and {} has {fabric}",
                terms.fabric,
                self.uplink.who()
            ))
            .advice("Set it for the whole job, as `--fabric` does."))
    }

    pub fn publish(&self, key: &str, value: &(impl Serialize + ?Sized)) -> Result<(), Report> {
        let bytes = postcard::to_stdvec(value).map_err(|error| self.failed(error))?;
        self.ask(|launcher| launcher.put(key, &bytes))
    }

    pub fn read(&self, owner: Rank, key: &str) -> Result<Vec<u8>, Report> {
        self.ask(|launcher| launcher.get(owner, key))
    }

    pub fn barrier(&self) -> Result<(), Report> {
        self.ask(|launcher| launcher.barrier())
    }
}
