//! The PMI-1 server. Each agent holds the whole key space, so only a barrier leaves the host.
//!
//! Keel's ranks see `keel=1` in the answer to `init`, and then also send `keel_hello`,
//! `keel_gone` and `keel_report`, which get no answer. A rank in a container asks with
//! `keel_socket` for a socket of this network namespace, where others can find it. With
//! `keel_call` it asks for a service, and is given a socket on which the answer will come.

use std::collections::HashMap;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use mpi_core::report::{Report, Verdict};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};

use crate::launch::placement::process_mapping;
use crate::launch::protocol::{News, Plan};
use crate::launch::universe::Answer;

const LONGEST_KEY: usize = 64;
const LONGEST_VALUE: usize = 1024;
/// Room for a report of 4 MiB in hexadecimal.
const LONGEST_LINE: usize = (8 << 20) + 64;
const MOST_PUTS: usize = 4096;

#[derive(Default)]
struct Client {
    socket: Option<UnixStream>,
    program: usize,
    unfinished: Vec<u8>,
    /// Since the last barrier.
    puts: Vec<(String, String)>,
    all_puts: usize,
    in_barrier: bool,
    on_keel: bool,
}

#[derive(Default)]
pub struct Server {
    job: String,
    size: usize,
    universe_size: u32,
    parent_port: Option<String>,
    keys: HashMap<String, String>,
    clients: Vec<Client>,
    /// Where the calls that are open are to be answered.
    calls: HashMap<u32, UnixStream>,
    calls_made: u32,
}

impl Server {
    pub fn new(plan: &Plan) -> Self {
        let keys = [("PMI_process_mapping".into(), process_mapping(&plan.host_of_rank))].into();
        Self {
            job: plan.job.clone(),
            size: plan.host_of_rank.len(),
            universe_size: plan.universe_size,
            parent_port: plan.parent_port.clone(),
            keys,
            ..Self::default()
        }
    }

    pub fn answer_call(&mut self, call: u32, answer: &Answer) {
        self.calls
            .remove(&call)
            .into_iter()
            .for_each(|line| mpi_runtime::write_answer(line, answer));
    }

    pub fn add(&mut self, socket: UnixStream, program: usize) {
        self.clients.push(Client { socket: Some(socket), program, ..Client::default() });
    }

    /// Answers all that the rank at `place` has asked. A rank that breaks the protocol is cut off.
    pub fn serve(&mut self, place: usize) -> Vec<News> {
        let mut news = Vec::new();
        if let Err(fault) = self.read(place, &mut news) {
            self.clients[place].socket = None;
            let report = Report::new(Verdict::Erroneous, format!("a rank {fault}"))
                .advice("Only an MPI library may use the descriptor in PMI_FD.");
            news.extend([News::Reported(report), News::Aborted { code: 1 }]);
        }
        news
    }

    pub fn release(&mut self, pairs: Vec<(String, String)>) {
        self.keys.extend(pairs);
        for client in self.clients.iter_mut().filter(|client| client.in_barrier) {
            client.in_barrier = false;
            // A rank that does not read has died, and its exit is reported.
            let _ = client.answer("barrier_out");
        }
    }

    fn read(&mut self, place: usize, news: &mut Vec<News>) -> Result<(), String> {
        let mut buffer = [0; 4096];
        while let Some(socket) = &mut self.clients[place].socket {
            let count = match socket.read(&mut buffer) {
                Ok(count @ 1..) => count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Ok(0) | Err(_) => {
                    self.clients[place].socket = None;
                    break;
                }
            };
            for part in buffer[..count].split_inclusive(|&byte| byte == b'\n') {
                let unfinished = &mut self.clients[place].unfinished;
                unfinished.extend_from_slice(part);
                if unfinished.len() > LONGEST_LINE {
                    return Err(format!("sent a PMI line of more than {LONGEST_LINE} bytes"));
                }
                if part.ends_with(b"\n") {
                    let line = std::mem::take(unfinished);
                    news.extend(self.obey(place, String::from_utf8_lossy(&line).trim_end())?);
                }
            }
        }
        Ok(())
    }

    fn obey(&mut self, place: usize, line: &str) -> Result<Option<News>, String> {
        let client = &mut self.clients[place];
        let field = |name| field(line, name);
        // The rest of the line may hold the job's secret.
        let first_word = line.split(' ').next().unwrap_or_default();
        let unknown =
            || format!("sent `{first_word:.40}`, which is not a PMI-1 request that Keel serves");
        let (answer, news) = match field("cmd").ok_or_else(unknown)? {
            "init" if field("pmi_version") == Some("1") => (
                format!(
                    "response_to_init pmi_version=1 pmi_subversion=1 rc=0 keel=1 keel_netns={}{}",
                    mpi_runtime::namespaces::network().unwrap_or(0),
                    self.parent_port
                        .as_ref()
                        .map_or(String::new(), |port| format!(" keel_parent={port}"))
                ),
                Some(News::Initializing),
            ),
            "init" => ("response_to_init pmi_version=1 pmi_subversion=1 rc=-1".into(), None),
            "get_maxes" => (
                format!(
                    "maxes kvsname_max=256 keylen_max={LONGEST_KEY} vallen_max={LONGEST_VALUE}"
                ),
                None,
            ),
            "get_appnum" => (format!("appnum appnum={}", client.program), None),
            "get_my_kvsname" => (format!("my_kvsname kvsname={}", self.job), None),
            "get_universe_size" => (format!("universe_size size={}", self.universe_size), None),
            "get" => match field("key").and_then(|key| self.keys.get(key)) {
                Some(value) => (format!("get_result rc=0 msg=success value={value}"), None),
                None => ("get_result rc=-1 msg=key_not_found value=unknown".into(), None),
            },
            "put" => {
                let (key, value) = field("key").zip(field("value")).ok_or_else(unknown)?;
                client.all_puts += 1;
                if key.len() > LONGEST_KEY
                    || value.len() > LONGEST_VALUE
                    || client.all_puts > MOST_PUTS
                {
                    ("put_result rc=-1 msg=past_the_limit".into(), None)
                } else {
                    self.keys.insert(key.into(), value.into());
                    client.puts.push((key.into(), value.into()));
                    ("put_result rc=0 msg=success".into(), None)
                }
            }
            "finalize" => ("finalize_ack".into(), Some(News::Finalized)),
            "barrier_in" if client.in_barrier => return Err("entered one PMI barrier twice".into()),
            "barrier_in" => {
                client.in_barrier = true;
                let puts = std::mem::take(&mut client.puts);
                return Ok(Some(News::InBarrier { puts, on_keel: client.on_keel }));
            }
            "abort" => {
                let code = field("exitcode").and_then(|code| code.parse().ok()).unwrap_or(1);
                return Ok(Some(News::Aborted { code }));
            }
            "keel_hello" => {
                client.on_keel = true;
                return Ok(None);
            }
            "keel_socket" if client.lend_socket().is_some() => return Ok(None),
            "keel_socket" => ("keel_socket_result rc=-1".into(), None),
            "keel_call" => {
                let request = field("value").and_then(|value| hex::decode(value).ok());
                let service = request.and_then(|request| mpi_runtime::read_service(&request));
                let service = service.ok_or("sent a damaged request")?;
                match client.open_line() {
                    Some(line) => {
                        self.calls_made = self.calls_made.wrapping_add(1);
                        self.calls.insert(self.calls_made, line);
                        return Ok(Some(News::Called { call: self.calls_made, service }));
                    }
                    None => ("keel_call_result rc=-1 msg=no_descriptor".into(), None),
                }
            }
            "keel_gone" => {
                let rank = field("rank").and_then(|rank| rank.parse().ok());
                let rank = rank.filter(|&rank| (rank as usize) < self.size).ok_or_else(unknown)?;
                return Ok(Some(News::FoundGone { rank }));
            }
            "keel_report" => {
                let json = field("value").and_then(|value| hex::decode(value).ok());
                let report = json.and_then(|json| serde_json::from_slice(&json).ok());
                return Ok(Some(News::Reported(report.ok_or("sent a damaged report")?)));
            }
            _ => return Err(unknown()),
        };
        client.answer(&answer)?;
        Ok(news)
    }
}

impl Client {
    fn lend_socket(&self) -> Option<()> {
        let lent =
            socket(AddressFamily::Unix, SockType::Stream, SockFlag::SOCK_CLOEXEC, None).ok()?;
        let answer = b"cmd=keel_socket_result rc=0\n";
        mpi_runtime::fd_passing::send(self.socket.as_ref()?, answer, &[lent.as_raw_fd()], None).ok()
    }

    fn open_line(&self) -> Option<UnixStream> {
        let ((ours, theirs), answer) = (UnixStream::pair().ok()?, b"cmd=keel_call_result rc=0\n");
        ours.set_nonblocking(true).ok()?;
        mpi_runtime::fd_passing::send(self.socket.as_ref()?, answer, &[theirs.as_raw_fd()], None)
            .ok()?;
        Some(ours)
    }

    fn answer(&mut self, answer: &str) -> Result<(), String> {
        let Some(socket) = &mut self.socket else { return Ok(()) };
        match socket.write_all(format!("cmd={answer}\n").as_bytes()) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                Err("asks through PMI and does not read the answers".into())
            }
            _ => Ok(()),
        }
    }
}

fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.split(' ').find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    /// A server with one rank, and that rank's end of the socket.
    fn connected() -> (Server, UnixStream) {
        let (ours, theirs) = UnixStream::pair().unwrap();
        [&ours, &theirs].iter().for_each(|end| end.set_nonblocking(true).unwrap());
        let mut server = Server { job: "j".into(), size: 1, ..Server::default() };
        server.add(ours, 0);
        (server, theirs)
    }

    fn answers(rank: &mut UnixStream) -> String {
        let mut answers = Vec::new();
        let _would_block = rank.read_to_end(&mut answers);
        String::from_utf8(answers).unwrap()
    }

    #[test]
    fn a_barrier_carries_puts_out_and_other_hosts_keys_in() {
        let (mut server, mut rank) = connected();
        rank.write_all(b"cmd=put kvsname=j key=a value=1\ncmd=barr").unwrap();
        assert!(server.serve(0).is_empty());
        rank.write_all(b"ier_in\n").unwrap();
        let news = server.serve(0);
        assert!(
            matches!(&news[..], [News::InBarrier { puts, .. }] if *puts == [("a".into(), "1".into())])
        );
        assert_eq!(answers(&mut rank), "cmd=put_result rc=0 msg=success\n");

        server.release(vec![("b".into(), "2".into())]);
        rank.write_all(b"cmd=get kvsname=j key=b\n").unwrap();
        server.serve(0);
        assert_eq!(
            answers(&mut rank),
            "cmd=barrier_out\ncmd=get_result rc=0 msg=success value=2\n"
        );
    }

    #[test]
    fn an_endless_line_is_cut_off_at_the_limit() {
        let (mut server, mut rank) = connected();
        let ended = (0..=LONGEST_LINE / 4096 + 1).any(|_| {
            rank.write_all(&[b'x'; 4096]).unwrap();
            matches!(server.serve(0)[..], [News::Reported(_), News::Aborted { .. }])
        });
        assert!(ended);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_bytes_get_whole_answers_or_a_report(
            lines in "((cmd=(init|put|get|barrier_in|abort|keel_report|keel_gone|keel_socket|keel_call|finalize))?( (key|rank|value|exitcode|pmi_version)=?.{0,9}){0,3}\n){0,6}",
            garbage: Vec<u8>,
        ) {
            let (mut server, mut rank) = connected();
            rank.write_all(&[lines.as_bytes(), &garbage].concat()).unwrap();
            let was_reported = server.serve(0).iter().any(|news| matches!(news, News::Reported(_)));
            prop_assert_eq!(was_reported, server.clients[0].socket.is_none());
            let answers = answers(&mut rank);
            prop_assert!(answers.split_inclusive('\n').all(|it| it.starts_with("cmd=") && it.ends_with('\n')));
        }
    }
}
