//! The addresses that a host offers, and those of a peer's that are worth dialling.

use fabric_trait::FabricError;
use nix::net::if_::InterfaceFlags;
use std::net::IpAddr;

/// The most addresses that are offered or dialled for one link.
pub const MAX_ADDRESSES: usize = 8;

/// Up to eight addresses at which other hosts may reach this one, IPv4 first. A host with no
/// network offers loopback. With `interface`, only that interface's addresses count.
pub fn local_addresses(interface: Option<&str>) -> Result<Vec<IpAddr>, FabricError> {
    let entries = nix::ifaddrs::getifaddrs()
        .map_err(|error| FabricError::new("listing network interfaces", error))?;
    let mut up: Vec<_> =
        entries.filter(|entry| entry.flags.contains(InterfaceFlags::IFF_UP)).collect();
    // One with no carrier comes last, but it may have one by the time it is called.
    up.sort_by_key(|entry| !entry.flags.contains(InterfaceFlags::IFF_RUNNING));
    let table: Vec<_> = up
        .into_iter()
        .filter_map(|entry| {
            let address = entry.address?;
            let v4 = address.as_sockaddr_in().map(|v4| IpAddr::from(v4.ip()));
            Some((entry.interface_name, v4.or(address.as_sockaddr_in6().map(|v6| v6.ip().into()))?))
        })
        .collect();
    offered(&table, interface)
}

fn offered(table: &[(String, IpAddr)], wanted: Option<&str>) -> Result<Vec<IpAddr>, FabricError> {
    let mut addresses: Vec<_> = table
        .iter()
        .filter(|(name, _)| wanted.is_none_or(|wanted| wanted == name))
        .map(|(_, address)| *address)
        // A link-local address means nothing without the dialler's interface.
        .filter(|address| !matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local()))
        .collect();
    if addresses.iter().any(|address| !address.is_loopback()) {
        addresses.retain(|address| !address.is_loopback());
    }
    addresses.sort_by_key(IpAddr::is_ipv6);
    addresses.truncate(MAX_ADDRESSES);
    if addresses.is_empty() {
        let mut names: Vec<_> = table.iter().map(|(name, _)| name.as_str()).collect();
        names.sort_unstable();
        names.dedup();
        let action = format!("finding an address on {}", wanted.unwrap_or("any interface"));
        let cause = format!("the interfaces that are up and have one are [{}]", names.join(", "));
        return Err(FabricError::new(action, cause));
    }
    Ok(addresses)
}

/// Hosts often share an address, such as a container bridge's. Dialling it would reach this host,
/// which is only right when the peer is here too.
pub fn worth_dialling(theirs: &[IpAddr], ours: &[IpAddr]) -> Vec<IpAddr> {
    let foreign: Vec<_> = theirs.iter().filter(|address| !ours.contains(address)).collect();
    let chosen = if foreign.is_empty() { theirs.iter().collect() } else { foreign };
    chosen.into_iter().copied().take(MAX_ADDRESSES).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses(texts: &[&str]) -> Vec<IpAddr> {
        texts.iter().map(|text| text.parse().unwrap()).collect()
    }

    fn table() -> Vec<(String, IpAddr)> {
        let names = ["lo", "eth0", "eth0", "eth0", "ib0"].map(String::from);
        let all = ["127.0.0.1", "2001:db8::1", "fe80::1", "192.0.2.1", "198.51.100.1"];
        names.into_iter().zip(addresses(&all)).collect()
    }

    #[test]
    fn a_host_offers_routable_addresses_with_ipv4_first() {
        let expected = addresses(&["192.0.2.1", "198.51.100.1", "2001:db8::1"]);
        assert_eq!(offered(&table(), None), Ok(expected));
        assert_eq!(offered(&table()[..1], None), Ok(addresses(&["127.0.0.1"])));
    }

    #[test]
    fn a_named_interface_is_the_only_one_offered() {
        assert_eq!(offered(&table(), Some("ib0")), Ok(addresses(&["198.51.100.1"])));
        let error = offered(&table(), Some("ib1")).unwrap_err().to_string();
        assert!(error.contains("on ib1") && error.contains("[eth0, ib0, lo]"), "{error}");
    }

    #[test]
    fn an_address_that_both_hosts_have_is_dialled_only_on_one_host() {
        let ours = addresses(&["203.0.113.1", "192.0.2.1"]);
        let theirs = addresses(&["203.0.113.1", "192.0.2.2"]);
        assert_eq!(worth_dialling(&theirs, &ours), addresses(&["192.0.2.2"]));
        assert_eq!(worth_dialling(&ours, &ours), ours);
    }
}
