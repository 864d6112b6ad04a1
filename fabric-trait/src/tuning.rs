//! All that Keel does differently by processor, as one structure made from CPUID.
//!
//! A special case belongs here only if it gains 10% or more on something that applications do.

use std::sync::LazyLock;

/// A length that nothing reaches.
pub const NEVER: usize = usize::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuning {
    /// The entry of [`Tuning::ALL`] that this started as.
    pub processor: &'static str,
    /// Scatters a ring's cells, and prefetches fewer. AMD's hardware prefetcher would take the
    /// cells of a row from the end that needs them first. The receiver also overwrites each cell:
    /// between CCXs, a sender cannot win back ahead of time a line that was only read.
    pub scatter_cells: bool,
    /// After a full frame too, an idle sender takes the ring's next lines into its cache. AMD's
    /// processors write such a frame by whole lines, which need not be fetched.
    pub claim_full_frames: bool,
    /// A pair of ranks shares blocks, so that an answer goes into the lines of its question.
    pub block_pool: bool,
    /// Copies with AVX where glibc would use `rep movsb`, which takes twenty times as long if the
    /// target lies up to 31 bytes further into its page than the source, as `malloc` often has it.
    pub vector_copy: bool,
    /// Fills a frame of a few KiB in pieces too short for `rep movsb`, which is slow to start.
    pub chunked_copy: bool,
    /// A fast path pauses twice between polls, which leaves the cell to its sender for longer.
    pub slow_polls: bool,
    /// The shortest payload that goes to another CCX by non-temporal stores.
    pub non_temporal_from: usize,
    /// The shortest frame whose lines the receiver overwrites. The sender takes three to five times
    /// as long to win back a line that was only read.
    pub overwrite_from: usize,
    /// From so many bytes under way, payloads move by CMA, which pins each page, and not through the
    /// ring. Its two copies are quick only in the cache, so a small cache lowers this.
    pub cma_from: usize,
}

impl Tuning {
    pub const ALL: [Self; 4] = [Self::GENERIC, Self::ZEN3, Self::ZEN4, Self::ZEN5];

    pub const GENERIC: Self = Self {
        processor: "generic",
        scatter_cells: false,
        claim_full_frames: true,
        block_pool: false,
        vector_copy: false,
        chunked_copy: false,
        slow_polls: false,
        non_temporal_from: NEVER,
        overwrite_from: NEVER,
        cma_from: 512 << 10,
    };
    const ZEN: Self = Self {
        scatter_cells: true,
        claim_full_frames: false,
        non_temporal_from: 2 << 10,
        cma_from: 8 << 20,
        ..Self::GENERIC
    };
    const ZEN3: Self = Self {
        processor: "zen3",
        block_pool: true,
        vector_copy: true,
        slow_polls: true,
        ..Self::ZEN
    };
    const ZEN4: Self =
        Self { processor: "zen4", vector_copy: true, overwrite_from: 2 << 10, ..Self::ZEN };
    const ZEN5: Self =
        Self { processor: "zen5", chunked_copy: true, non_temporal_from: 1 << 10, ..Self::ZEN };

    /// What suits this processor.
    pub fn detect() -> Self {
        // In a virtual machine, each CPUID traps.
        static DETECTED: LazyLock<Option<Tuning>> = LazyLock::new(cpuid);
        DETECTED.unwrap_or(Self::GENERIC)
    }

    #[cfg(any(target_arch = "x86_64", test))]
    fn with_cache(self, level_3: usize) -> Self {
        Self { cma_from: self.cma_from.min((level_3 / 4).max(Self::GENERIC.cma_from)), ..self }
    }

    /// Earlier Zens count as Zen 3, and later ones as Zen 5.
    fn of(vendor: &str, family: u8, model: u8) -> Self {
        match (vendor, family, model) {
            ("AuthenticAMD", 0x1a.., _) => Self::ZEN5,
            ("AuthenticAMD", 0x19, 0x10..=0x1f | 0x60..=0xaf) => Self::ZEN4,
            ("AuthenticAMD" | "HygonGenuine", 0x17..=0x19, _) => Self::ZEN3,
            _ => Self::GENERIC,
        }
    }
}

fn cpuid() -> Option<Tuning> {
    #[cfg(target_arch = "x86_64")]
    {
        let cpuid = raw_cpuid::CpuId::new();
        let (vendor, version) = (cpuid.get_vendor_info()?, cpuid.get_feature_info()?);
        let tuning = Tuning::of(vendor.as_str(), version.family_id(), version.model_id());
        let cache = cpuid.get_cache_parameters().and_then(|mut all| all.find(|it| it.level() == 3));
        Some(tuning.with_cache(cache.map_or(NEVER, |it| {
            it.sets()
                * it.associativity()
                * it.physical_line_partitions()
                * it.coherency_line_size()
        })))
    }
    #[cfg(not(target_arch = "x86_64"))]
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_processor_is_known_by_its_vendor_family_and_model() {
        let amd = [(0x15, 2), (0x17, 0x31), (0x19, 1), (0x19, 0x11), (0x19, 0xa0), (0x1a, 2)];
        let found = amd.map(|(family, model)| Tuning::of("AuthenticAMD", family, model).processor);
        assert_eq!(found, ["generic", "zen3", "zen3", "zen4", "zen4", "zen5"]);
        assert_eq!(Tuning::of("GenuineIntel", 0x19, 0x11), Tuning::GENERIC);
    }

    #[test]
    fn cma_starts_at_a_quarter_of_a_small_cache() {
        let found = [0, 8 << 20, 32 << 20, NEVER].map(|it| Tuning::ZEN4.with_cache(it).cma_from);
        assert_eq!(found, [512 << 10, 2 << 20, 8 << 20, 8 << 20]);
    }
}
