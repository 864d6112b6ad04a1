use crate::meeting::MAX_STRANGERS;
use crate::wire::{Invitation, MAX_TRANSFER};
use crate::{Settings, Tcp};
use fabric_trait::*;
use proptest::prelude::*;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

const WORK: Work = Work {
    id: WorkId(7),
    signalled: false,
    label: Label { message: 0, step: Step::Eager, attempt: 0 },
};

fn end(rank: u32) -> Tcp {
    Tcp::new(Rank(rank), Settings { loopback_only: true, interface: None }).unwrap()
}

/// Rank 0, which has invited rank 1.
fn inviter() -> (Tcp, Invitation) {
    let mut lower = end(0);
    let endpoint = lower.open(Rank(1), Transport::Connected).unwrap();
    (lower, postcard::from_bytes(&endpoint.0).unwrap())
}

fn dialler(invitation: &Invitation) -> Tcp {
    let mut higher = end(1);
    higher.open(Rank(0), Transport::Connected).unwrap();
    higher.connect(Rank(0), &Endpoint(postcard::to_stdvec(invitation).unwrap().into()), 0).unwrap();
    higher
}

fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(started.elapsed() < Duration::from_secs(60));
        std::thread::sleep(Duration::from_micros(100));
    }
}

fn next_event(end: &mut Tcp, quiet: &mut Tcp) -> Event {
    eventually(|| {
        assert!(quiet.poll().is_none());
        end.poll()
    })
}

fn assert_carries_a_frame(lower: &mut Tcp, higher: &mut Tcp) {
    lower.send(Rank(1), Outgoing::new(&[], b"hello"), WORK).unwrap();
    let Event::Received { frame, .. } = next_event(higher, lower) else { panic!("no frame") };
    // SAFETY: it is not yet released.
    assert_eq!(unsafe { frame.0.as_ref() }, b"hello");
    higher.release();
}

fn call(invitation: &Invitation, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect((invitation.addresses[0], invitation.port)).unwrap();
    stream.write_all(bytes).unwrap();
    stream.set_nonblocking(true).unwrap();
    stream
}

fn was_hung_up_on(stream: &mut TcpStream) -> bool {
    match stream.read(&mut [0]) {
        Ok(len) => len == 0 || panic!("a stranger got an answer"),
        Err(error) => error.kind() != std::io::ErrorKind::WouldBlock,
    }
}

#[test]
fn tcp_conforms() {
    let report = conformance::run(|| (0..3).map(end).collect());
    assert_eq!(
        report.skipped.len(),
        4,
        "it is not lossless, has no RDMA writes or datagrams, and shares no memory"
    );
}

#[test]
fn no_port_opens_before_a_link_needs_one() {
    assert_eq!(end(0).describe(), "TCP at 127.0.0.1");
}

#[test]
fn strangers_are_turned_away_and_do_not_keep_the_peer_out() {
    let (mut lower, invitation) = inviter();
    let mut idle: Vec<_> = (0..2 * MAX_STRANGERS).map(|_| call(&invitation, b"")).collect();
    let mut garbage = call(&invitation, b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n");
    let mut wrong_password = call(&invitation, &[&1_u32.to_le_bytes()[..], &[0; 16]].concat());
    for stranger in [&mut garbage, &mut wrong_password, &mut idle[0]] {
        eventually(|| {
            assert!(lower.poll().is_none());
            was_hung_up_on(stranger).then_some(())
        });
    }
    assert_carries_a_frame(&mut lower, &mut dialler(&invitation));
}

#[test]
fn a_stranger_is_turned_away_by_a_rank_that_only_sleeps() {
    let (mut lower, invitation) = inviter();
    lower.close(Rank(1));
    let mut stranger = call(&invitation, b"");
    eventually(|| {
        lower.set_armed(true);
        was_hung_up_on(&mut stranger).then_some(())
    });
}

#[test]
fn the_address_that_answers_is_found_among_silent_and_lying_ones() {
    let (mut lower, mut invitation) = inviter();
    let _silent = TcpListener::bind(("127.0.0.2", invitation.port)).unwrap();
    let liar = TcpListener::bind(("127.0.0.3", invitation.port)).unwrap();
    invitation.addresses = [2, 3, 1].map(|last| [127, 0, 0, last].into()).to_vec();
    // On another host, where none of those addresses is its own.
    let mut higher = end(1);
    higher.meeting.addresses = vec![[127, 0, 0, 9].into()];
    higher.open(Rank(0), Transport::Connected).unwrap();
    higher
        .connect(Rank(0), &Endpoint(postcard::to_stdvec(&invitation).unwrap().into()), 0)
        .unwrap();
    let (mut lie, _) = liar.accept().unwrap();
    lie.write_all(&[0; 16]).unwrap();
    assert_carries_a_frame(&mut lower, &mut higher);
}

#[test]
fn a_dialler_with_an_old_invitation_is_told_that_its_link_broke() {
    let (mut lower, old) = inviter();
    lower.close(Rank(1));
    lower.open(Rank(1), Transport::Connected).unwrap();
    let event = next_event(&mut dialler(&old), &mut lower);
    assert!(matches!(event, Event::Broken { error: LinkError::Disconnected, .. }), "{event:?}");
}

#[test]
fn an_oversize_frame_or_unknown_header_breaks_only_the_link() {
    for header in [[1, u32::MAX], [2, u32::MAX], [4, 8], [99, 0]] {
        let (mut lower, invitation) = inviter();
        let greeting = [&1_u32.to_le_bytes()[..], &invitation.password].concat();
        let _peer = call(&invitation, &[&greeting, bytemuck::bytes_of(&header)].concat());
        let event = eventually(|| lower.poll());
        assert!(matches!(event, Event::Broken { peer: Rank(1), .. }), "{event:?}");
    }
}

#[test]
fn deregistering_stops_the_reads_that_are_under_way() {
    let (mut lower, invitation) = inviter();
    let mut higher = dialler(&invitation);
    assert_carries_a_frame(&mut lower, &mut higher);
    let (mut source, mut target) = (vec![1; MAX_TRANSFER], vec![0; MAX_TRANSFER]);
    let (local, len) = (target.as_mut_ptr(), MAX_TRANSFER);
    // SAFETY: both vectors outlive every poll.
    let theirs = unsafe {
        let theirs = lower.register(source.as_mut_ptr(), len, Access::Read).unwrap();
        let handle = higher.register(local, len, Access::ReadWrite).unwrap().handle;
        let read =
            Transfer { direction: Direction::Read, local, handle, remote: theirs.remote, len };
        // More than the sockets can hold.
        (0..32).for_each(|_| higher.transfer(Rank(0), read, WORK).unwrap());
        theirs
    };
    higher.send(Rank(0), Outgoing::new(&[], &[0]), WORK).unwrap();
    assert!(matches!(eventually(|| lower.poll()), Event::Received { .. }));
    lower.release();
    lower.deregister(theirs.handle);
    source.fill(2);
    assert!(matches!(lower.poll(), Some(Event::Broken { .. })));
    eventually(|| match next_event(&mut higher, &mut lower) {
        Event::Completed { result, .. } => result.err(),
        event => panic!("{event:?}"),
    });
    assert!(!target.contains(&2));
}

/// Headers of every kind, with lengths and bodies that may or may not fit them.
fn nearly_wire() -> impl Strategy<Value = Vec<u8>> {
    let len = prop_oneof![8 => 0..40_u32, 1 => any::<u32>()];
    let piece = (0..8_u32, len, prop::collection::vec(any::<u64>(), 0..5)).prop_map(|piece| {
        [bytemuck::bytes_of(&[piece.0, piece.1]), bytemuck::cast_slice(&piece.2)].concat()
    });
    prop::collection::vec(piece, 0..8).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_bytes_from_a_peer_panic_or_write_to_memory_that_it_was_not_given(bytes in nearly_wire()) {
        let (mut lower, invitation) = inviter();
        let mut memory = [0; 64];
        // SAFETY: the memory outlives every poll.
        unsafe { lower.register(memory.as_mut_ptr(), 64, Access::ReadWrite).unwrap() };
        let peer = call(&invitation, &[&1_u32.to_le_bytes()[..], &invitation.password, &bytes].concat());
        peer.shutdown(std::net::Shutdown::Write).unwrap();
        // The link has ended once a post fails.
        eventually(|| match lower.poll() {
            Some(Event::Received { frame, .. }) => {
                assert!(frame.0.len() <= bytes.len());
                lower.release();
                None
            }
            Some(Event::Completed { result, .. }) => result.err(),
            Some(Event::Broken { error, .. }) => Some(error),
            _ => {
                let _ = lower.send(Rank(1), Outgoing::new(&[], &[0]), WORK);
                None
            }
        });
        prop_assert_eq!(memory, [0; 64]);
    }
}
