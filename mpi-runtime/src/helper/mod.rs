//! The helper thread. It owns the control sockets, answers `keel status`, watches for deaths,
//! and moves messages while the application computes. It blocks signals and runs no user code.

mod lookout;
mod mailroom;
mod stand_in;

use std::collections::BTreeSet;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fabric_trait::Rank;
use mio::unix::SourceFd;
use mio::{Interest, Token};
use mpi_core::ControlMessage;
use mpi_core::report::{Report, Verdict, count};
use serde::{Deserialize, Serialize};

use crate::control::{Health, Notice, Switchboard};
use crate::status::Topic;
use crate::{Inbound, Process};
pub(crate) use lookout::Lookout;
pub(crate) use mailroom::Mailroom;
use mailroom::Stage;
use stand_in::StandIn;

const WAKER: Token = Token(0);
const LIFELINE: Token = Token(1);
const FABRIC: Token = Token(2);

/// A job shorter than this never pays for watching.
const LOOK_OUT_EVERY: Duration = Duration::from_millis(200);
/// How long the last messages may take to reach a peer that is slow to take them.
const LAST_WORDS: Duration = Duration::from_secs(2);
/// How long the helper waits for the application to let go of the engine for `keel status`.
const SNAPSHOT_PATIENCE: Duration = Duration::from_millis(20);

/// What the control channel carries.
#[derive(Serialize, Deserialize)]
enum Letter {
    Engine(ControlMessage),
    /// The sender has finalized.
    Farewell,
}

pub(crate) struct Helper {
    process: Arc<Process>,
    switchboard: Switchboard,
    mailroom: Arc<Mailroom>,
    lookout: Lookout,
    stand_in: StandIn,
    inquirers: Vec<(Token, Topic)>,
    /// Peers written to from `MPI_Finalize`. If one leaves, its last answer may have been lost.
    last_peers: BTreeSet<Rank>,
}

impl Helper {
    pub fn spawn(
        process: Arc<Process>,
        switchboard: Switchboard,
        mailroom: Arc<Mailroom>,
        lookout: Lookout,
    ) -> io::Result<()> {
        if let Some(fd) = lookout.lifeline() {
            switchboard.registry().register(&mut SourceFd(&fd), LIFELINE, Interest::READABLE)?;
        }
        let uplink = lookout.uplink.clone();
        let helper = Self {
            stand_in: StandIn::new(&process),
            inquirers: Vec::new(),
            last_peers: BTreeSet::new(),
            mailroom: mailroom.clone(),
            process,
            switchboard,
            lookout,
        };
        let run = move || {
            if catch_unwind(AssertUnwindSafe(|| helper.run())).is_err() {
                let summary = format!("the helper thread of {} panicked", uplink.who());
                uplink.fail(&Report::new(Verdict::Internal, summary));
            }
        };
        let thread = crate::unsignalled::spawn("keel-helper", run)?;
        mailroom.orders().thread = Some(thread);
        Ok(())
    }

    fn run(mut self) {
        let mut notices = Vec::new();
        let mut next_look_out = Instant::now() + LOOK_OUT_EVERY;
        loop {
            let sleep =
                self.stand_in.turn(&self.process, &self.mailroom, self.switchboard.registry());
            let stage = self.send_mail();
            if stage == Stage::Over {
                return self.leave();
            }
            let now = Instant::now();
            if now >= next_look_out {
                self.look_out(stage, now);
                next_look_out = now + LOOK_OUT_EVERY;
            }
            self.switchboard.turn(sleep, &mut notices);
            notices.drain(..).for_each(|notice| self.on_notice(notice));
            self.answer_inquirers();
        }
    }

    fn send_mail(&mut self) -> Stage {
        let mut orders = self.mailroom.orders();
        let (stage, outbox) = (orders.stage, std::mem::take(&mut orders.outbox));
        drop(orders);
        for (to, message) in outbox {
            if matches!(message, ControlMessage::Finalize(_)) && stage == Stage::Leaving {
                self.last_peers.insert(to);
            }
            self.switchboard.send(to, &Letter::Engine(message));
        }
        stage
    }

    fn on_notice(&mut self, notice: Notice<Letter>) {
        match notice {
            Notice::Message { from, message: Letter::Engine(message) } => {
                self.mailroom.deliver(Inbound::Message(from, message));
            }
            Notice::Message { from, message: Letter::Farewell } => self.lookout.on_farewell(from),
            Notice::Inquiry { inquirer, topic: Topic::Name } => {
                let program = std::env::args_os().next().unwrap_or_default();
                let ranks = count(self.process.size().into(), "rank");
                let description = format!("{ranks} of {}", program.to_string_lossy());
                self.switchboard.answer(inquirer, &vec![description]);
            }
            Notice::Inquiry { inquirer, topic } => self.inquirers.push((inquirer, topic)),
            Notice::Ready(LIFELINE) => self.lookout.check_launcher(),
            Notice::Ready(_) => {}
        }
    }

    fn look_out(&mut self, stage: Stage, now: Instant) {
        let overdue = self.mailroom.orders().overdue.take();
        if let Some(overdue) = overdue {
            self.lookout.on_overdue(&mut self.switchboard, overdue);
        }
        self.lookout.look(&mut self.switchboard, stage, now);
        self.last_peers.retain(|&peer| {
            let has_left =
                matches!(self.switchboard.watch(peer), Some(Health::Gone | Health::Refused { .. }));
            if has_left {
                self.mailroom.deliver(Inbound::PeerLeft(peer));
            }
            !has_left
        });
    }

    fn answer_inquirers(&mut self) {
        if !self.inquirers.is_empty()
            && let Some(snapshots) = self.process.canvass_within(SNAPSHOT_PATIENCE)
        {
            for (inquirer, topic) in self.inquirers.drain(..) {
                self.switchboard.answer(inquirer, &topic.lines(self.process.size(), &snapshots));
            }
        }
    }

    fn leave(mut self) {
        if let Some(watcher) = self.lookout.watcher() {
            self.switchboard.send(watcher, &Letter::Farewell);
        }
        let deadline = Instant::now() + LAST_WORDS;
        while !self.switchboard.is_flushed() && Instant::now() < deadline {
            self.switchboard.turn::<Letter>(LAST_WORDS, &mut Vec::new());
        }
    }
}
