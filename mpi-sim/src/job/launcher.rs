//! What a launcher does for the ranks: it starts the jobs that they spawn, and keeps their names.

use super::actor::Actor;
use super::{Job, Ranks};
use crate::Schedule;
use crate::rank::turn::{Pause, World};
use fabric_trait::Rank;
use mpi_core::{Error, ErrorClass};
use mpi_runtime::{Inbound, Service, Spawn};
use std::sync::Arc;

const ANSWER_TIME: u64 = 100_000;
const LAUNCH_TIME: u64 = 2_000_000;

impl<R: Ranks> Job<'_, R> {
    pub(super) fn world_of(&self, rank: Rank) -> &Arc<World> {
        &self.worlds[self.worlds.partition_point(|world| world.ranks.end <= rank.0)]
    }

    pub(super) fn who(&self, rank: Rank) -> String {
        self.world_of(rank).who(rank)
    }

    pub(super) fn serve(&mut self, rank: Rank, ticket: u32, service: Service) {
        let answer = match &service {
            Service::Spawn(spawn) => match self.launch(spawn) {
                Ok(()) => return,
                Err(cause) => Err(Error::new(ErrorClass::Spawn, cause)),
            },
            _ => self.names.serve(&service, &self.job_name(rank)),
        };
        let at = self.output.clock.max(self.network.now()) + ANSWER_TIME;
        self.post_control(at, rank, Inbound::Answer(ticket, answer));
    }

    /// Drops a job's published names once all of its ranks have finalized, as `rank` just has.
    pub(super) fn forget_names(&mut self, rank: Rank) {
        let has_finalized = |it: u32| self.actors[it as usize].pause == Pause::Finalized;
        // A lone job leaves nobody to look one up, and may be too large to go through for each rank.
        if self.worlds.len() > 1 && self.world_of(rank).ranks.clone().all(has_finalized) {
            self.names.forget(&self.job_name(rank));
        }
    }

    fn job_name(&self, rank: Rank) -> String {
        self.world_of(rank).ranks.start.to_string()
    }

    fn launch(&mut self, spawn: &Spawn) -> Result<(), String> {
        let first = self.actors.len() as u32;
        let ends = spawn.commands.iter().scan(first, |end, command| {
            *end = end.saturating_add(command.ranks);
            Some(*end)
        });
        let command_ends: Vec<_> = ends.collect();
        let end = command_ends.last().copied().unwrap_or(first);
        if end > Schedule::MOST_RANKS {
            return Err(format!("a simulation has at most {} ranks", Schedule::MOST_RANKS));
        }
        let placement = (0..end).map(|rank| self.setup.host_of(Rank(rank))).collect();
        let world = World::new(self.worlds.len() as u32, first, placement);
        let world =
            Arc::new(World { parent_port: Some(spawn.port.clone()), command_ends, ..world });
        self.ranks.add(&world, spawn)?;
        self.network.grow(world.placement.clone());
        self.ledger.grow_to(end as usize);
        self.judge.running += world.size();
        self.worlds.push(world.clone());
        let not_before = self.output.clock.max(self.network.now()) + LAUNCH_TIME;
        for rank in world.ranks.clone().map(Rank) {
            let mut actor = Actor::new(self.pacing.first_priority(rank));
            actor.not_before = not_before;
            self.actors.push(actor);
            self.reconsider(rank);
        }
        self.watch_hosts_of(&world);
        Ok(())
    }
}
