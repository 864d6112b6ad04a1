//! Feeds rank 0's standard input, one piece at a time, without ever waiting for it.

use std::fs::File;
use std::io::{ErrorKind, Write};

use super::Uplink;
use crate::launch::protocol::Event;

pub struct Input {
    uplink: Uplink,
    /// None on other hosts, and once either end has closed.
    pipe: Option<File>,
    unwritten: Vec<u8>,
}

impl Input {
    pub fn new(uplink: Uplink) -> Self {
        Self { uplink, pipe: None, unwritten: Vec::new() }
    }

    pub fn connect(&mut self, pipe: File) {
        self.pipe = Some(pipe);
    }

    pub fn give(&mut self, bytes: Vec<u8>) {
        if bytes.is_empty() {
            self.pipe = None;
        }
        self.unwritten = bytes;
        self.pump();
    }

    pub fn pump(&mut self) {
        while let Some(pipe) = self.pipe.as_mut().filter(|_| !self.unwritten.is_empty()) {
            match pipe.write(&self.unwritten) {
                Ok(count) => drop(self.unwritten.drain(..count)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(_) => self.pipe = None,
            }
            if self.unwritten.is_empty() {
                self.uplink.send(Event::InputTaken);
            }
        }
    }
}
