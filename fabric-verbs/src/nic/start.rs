//! Chooses a port and builds what its links share.

use super::alarms::Alarms;
use super::device::{Device, open_all};
use super::fabric::{MAX_INLINE, Verbs, blame_lock_limit};
use super::library::*;
use super::link::Room;
use super::memory::Registrations;
use super::owned::Owned;
use super::path::{RETRIES, Recipe};
use super::pool::Pool;
use super::queues::Queues;
use super::system::{Linux, System};
use crate::budget::{self, Budget, FRAME_SIZE};
use crate::discovery::{
    LinkLayer, Port, choose_port, choose_second_port, partition_index, traffic_class,
};
use crate::{OpenError, Settings};
use fabric_trait::{FabricKind, Profile};
use std::io;
use std::sync::Arc;

/// `IBV_QPF_GRH_REQUIRED`, which a virtual function's port sets.
const GLOBAL_ROUTE_REQUIRED: u8 = 1;
/// Under a lock limit that leaves less than this for slots, none of it goes to rings.
const POOL_FOR_RINGS: usize = 1 << 20;

/// What a rank has of its host's ports.
pub struct Ports {
    pub first: Verbs,
    /// Shares large reads: another port, or another member of the first's bond.
    pub second: Option<Verbs>,
    /// That other port again, for the peers that the first does not reach.
    pub spare: Option<Verbs>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    First,
    Second,
    Spare,
}

impl Verbs {
    /// The best port alone.
    pub fn new(settings: &Settings) -> Result<Self, OpenError> {
        Self::ports(&Settings { striping: false, ..settings.clone() }).map(|ports| ports.first)
    }

    pub fn ports(settings: &Settings) -> Result<Ports, OpenError> {
        Self::ports_of(Arc::new(Linux), settings)
    }

    pub fn ports_of(system: Arc<dyn System>, settings: &Settings) -> Result<Ports, OpenError> {
        settings.check()?;
        let forks_by_copying = system.load().is_ok() && make_fork_safe(&*system);
        let (survey, devices) = open_all(&system);
        let port = choose_port(&survey, settings)?;
        let device =
            devices.into_iter().find(|it| it.name == port.device).expect("it was surveyed");
        let registration_cache = settings.registration_cache && forks_by_copying;
        let settings = &Settings { registration_cache, ..settings.clone() };
        let first = Self::on_port(device, port, settings, Role::First)?;
        // A buffer counts against the lock limit once for each port.
        let open = |port: Option<&Port>, role| {
            let port = port.filter(|_| !first.budget.is_reduced())?;
            Self::on_port(Device::open(&system, &port.device).ok()?, port, settings, role).ok()
        };
        let other = choose_second_port(&survey, settings, port);
        let second = other.or((first.recipe.bond_members > 1).then_some(port));
        let second = open(second.filter(|_| settings.striping), Role::Second);
        let spare = open(other, Role::Spare);
        Ok(Ports { first, second, spare })
    }

    fn on_port(
        device: Device,
        port: &Port,
        settings: &Settings,
        role: Role,
    ) -> Result<Self, OpenError> {
        let system = device.context.system.clone();
        let unusable = |error| {
            OpenError::Unusable(format!(
                "{port} cannot be set up: {}",
                blame_lock_limit(&*system, error)
            ))
        };
        let keys = device.partition_keys(port.number).map_err(unusable)?;
        let partition = partition_index(&keys, settings.partition_key)?;
        Self::build(device, port.clone(), partition, settings.clone(), role).map_err(unusable)
    }

    fn build(
        device: Device,
        port: Port,
        partition_index: u16,
        settings: Settings,
        role: Role,
    ) -> io::Result<Self> {
        let system = &device.context.system.clone();
        // SAFETY: rule 1.
        let domain = unsafe { Owned::new(system, system.ibv_alloc_pd(device.context.as_ptr())) }?;
        let alarms = Alarms::new(&device)?;
        let of_size = |budget| Pool::new(&domain, budget).map(|pool| (pool, budget));
        let (pool, budget) = match role {
            Role::First => largest_pool(&domain),
            Role::Second => of_size(Budget::for_reads_only()),
            Role::Spare => of_size(Budget::for_spare_port()),
        }?;
        let queues = Queues::new(&device, &domain, &alarms.channel, &pool, budget, None)?;
        let attributes = device.port_attributes(port.number)?;
        let mut recipe = Recipe {
            traffic_class: settings
                .traffic_class
                .unwrap_or_else(|| traffic_class_of(&device, &port)),
            bond_members: device.bond_members(&port),
            first_member: settings.local_rank + u32::from(role == Role::Second),
            settings,
            port: port.number,
            partition_index,
            send_queue: budget.send_queue,
            inline_size: 0,
        };
        settle_inline_size(&mut recipe, &domain, &queues)?;
        let send_slots = budget.receive_slots..budget.receive_slots + budget.send_slots;
        let entries = budget.completion_queue - u32::from(budget.receive_slots);
        let connections =
            budget.connections(device.limits.max_qp as u32, recipe.settings.ranks_on_host);
        let watcher = recipe.settings.registration_cache.then(|| system.watcher()).flatten();
        let retry_nanos = (u64::from(RETRIES) + 1) * 4096 * (1 << recipe.settings.timeout);
        let warning = system.lock_limit().filter(|_| budget.is_reduced()).map(|limit| {
            format!("RDMA is slower than it could be, because {}", budget::limit_advice(limit))
        });
        Ok(Self {
            links: Default::default(),
            datagrams: None,
            peers_by_queue_pair: Default::default(),
            last_sender: super::fabric::NO_SENDER,
            room: Room::new(send_slots.collect(), entries),
            request: Default::default(),
            held: None,
            events: Default::default(),
            unchecked_closes: 0,
            resetting: false,
            profile: Profile {
                kind: FabricKind::Verbs,
                port: (role == Role::Spare).into(),
                lossless: false,
                frame_size: FRAME_SIZE,
                inline_size: recipe.inline_size as usize,
                rdma_writes: recipe.inline_size > 0 && budget.pool_bytes() >= POOL_FOR_RINGS,
                shares_memory: false,
                send_queue: budget.send_queue.into(),
                receive_slots: queues.dependable_slots(),
                max_transfer: attributes.max_msg_sz.min(1 << 30) as usize,
                mtu: port.mtu.min(recipe.settings.mtu.unwrap_or(u32::MAX)),
                most_connections: Some(
                    connections.min(recipe.settings.connections.unwrap_or(u32::MAX)),
                ),
                retry_millis: (retry_nanos / 1_000_000) as u32,
                caches_registrations: watcher.is_some(),
                needs_arming: true,
            },
            registrations: Registrations::new(
                watcher,
                Budget::for_buffers(system.lock_limit().filter(|_| !system.is_exempt())),
            ),
            exposed: Default::default(),
            recipe,
            budget,
            port,
            needs_global_route: attributes.flags & GLOBAL_ROUTE_REQUIRED != 0,
            gid_in_use: None,
            warnings: warning.into_iter().collect(),
            queues,
            pool,
            alarms,
            domain,
            device,
        })
    }
}

fn traffic_class_of(device: &Device, port: &Port) -> u8 {
    match port.link_layer {
        LinkLayer::Ethernet => {
            traffic_class(&device.read(&format!("tc/{}/traffic_class", port.number)))
        }
        LinkLayer::InfiniBand => 0,
    }
}

/// Returns whether the kernel gives a child its own copy of locked pages. An older one cannot, so
/// the library keeps registered pages out of the child, and they had better not stay registered.
pub(super) fn make_fork_safe(system: &dyn System) -> bool {
    // SAFETY: the caller has loaded the library, and neither call needs more.
    unsafe {
        let status = system.ibv_is_fork_initialized();
        if status == IBV_FORK_DISABLED {
            system.ibv_fork_init();
        }
        status == IBV_FORK_UNNEEDED
    }
}

/// Others in the process may have locked memory too, so the limit is only the first guess.
fn largest_pool(domain: &Owned<ibv_pd>) -> io::Result<(Pool, Budget)> {
    let limit = domain.system.lock_limit();
    let mut budget = Budget::within(limit.filter(|_| !domain.system.is_exempt()));
    loop {
        let smaller =
            Budget::within(Some(limit.unwrap_or(u64::MAX).min(budget.pool_bytes() as u64)));
        match Pool::new(domain, budget) {
            Ok(pool) => return Ok((pool, budget)),
            Err(error) if smaller == budget => return Err(error),
            Err(_) => budget = smaller,
        }
    }
}

/// No attribute tells the inline size, so a trial queue pair asks for less until it is granted.
fn settle_inline_size(
    recipe: &mut Recipe,
    domain: &Owned<ibv_pd>,
    queues: &Queues,
) -> io::Result<()> {
    recipe.inline_size = MAX_INLINE as u32;
    loop {
        match recipe.create(domain, queues) {
            Ok((_, granted)) => {
                recipe.inline_size = recipe.inline_size.min(granted);
                return Ok(());
            }
            Err(error) if recipe.inline_size == 0 => return Err(error),
            Err(_) => recipe.inline_size = recipe.inline_size.saturating_sub(32),
        }
    }
}
