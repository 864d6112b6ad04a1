//! Reads the `KEEL_*` variables.

mod errhandler;
mod overruled;
mod table;
mod tuning;
mod value;

use std::ffi::OsString;

use fabric_trait::Rank;
use fabric_trait::tuning::Tuning;
use mpi_core::Config;
use mpi_core::report::{Report, Verdict};

pub use errhandler::InitialErrhandler;
pub use table::{Setting, Settings};
pub use value::FabricChoice;

const PREFIX: &str = "KEEL_";
/// Variables by which Keel's own programs talk to each other. They are not settings.
const INTERNAL_PREFIX: &str = "KEEL_INTERNAL_";
/// Bounds the work of finding the nearest name.
const LONGEST_NAME: usize = 64;

/// `KEEL_UNEXPECTED_LIMIT` allows one unmatched message for so many of its bytes, and always a few.
const LIMIT_PER_ENVELOPE: usize = 64;
const FEWEST_ENVELOPES: usize = 1024;

impl Settings {
    /// Reads this process's environment. A bad value is refused.
    pub fn from_env() -> Result<Self, Report> {
        Self::from_variables(overruled::variables())
    }

    pub fn from_variables(
        variables: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Result<Self, Report> {
        let mut settings = Self::default();
        for (variable, value) in variables {
            if let Some(setting) = Setting::ALL.iter().find(|known| variable == known.variable) {
                setting.read(&mut settings, value.to_string_lossy().trim())?;
            }
        }
        Ok(settings)
    }

    /// The tuning in force.
    pub fn tuning(&self) -> Tuning {
        self.tuning.unwrap_or_else(Tuning::detect)
    }

    /// The same as a value of `KEEL_TUNING`.
    pub fn describe_tuning(&self) -> String {
        tuning::describe(self.tuning())
    }

    /// The RDMA settings of the rank whose place on its host is `local_rank`.
    pub fn for_verbs(&self, local_rank: u32, ranks_on_host: u32) -> fabric_verbs::Settings {
        fabric_verbs::Settings {
            device: self.device.clone(),
            port: self.port,
            gid_index: self.gid_index,
            service_level: self.service_level,
            partition_key: self.partition_key,
            traffic_class: self.traffic_class,
            timeout: self.ack_timeout,
            mtu: self.mtu,
            registration_cache: self.registration_cache,
            striping: self.striping,
            local_rank,
            ranks_on_host,
            connections: self.connections,
        }
    }

    /// The engine's part of them.
    pub fn for_engine(&self, rank: Rank, size: u32) -> Config {
        let default = Config::new(rank, size);
        Config {
            eager_limit: self.eager_limit.unwrap_or(default.eager_limit),
            unexpected_budget: self.unexpected_limit,
            envelope_budget: (self.unexpected_limit / LIMIT_PER_ENVELOPE).max(FEWEST_ENVELOPES),
            send_budget: self.send_copy_limit,
            rdma_rings: self.rdma_rings,
            relay_radix: self.relay_radix,
            copy_threshold: self.tuning().cma_from,
            stall_warning: self.stall_warning,
            path_deadline: self.path_deadline,
            ..default
        }
    }

    /// A warning for each variable in the environment that looks like a setting and is none.
    pub fn misspellings() -> Vec<Report> {
        std::env::vars_os().filter_map(|(name, _)| misspelling(&name.to_string_lossy())).collect()
    }
}

impl Setting {
    fn read(&self, settings: &mut Settings, text: &str) -> Result<(), Report> {
        if text.is_empty() {
            return Ok(());
        }
        (self.apply)(settings, text).map_err(|expected| {
            let Self { variable, default, .. } = self;
            Report::new(Verdict::Misconfigured, format!("{variable}={text:.80} is not valid"))
                .advice(format!("Set it to {expected}. The default is {default}."))
        })
    }
}

fn misspelling(variable: &str) -> Option<Report> {
    let upper: String = variable.to_ascii_uppercase().chars().take(LONGEST_NAME).collect();
    let names = || Setting::ALL.iter().map(|setting| setting.variable);
    if !upper.starts_with(PREFIX)
        || variable.starts_with(INTERNAL_PREFIX)
        || names().any(|name| name == variable)
    {
        return None;
    }
    let likeness = |name: &str| strsim::normalized_damerau_levenshtein(name, &upper);
    let nearest = names().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
    Some(Report::warning(format!(
        "{variable:.80} is not a setting, and is ignored. Did you mean {nearest}?"
    )))
}

#[cfg(test)]
mod tests;
