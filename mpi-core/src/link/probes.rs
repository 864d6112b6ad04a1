//! Proving a new link, with a small packet and a full-size one, both ways.

use super::datagram;
use super::header::{FULL_PROBE, HEADER, SMALL_PROBE};
use super::reliable::{Cx, Link, Reliable};
use super::setup::Setup;
use crate::config::Config;
use crate::time::Instant;
use fabric_trait::{Fabric, Label, Step};

/// As many as the largest MTU of InfiniBand.
static ZEROS: [u8; 4096] = [0; 4096];

impl Link {
    pub fn next_probe(&self, now: Instant, config: &Config) -> Instant {
        match &self.datagrams {
            Some(it) => {
                now.after_doubled(datagram::first_timeout(config), it.probes_repeated.min(4))
            }
            None => now + config.control_retry,
        }
    }
}

impl Reliable {
    pub fn on_probe<F: Fabric>(&mut self, cx: &mut Cx<F>, kind: u16) {
        let mut setup = std::mem::replace(&mut self.setup, Setup::Idle);
        let mut proved = false;
        match &mut setup {
            Setup::Accepted { link, again, .. } => {
                self.post_probe(cx, link, kind);
                again.take_if(|at| {
                    *at == Instant::NEVER && kind == FULL_PROBE && link.datagrams.is_some()
                });
            }
            Setup::Probing { link, .. } if kind == FULL_PROBE || link.mtu == 0 => proved = true,
            Setup::Probing { link, small_passed, .. } => {
                *small_passed = true;
                self.post_probe(cx, link, FULL_PROBE);
            }
            _ => {}
        }
        self.setup = setup;
        if proved {
            self.activate(cx);
            self.credits.ask();
        }
    }

    /// A probe that finds no room is not sent, until it is repeated.
    pub fn post_probe<F: Fabric>(&mut self, cx: &mut Cx<F>, link: &mut Link, kind: u16) {
        let frame_size = cx.shared.fabrics[link.fabric].profile().frame_size;
        let full = (link.mtu as usize).clamp(HEADER, frame_size.min(ZEROS.len()));
        let len = if kind == FULL_PROBE { full } else { HEADER };
        let attempt = link.epoch.0.wrapping_sub(cx.shared.config.first_epoch).wrapping_sub(1);
        let label = Label { message: 0, step: Step::Probe, attempt };
        let state = (&self.retransmit, &mut self.credits, self.window);
        link.post_unnumbered(cx, (self.peer, label), state, kind, &ZEROS[..len - HEADER]);
    }

    pub fn repeat_probe<F: Fabric>(&mut self, cx: &mut Cx<F>) {
        let (now, config) = (cx.shared.now, &cx.shared.config);
        let (kind, link, again) = match &mut self.setup {
            Setup::Probing { small_passed: false, link, again, .. } => (SMALL_PROBE, link, again),
            Setup::Probing { link, again, .. } | Setup::Accepted { link, again, .. } => {
                (FULL_PROBE, link, again)
            }
            _ => return,
        };
        if again.is_none_or(|at| now < at) {
            return;
        }
        *again = Some(link.next_probe(now, config));
        link.datagrams.iter_mut().for_each(|it| it.probes_repeated += 1);
        let mut setup = std::mem::replace(&mut self.setup, Setup::Idle);
        if let Some(link) = setup.link_mut() {
            self.post_probe(cx, link, kind);
        }
        self.setup = setup;
    }
}
