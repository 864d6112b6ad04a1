//! Published names. Keel's `mpiexec` keeps those of its own jobs. Each is also a file in a folder
//! of the user's, where other jobs find it. Its publisher holds a lock on it, so the name of a
//! process that has died is not found.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use mpi_core::{Error, ErrorClass, Result};
use rustix::fs::{FlockOperation, flock};

use super::OtherJobs;
use crate::Service;
use crate::control::handshake::random;

/// A name's file, which goes with this.
pub(super) struct Published {
    port: Vec<u8>,
    path: PathBuf,
    file: File,
}

impl Drop for Published {
    fn drop(&mut self) {
        // Another job may have published the name since.
        let inode = |facts: io::Result<fs::Metadata>| facts.ok().map(|facts| facts.ino());
        if inode(fs::metadata(&self.path)) == inode(self.file.metadata()) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

impl OtherJobs {
    pub(super) fn serve_name(&self, service: &Service) -> Result<Vec<u8>> {
        let by_mpiexec = self.ask_mpiexec(service);
        let mut published = self.published.held();
        match (service, by_mpiexec) {
            (Service::Lookup { name }, None | Some(Err(_))) => {
                self.read_name(name).ok_or_else(|| service.refusal())
            }
            (Service::Publish { name, port }, told @ (None | Some(Ok(_))))
                if told.is_some() || !published.contains_key(name) =>
            {
                match self.write_name(name, port) {
                    Ok(file) => drop(published.insert(name.clone(), file)),
                    // The jobs of this `mpiexec` find it all the same.
                    Err(_) if told.is_some() && self.settings.name_folder.is_none() => {}
                    Err(error) => {
                        self.ask_mpiexec(&Service::Unpublish {
                            name: name.clone(),
                            port: port.clone(),
                        });
                        let folder = self.name_folder();
                        let words =
                            format!("names cannot be kept in {}: {error}", folder.display());
                        return Err(Error::new(ErrorClass::Service, words));
                    }
                }
                Ok(Vec::new())
            }
            (Service::Unpublish { name, port }, told)
                if published.get(name).is_some_and(|it| it.port == *port) =>
            {
                published.remove(name);
                told.unwrap_or(Ok(Vec::new()))
            }
            // Another rank has published it, whose file must not outlast the name.
            (Service::Unpublish { name, port }, Some(Ok(_))) => {
                let path =
                    self.path_of(name).ok().filter(|_| self.read_name(name).as_ref() == Some(port));
                let _ = path.map(fs::remove_file);
                Ok(Vec::new())
            }
            (_, told) => told.unwrap_or_else(|| Err(service.refusal())),
        }
    }

    fn name_folder(&self) -> PathBuf {
        let usual = || std::env::temp_dir().join(format!("keel-names-{}", nix::unistd::geteuid()));
        self.settings.name_folder.as_ref().map_or_else(usual, PathBuf::from)
    }

    /// A port's name is a secret, so the folder must be the user's own.
    fn path_of(&self, name: &[u8]) -> io::Result<PathBuf> {
        let facts = fs::symlink_metadata(self.name_folder())?;
        if !facts.is_dir()
            || facts.uid() != nix::unistd::geteuid().as_raw()
            || facts.mode() & 0o022 != 0
        {
            return Err(io::Error::other("it is not a folder that only this user can write"));
        }
        Ok(self.name_folder().join(hex::encode(hmac_sha256::Hash::hash(name))))
    }

    fn write_name(&self, name: &[u8], port: &[u8]) -> io::Result<Published> {
        DirBuilder::new().recursive(true).mode(0o700).create(self.name_folder())?;
        let whole = self.path_of(name)?;
        let path = whole.with_extension(hex::encode(random::<8>()));
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        let mut published = Published { port: port.to_vec(), path, file };
        flock(&published.file, FlockOperation::NonBlockingLockExclusive)?;
        published.file.write_all(port).and_then(|()| published.file.sync_data())?;
        fs::rename(&published.path, &whole)?;
        published.path = whole;
        Ok(published)
    }

    fn read_name(&self, name: &[u8]) -> Option<Vec<u8>> {
        let file = File::open(self.path_of(name).ok()?).ok()?;
        let locked = flock(&file, FlockOperation::NonBlockingLockShared);
        let mut port = Vec::new();
        file.take(crate::LONGEST_PORT_NAME as u64).read_to_end(&mut port).ok()?;
        (locked == Err(rustix::io::Errno::WOULDBLOCK)).then_some(port)
    }
}
