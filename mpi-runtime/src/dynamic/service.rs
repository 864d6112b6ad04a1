//! What a rank asks of its launcher.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::OsString;

use mpi_core::{Error, ErrorClass, Result};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Service {
    /// It is answered once the new job has ended, or has failed to start.
    Spawn(Spawn),
    Publish {
        name: Vec<u8>,
        port: Vec<u8>,
    },
    Unpublish {
        name: Vec<u8>,
        port: Vec<u8>,
    },
    /// It is answered with the port.
    Lookup {
        name: Vec<u8>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spawn {
    pub commands: Vec<Command>,
    /// The parent's own, from which relative paths lead.
    pub folder: OsString,
    /// Where the new job finds its parent.
    pub port: String,
}

/// One program of a new job. What is `None` or empty is as for the parent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    /// The program and its arguments.
    pub words: Vec<OsString>,
    pub ranks: u32,
    pub folder: Option<OsString>,
    /// Folders to look for the program in first, as in `PATH`.
    pub search_path: Option<OsString>,
    /// As `mpiexec -hosts` and `-hostfile` take them.
    pub hosts: Option<String>,
    pub host_file: Option<OsString>,
    pub variables: Vec<(OsString, OsString)>,
}

impl Spawn {
    pub(super) fn new(commands: Vec<Command>, port: String) -> Self {
        Self { commands, folder: std::env::current_dir().unwrap_or_default().into(), port }
    }
}

/// The names that are published among the jobs of one launcher, each with its port and job.
#[derive(Default)]
pub struct Names(BTreeMap<Vec<u8>, (Vec<u8>, String)>);

impl Names {
    /// Answers anything but a spawn, for a rank of `job`.
    pub fn serve(&mut self, service: &Service, job: &str) -> Result<Vec<u8>> {
        let port_of = |name| self.0.get(name).map(|(port, _)| port);
        match service {
            Service::Publish { name, port } if port_of(name).is_none() => {
                self.0.insert(name.clone(), (port.clone(), job.into()));
                Ok(Vec::new())
            }
            Service::Unpublish { name, port } if port_of(name) == Some(port) => {
                self.0.remove(name);
                Ok(Vec::new())
            }
            Service::Lookup { name } => port_of(name).cloned().ok_or_else(|| service.refusal()),
            _ => Err(service.refusal()),
        }
    }

    pub fn forget(&mut self, job: &str) {
        self.0.retain(|_, (_, publisher)| publisher != job);
    }
}

impl Service {
    /// The error for a name that is published where it must not be, or the reverse.
    pub(crate) fn refusal(&self) -> Error {
        let (class, name, state) = match self {
            Self::Publish { name, .. } => (ErrorClass::Service, name, "published already"),
            Self::Unpublish { name, .. } => {
                (ErrorClass::Service, name, "not published for that port")
            }
            Self::Lookup { name } => (ErrorClass::Name, name, "not published"),
            Self::Spawn(_) => return Error::new(ErrorClass::Spawn, "no launcher starts the job"),
        };
        Error::new(class, format!("the name `{}` is {state}", String::from_utf8_lossy(name)))
    }
}
