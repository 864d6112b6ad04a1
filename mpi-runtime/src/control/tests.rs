//! Control channels on loopback, all turned by the test's one thread.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use proptest::prelude::*;

use super::address::{SocketName, listen_on_tcp};
use super::frame::encode;
use super::handshake::{Greeting, Hello, Secret, random};
use super::*;

struct End {
    channel: ControlChannel,
    heard: Vec<ControlEvent<String>>,
    unix: SockAddr,
    tcp: SocketAddr,
}

impl End {
    fn new(rank: u32, secret: Secret, peer_addresses: &[SockAddr]) -> Self {
        let name = SocketName::new("test", Some(Rank(rank)), u32::from_ne_bytes(random()));
        let (tcp, port) = listen_on_tcp(Some(Ipv4Addr::LOCALHOST.into())).unwrap();
        let identity = Identity { rank: Rank(rank), size: 2, secret, relay: None };
        let addresses = peer_addresses.to_vec();
        let directory = Box::new(move |_| Some(addresses.clone()));
        let listeners = vec![name.listen().unwrap(), tcp];
        Self {
            channel: ControlChannel::new(identity, listeners, directory).unwrap(),
            heard: Vec::new(),
            unix: name.address().unwrap(),
            tcp: (Ipv4Addr::LOCALHOST, port).into(),
        }
    }

    fn messages(&self) -> Vec<&str> {
        let messages = self.heard.iter().map(|event| match event {
            ControlEvent::Message { from: Rank(0), message } => message.as_str(),
            other => panic!("unexpected {other:?}"),
        });
        messages.collect()
    }
}

fn turn_until<const N: usize>(ends: &mut [End; N], mut done: impl FnMut(&mut [End; N]) -> bool) {
    let start = Instant::now();
    while !done(ends) {
        assert!(start.elapsed() < Duration::from_secs(60), "it never happened");
        for end in &mut *ends {
            end.channel.turn(Duration::from_millis(1), &mut end.heard);
        }
    }
}

/// Rank 0, which knows rank 1 by the address chosen, and rank 1.
fn pair(choose: fn(&End) -> SockAddr) -> [End; 2] {
    let secret = Secret::new();
    let receiver = End::new(1, secret, &[]);
    [End::new(0, secret, &[choose(&receiver)]), receiver]
}

fn over_tcp(end: &End) -> SockAddr {
    end.tcp.into()
}

fn stranger(end: &End, says: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(end.tcp).unwrap();
    stream.write_all(says).unwrap();
    stream.set_nonblocking(true).unwrap();
    stream
}

fn is_hung_up(mut stream: &TcpStream) -> bool {
    match stream.read(&mut [0; 256]) {
        Ok(len) => len == 0,
        Err(error) => error.kind() != ErrorKind::WouldBlock,
    }
}

#[test]
fn messages_arrive_in_order_on_both_kinds_of_socket() {
    for choose in [over_tcp, |end: &End| end.unix.clone()] {
        let mut ends = pair(choose);
        let sent = ["first".to_owned(), "x".repeat(3 << 20), "last".to_owned()];
        sent.iter().for_each(|message| ends[0].channel.send(Rank(1), message));
        turn_until(&mut ends, |ends| ends[1].heard.len() == 3);
        assert!(ends[1].messages() == sent);
        assert!(ends[0].channel.is_flushed());
    }
}

#[test]
fn of_several_addresses_the_one_with_the_secret_is_used() {
    let secret = Secret::new();
    let (other_job, receiver) = (End::new(1, Secret::new(), &[]), End::new(1, secret, &[]));
    let never_answers = End::new(1, secret, &[]);
    let addresses = [&never_answers, &other_job, &receiver].map(over_tcp);
    let mut ends = [End::new(0, secret, &addresses), other_job, receiver];
    ends[0].channel.send(Rank(1), &"hello");
    turn_until(&mut ends, |ends| !ends[2].heard.is_empty());
    assert_eq!(ends[2].messages(), ["hello"]);
    assert!(ends[1].heard.is_empty());
}

#[test]
fn a_caller_without_the_secret_is_refused() {
    let mut ends = pair(over_tcp);
    let hello = Hello::new(Rank(0), Rank(1));
    let guess = Secret::new().challenge(&hello).1;
    let says = [encode(&Greeting::Rank(hello)), encode(&guess), encode(&"forged")].concat();
    let inquiry = Greeting::<Rank>::Inquiry {
        version: crate::status::INQUIRY_VERSION,
        topic: crate::status::Topic::Job,
    };
    for says in [says, encode(&inquiry), u32::MAX.to_le_bytes().to_vec()] {
        let stream = stranger(&ends[1], &says);
        turn_until(&mut ends, |_| is_hung_up(&stream));
    }
    assert!(ends[1].heard.is_empty());
}

#[test]
fn idle_strangers_are_bounded_and_keep_no_rank_out() {
    let mut ends = pair(over_tcp);
    let idle: Vec<_> = (0..100).map(|_| stranger(&ends[1], b"")).collect();
    ends[0].channel.send(Rank(1), &"hello");
    turn_until(&mut ends, |ends| !ends[1].heard.is_empty());
    assert_eq!(ends[1].messages(), ["hello"]);
    assert!(idle.iter().filter(|stream| !is_hung_up(stream)).count() <= 64);
}

#[test]
fn a_stopped_peer_is_alive_and_a_closed_one_is_gone() {
    let mut both = pair(over_tcp);
    both[0].channel.send(Rank(1), &"hello");
    turn_until(&mut both, |ends| !ends[1].heard.is_empty());
    let [watcher, stopped] = both;
    let mut ends = [watcher];
    turn_until(&mut ends, |[end]| end.channel.watch(Rank(1)) == Some(Health::Alive));
    drop(stopped);
    turn_until(&mut ends, |[end]| end.channel.watch(Rank(1)) == Some(Health::Gone));
}

#[test]
fn a_refusal_where_the_peer_was_never_found_is_not_taken_for_its_death() {
    let [watcher, absent] = pair(over_tcp);
    drop(absent);
    turn_until(&mut [watcher], |[end]| {
        matches!(end.channel.watch(Rank(1)), Some(Health::Failing(Failure { refused: true, .. })))
    });
}

/// Rank 1 once it has heard rank 0, whose listener then refuses as if behind a firewall.
fn refused_after(close: fn(&mut ControlChannel)) -> Option<Health> {
    let secret = Secret::new();
    let closed_port = over_tcp(&End::new(0, secret, &[]));
    let receiver = End::new(1, secret, &[closed_port]);
    let mut ends = [End::new(0, secret, &[over_tcp(&receiver)]), receiver];
    ends[0].channel.send(Rank(1), &"hello");
    turn_until(&mut ends, |ends| !ends[1].heard.is_empty());
    let [mut sender, receiver] = ends;
    close(&mut sender.channel);
    drop(sender);
    let (mut ends, mut health) = ([receiver], None);
    turn_until(&mut ends, |[end]| {
        health = end.channel.watch(Rank(0));
        !end.channel.is_called_by(Rank(0))
            && matches!(health, Some(Health::Gone | Health::Failing(Failure { refused: true, .. })))
    });
    health
}

#[test]
fn a_refusal_proves_an_end_after_an_orderly_close_but_not_after_an_idle_one() {
    assert_eq!(refused_after(|_| {}), Some(Health::Gone));
    let idle = refused_after(|sender| assert!(sender.free_a_descriptor()));
    assert!(matches!(idle, Some(Health::Failing(_))), "{idle:?}");
}

proptest! {
    #![proptest_config(crate::seeded_cases(300))]

    #[test]
    fn no_bytes_from_a_stranger_get_through(
        frames in prop::collection::vec(prop::collection::vec(0..3u8, 0..40), 0..4),
        greets: bool,
        tail: Vec<u8>,
    ) {
        let mut ends = [End::new(1, Secret::new(), &[])];
        let hello = Greeting::Rank(Hello::new(Rank(0), Rank(1)));
        let mut says = if greets { encode(&hello) } else { Vec::new() };
        for frame in frames {
            says.extend((frame.len() as u32).to_le_bytes().into_iter().chain(frame));
        }
        let stream = stranger(&ends[0], &[says, tail].concat());
        stream.shutdown(std::net::Shutdown::Write).unwrap();
        turn_until(&mut ends, |_| is_hung_up(&stream));
        prop_assert!(ends[0].heard.is_empty());
    }
}
