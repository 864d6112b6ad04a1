//! How to start a program that a simulated rank spawns.

use super::Launch;
use mpi_runtime::{Command, Spawn};
use std::path::Path;

impl Launch {
    /// It looks for the program as `mpiexec` does. The command's hosts are not heeded.
    pub(super) fn of_spawned(&self, spawn: &Spawn, command: &Command) -> Self {
        let parents = Path::new(&spawn.folder);
        let folder = parents.join(command.folder.clone().unwrap_or_default());
        let mut words = command.words.clone();
        if let Some(name) = words.first_mut() {
            let preferred = command.search_path.iter().flat_map(std::env::split_paths);
            let usual =
                std::env::var_os("PATH").filter(|_| !name.as_encoded_bytes().contains(&b'/'));
            let usual = usual.iter().flat_map(std::env::split_paths).map(|it| folder.join(it));
            let folders = preferred.map(|it| parents.join(it)).chain(usual).chain([folder.clone()]);
            if let Some(path) = folders.map(|it| it.join(&name)).find(|path| path.is_file()) {
                *name = path.into();
            }
        }
        let variables = [&self.variables[..], &command.variables].concat();
        let (input, forks, debugged) = (None, false, None);
        Self {
            command: words,
            folder: Some(folder),
            variables,
            input,
            forks,
            debugged,
            ..self.clone()
        }
    }
}
