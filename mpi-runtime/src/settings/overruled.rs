//! Values that the program gives in place of its environment's, through the tools interface.

use std::collections::BTreeMap;
use std::ffi::OsString;

use mpi_core::report::Report;

use super::{Setting, Settings};
use crate::Mutex;

/// It stands beside the environment, which cannot be changed safely once there are threads.
static GIVEN: Mutex<BTreeMap<&str, String>> = Mutex::new(BTreeMap::new());

pub(super) fn variables() -> Vec<(OsString, OsString)> {
    let given = GIVEN.held();
    let kept = std::env::vars_os().filter(|(name, _)| !given.keys().any(|it| name == it));
    kept.chain(given.iter().map(|(name, text)| (name.into(), text.into()))).collect()
}

impl Setting {
    /// Its value for this process, as a user would write it.
    pub fn text(&self) -> String {
        let given = GIVEN.held().get(self.variable).cloned();
        let text =
            given.or_else(|| Some(std::env::var_os(self.variable)?.to_string_lossy().into()));
        text.as_deref().map(str::trim).filter(|it| !it.is_empty()).unwrap_or(self.default).into()
    }

    /// Has [`Settings::from_env`] take `text` for it, if that is valid.
    pub fn overrule(&self, text: &str) -> Result<(), Report> {
        self.read(&mut Settings::default(), text.trim())?;
        GIVEN.held().insert(self.variable, text.to_owned());
        Ok(())
    }
}
