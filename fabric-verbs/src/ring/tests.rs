//! Two models of a card: loom's, for what a receiver can see of a write under way, and a seeded
//! one, for the order of frames and the loans among more peers than rings.

use super::lane::Write;
use super::*;
use loom::sync::atomic::{AtomicU64, Ordering};
use rand::{Rng, SeedableRng};
use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

impl AsMut<Lane> for Lane {
    fn as_mut(&mut self) -> &mut Lane {
        self
    }
}

fn place(ring: usize) -> Place {
    Place { address: (8 * ring * RING_WORDS) as u64, key: 0 }
}

/// The last three words of the first slot.
struct Slot(Arc<[AtomicU64; 3]>);

impl Memory for Slot {
    fn load(&self, word: usize) -> u64 {
        self.0.get(word - (SLOT_WORDS - 3)).map_or(0, |word| word.load(Ordering::Acquire))
    }

    fn clear(&self, ring: usize) -> Place {
        place(ring)
    }
}

/// The card stores a frame's words in the given `order` while the receiver polls.
fn land(order: [usize; 3], claims_order: bool) {
    loom::model(move || {
        let words = Arc::new([0; 3].map(AtomicU64::new));
        let (mut rings, mut lanes) = (Rings::new(Some(Slot(words.clone()))), PeerMap::default());
        let (peer, mut sender) = (Rank(0), Lane::default());
        let receiver: &mut Lane = lanes.get_or_insert_with(peer, Lane::default);
        receiver.allow_ring(claims_order);
        rings.lend(peer, receiver);
        let offer = rings.notes.remove(0).1.bytes();
        Rings::<Slot>::new(None).on_note(peer, &mut sender, &offer);

        let mut staging = [0x0707_0707_0707_0707; 12];
        sender.seal(&mut staging, 16).unwrap();
        let card = loom::thread::spawn(move || {
            order.iter().for_each(|&at| words[at].store(staging[at], Ordering::Release));
        });
        let early = rings.poll(&mut lanes).or_else(|| rings.poll(&mut lanes));
        card.join().unwrap();
        assert_eq!(early.or_else(|| rings.poll(&mut lanes)), Some((peer, 16)));
        assert!(rings.frame(16) == [7; 16], "a torn frame");
        assert_eq!(rings.poll(&mut lanes), None);
    });
}

#[test]
fn a_frame_that_lands_in_order_is_seen_whole_or_not_at_all() {
    land([0, 1, 2], true);
}

#[test]
fn a_checksum_hides_a_frame_until_all_of_it_has_landed() {
    land([2, 0, 1], false);
    land([1, 2, 0], false);
}

#[test]
#[should_panic(expected = "a torn frame")]
fn the_model_sees_a_torn_frame_where_a_card_only_claims_order() {
    land([2, 0, 1], true);
}

#[derive(Clone)]
struct Cells(Rc<[Cell<u64>]>);

impl Memory for Cells {
    fn load(&self, word: usize) -> u64 {
        self.0[word].get()
    }

    fn clear(&self, ring: usize) -> Place {
        self.0[ring * RING_WORDS..][..RING_WORDS].iter().for_each(|word| word.set(0));
        place(ring)
    }
}

enum Packet {
    Send(u32, Vec<u8>),
    Word(usize, u64),
}

#[derive(Default)]
struct Way {
    lane: Lane,
    /// To the peer.
    wire: VecDeque<Packet>,
    sent: usize,
    received: usize,
}

impl AsMut<Lane> for Way {
    fn as_mut(&mut self) -> &mut Lane {
        &mut self.lane
    }
}

struct End {
    memory: Cells,
    rings: Rings<Cells>,
    ways: PeerMap<Way>,
    completions: VecDeque<(Rank, u32, Vec<u8>)>,
    offers: usize,
    writes: usize,
}

fn frame(number: usize) -> Vec<u8> {
    (0..number * 7 % 91).map(|at| (number + at) as u8).collect()
}

impl End {
    fn new(peers: impl Iterator<Item = usize>, in_order: bool) -> Self {
        let (memory, mut ways) =
            (Cells(vec![Cell::new(0); RINGS * RING_WORDS].into()), PeerMap::default());
        for peer in peers {
            ways.get_or_insert_with(Rank(peer as u32), Way::default).lane.allow_ring(in_order);
        }
        let rings = Rings::new(Some(memory.clone()));
        Self { memory, rings, ways, completions: VecDeque::new(), offers: 0, writes: 0 }
    }

    fn send(&mut self, to: Rank) {
        let (way, mut staging) = (self.ways.get_mut(to).unwrap(), Staging::default());
        let bytes = frame(way.sent);
        way.sent += 1;
        bytemuck::cast_slice_mut(&mut staging)[..bytes.len()].copy_from_slice(&bytes);
        let Some(Write { to, len }) = way.lane.seal(&mut staging, bytes.len()) else {
            return way.wire.push_back(Packet::Send(way.lane.tag(false), bytes));
        };
        let words = (to.address as usize / 8..).zip(&staging[..len / 8]);
        way.wire.extend(words.map(|(at, &word)| Packet::Word(at, word)));
        self.writes += 1;
    }

    fn send_notes(&mut self) {
        for (to, note) in self.rings.notes.drain(..) {
            let way = self.ways.get_mut(to).unwrap();
            way.wire.push_back(Packet::Send(way.lane.tag(true), note.bytes().into()));
            self.offers += usize::from(matches!(note, Note::Offer { .. }));
        }
    }

    fn poll(&mut self, rings_first: bool) -> bool {
        let polled = rings_first.then(|| self.rings.poll(&mut self.ways)).flatten();
        let (peer, bytes) = if let Some((peer, len)) = polled {
            (peer, self.rings.frame(len).to_vec())
        } else if let Some((peer, tag, bytes)) = self.completions.pop_front() {
            match self.rings.on_send(peer, &mut self.ways.get_mut(peer).unwrap().lane, tag, &bytes)
            {
                Arrival::Note => return true,
                Arrival::Frame => (peer, bytes),
                Arrival::Behind(len) => {
                    self.completions.push_front((peer, tag, bytes));
                    (peer, self.rings.frame(len).to_vec())
                }
            }
        } else {
            return false;
        };
        let way = self.ways.get_mut(peer).unwrap();
        assert_eq!(bytes, frame(way.received));
        way.received += 1;
        true
    }
}

fn carry(ends: &mut [End], from: usize, to: usize, most: usize) -> bool {
    let wire = &mut ends[from].ways.get_mut(Rank(to as u32)).unwrap().wire;
    let packets: Vec<_> = wire.drain(..most.min(wire.len())).collect();
    let any = !packets.is_empty();
    for packet in packets {
        match packet {
            Packet::Send(tag, bytes) => {
                ends[to].completions.push_back((Rank(from as u32), tag, bytes));
            }
            Packet::Word(at, word) => ends[to].memory.0[at].set(word),
        }
    }
    any
}

#[test]
fn frames_keep_their_order_while_rings_fill_and_change_hands() {
    const PEERS: usize = RINGS + 4;
    let pairs = || (1..=PEERS).flat_map(|peer| [(0, peer), (peer, 0)]);
    for seed in 0..8 {
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(seed);
        let mut ends = vec![End::new(1..=PEERS, seed % 2 == 0)];
        ends.extend((0..PEERS).map(|_| End::new(0..1, seed % 2 == 0)));
        for _ in 0..20_000 {
            let (from, to) = pairs().nth(rng.random_range(0..2 * PEERS)).unwrap();
            let burst = 1 << rng.random_range(0..9);
            match rng.random_range(0..12) {
                0 => (0..burst).for_each(|_| ends[from].send(Rank(to as u32))),
                1 => _ = ends[from].rings.before_sleep(),
                2..5 => ends[from].send_notes(),
                5..9 => _ = carry(&mut ends, from, to, 8 * burst - 7),
                _ => (0..burst).for_each(|_| _ = ends[to].poll(rng.random())),
            }
        }
        // Once all is quiet every ring comes back, and every rank may sleep.
        for _ in 0..4 * RECALL_AGE {
            for (from, to) in pairs() {
                ends[from].rings.before_sleep();
                ends[from].send_notes();
                carry(&mut ends, from, to, usize::MAX);
                while ends[to].poll(true) {}
            }
        }
        for (from, to) in pairs() {
            let way = |end: usize, peer: usize| ends[end].ways.get(Rank(peer as u32)).unwrap();
            assert_eq!(way(from, to).sent, way(to, from).received);
            assert_eq!(ends[from].rings.before_sleep(), None);
        }
        assert!(ends[0].offers > 2 * PEERS && ends[0].writes > 10 * SLOTS, "seed {seed}");
    }
}
