//! The fabrics of a simulated rank, in production's order.

use super::SimRank;
use fabric_sim::{Renamed, SimFabric};
use fabric_trait::{Fabric, FabricKind};
use mpi_core::Striped;
use mpi_runtime::Backend;

impl SimRank {
    /// Out of line, as is the card, since a rank that is forked pays for each page of its stack.
    #[inline(never)]
    pub(super) fn open_fabrics(&self, is_process: bool) -> Vec<Backend> {
        let (schedule, mut fabrics) = (&self.setup.schedule, Vec::new());
        let open = |kind| self.open(kind);
        let boxed = |kind| self.backend(open(kind), true);
        fabrics.extend(schedule.paths.shm.then(|| boxed(FabricKind::Shm)));
        if schedule.paths.verbs && schedule.machine.is_some() {
            fabrics.extend(self.open_card(is_process));
        } else if schedule.paths.verbs {
            let first = open(FabricKind::Verbs);
            let (second, spare) = (first.second_port(), first.spare_port());
            fabrics.extend(self.backends((first, second, spare)));
        }
        fabrics.extend(schedule.paths.tcp.then(|| boxed(FabricKind::Tcp)));
        // Behind a network that reaches every rank, it serves only windows.
        fabrics.extend((!schedule.paths.shm).then(|| boxed(FabricKind::Shm)));
        fabrics
    }

    fn open(&self, kind: FabricKind) -> SimFabric {
        let schedule = &self.setup.schedule;
        let (placement, mailbox) = (self.world.placement.clone(), self.mailbox.clone());
        let fabric = SimFabric::new(kind, self.rank, schedule.hardware, placement, mailbox);
        let fabric = fabric.on(schedule.machine.as_ref());
        if schedule.paths.shm { fabric } else { fabric.with_loopback() }
    }

    /// Other jobs are reached over TCP. `None` if the rank has that already.
    pub(super) fn open_for_other_jobs(&self) -> Option<Backend> {
        (!self.setup.schedule.paths.tcp).then(|| self.backend(self.open(FabricKind::Tcp), false))
    }

    fn backend(&self, fabric: impl Fabric + Send + 'static, reaches_own_job: bool) -> Backend {
        let (numbering, reaches_other_jobs) =
            (self.numbering.clone(), fabric.profile().kind == FabricKind::Tcp);
        if self.world.number == 0 && !reaches_other_jobs {
            // The network numbers the first job's ranks as their engines do.
            return Backend::Boxed(Box::new(fabric));
        }
        Backend::Boxed(Box::new(Renamed { fabric, numbering, reaches_own_job, reaches_other_jobs }))
    }

    fn backends<F: Fabric + Send + 'static>(
        &self,
        (first, second, spare): (F, Option<F>, Option<F>),
    ) -> Vec<Backend> {
        let config = &self.setup.schedule.config;
        let backend = |first, second| self.backend(Striped::new(first, second, config), true);
        [backend(first, second)]
            .into_iter()
            .chain(spare.map(|spare| backend(spare, None)))
            .collect()
    }

    #[cfg(feature = "verbs")]
    #[inline(never)]
    fn open_card(&self, is_process: bool) -> Vec<Backend> {
        use fabric_sim::{Card, Modelled, Seat};
        use mpi_core::report::Report;

        let (schedule, placement) = (&self.setup.schedule, self.world.placement.clone());
        // A job on one host touches no driver.
        let Some(machine) = schedule
            .machine
            .clone()
            .filter(|_| self.world.leaders.len() > 1 || !schedule.paths.shm)
        else {
            return Vec::new();
        };
        let here = |ranks: &[u32]| {
            ranks.iter().filter(|&&it| it == placement[self.rank.index()]).count() as u32
        };
        let first = self.world.ranks.start as usize;
        let mut settings = mpi_runtime::Settings::default()
            .for_verbs(here(&placement[first..self.rank.index()]), here(&placement[first..]));
        settings.connections = schedule.hardware.connections;
        let (me, mailbox, is_timed, key) =
            (self.rank, self.mailbox.clone(), schedule.is_timed, schedule.timing.key.into());
        let card = Card::new(Seat { machine, me, placement, mailbox, is_timed, key, is_process });
        let (ports, host) = (Modelled::ports(&card, &settings), self.setup.host_name(me));
        let warnings = match &ports {
            Ok((first, ..)) => first
                .verbs()
                .warnings()
                .iter()
                .map(|it| Report::warning(format!("{host}: {it}")))
                .collect(),
            Err(error) => vec![
                Report::warning(format!("RDMA cannot be used on {host}"))
                    .evidence(error.to_string()),
            ],
        };
        // Every host is alike.
        if me.0 == 0 && !warnings.is_empty() {
            self.note(|done| done.remark().reports.extend(warnings));
        }
        ports.map_or_else(|_| Vec::new(), |ports| self.backends(ports))
    }

    /// Such a schedule has been refused.
    #[cfg(not(feature = "verbs"))]
    fn open_card(&self, _is_process: bool) -> Vec<Backend> {
        Vec::new()
    }
}
