//! Finds and loads the site's libpmix. The launcher's own is best, since it is sure to fit.

use std::ffi::{CStr, c_char};
use std::path::{Path, PathBuf};
use std::{env, fs};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY, RTLD_LOCAL};

use super::abi::Functions;
use crate::procfs::ancestors;

const NAME: &str = "libpmix.so.2";
const OLDEST_VERSION: u32 = 3;

pub struct Loaded {
    pub functions: Functions,
    /// Its path and version.
    pub description: String,
}

/// The error says what is wrong with each library that was tried.
pub fn load(chosen: Option<&str>) -> Result<Loaded, Vec<String>> {
    let candidates: Vec<PathBuf> = match chosen {
        Some(path) => vec![path.into()],
        None => {
            let of_open_mpi = env::var_os("OMPI_LIBDIR_LOC").map(|it| Path::new(&it).join(NAME));
            of_launcher().into_iter().chain([NAME.into()]).chain(of_open_mpi).collect()
        }
    };
    let mut failures = Vec::new();
    let loaded = candidates.iter().find_map(|it| open(it).map_err(|why| failures.push(why)).ok());
    loaded.ok_or(failures)
}

/// Only a process of the same user can be looked into, which `slurmstepd` is not.
fn of_launcher() -> Option<PathBuf> {
    // Open MPI 4 may have PMIx built into a plug-in. The `ext` ones only call a libpmix.
    let is_pmix = |path: &&Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with("libpmix.so") || name.starts_with("mca_pmix_pmix")
    };
    ancestors().find_map(|process| {
        let maps = fs::read(format!("/proc/{}/maps", process.pid)).ok()?;
        let maps = String::from_utf8_lossy(&maps);
        let paths = maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..])));
        paths
            .filter(is_pmix)
            .min_by_key(|path| path.extension() == Some("so".as_ref()))
            .map(Into::into)
    })
}

fn open(path: &Path) -> Result<Loaded, String> {
    // SAFETY: libpmix is made to be loaded, and once it is used it is never unloaded.
    unsafe {
        // Its hwloc and libevent must not stand in for the program's.
        let library =
            Library::open(Some(path), RTLD_LAZY | RTLD_LOCAL).map_err(|it| it.to_string())?;
        let functions = Functions::of(&library).map_err(|it| it.to_string())?;
        let version = text((functions.version)());
        let mut numbers = version.split(|it: char| !it.is_ascii_digit());
        let major = numbers.find_map(|it| it.parse().ok()).unwrap_or(OLDEST_VERSION);
        let description =
            format!("{} ({})", path.display(), version.split(" (").next().unwrap_or(""));
        if major < OLDEST_VERSION {
            return Err(format!("{description} is older than version {OLDEST_VERSION}"));
        }
        if major == 3 {
            // Its plug-ins look for its symbols in the whole program.
            Library::open(Some(path), RTLD_LAZY | RTLD_GLOBAL).map_err(|it| it.to_string())?;
        }
        library.into_raw();
        Ok(Loaded { functions, description })
    }
}

/// # Safety
/// `text` is null or a C string.
pub unsafe fn text(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
    text.unwrap_or_default().to_string_lossy().into_owned()
}
