//! What jlkiln can do with each series of Julia. No other Rust code compares a Julia's version.
//!
//! `docs/architecture.md` says what else a new series needs.

mod request;

use std::fmt;

pub use self::request::JuliaRequest;
use crate::version::Version;

/// All the releases of Julia with one minor number, such as 1.12.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Series {
    minor: u32,
    pub can_chain: bool,
    pub can_prelink: bool,
    /// A cache of the code that packages have invalidated has been tried on it.
    pub can_keep_recompiled_code: bool,
    pub can_trim: bool,
    pub can_be_reproducible: bool,
    /// Its package caches keep the code that a GPU compiler has inferred.
    pub can_ship_kernels: bool,
    /// Its image writer compiles a method for its signature alone, though nothing calls it.
    pub compiles_uncalled_methods: bool,
    /// It has `--compiled-modules=existing`.
    pub can_keep_to_existing_caches: bool,
    /// Its LLVM has two kinds of pointer, and writes an image's bitcode only if told to use the new.
    pub needs_opaque_pointers: bool,
    /// The first patch release with no library that asks for an executable stack.
    plain_stack_since: u32,
    /// The first patch release that looks for `Manifest-v1.N.toml`.
    versioned_manifest_since: u32,
}

/// A series with no row is taken to be like the newest, but nothing that leans on its internals is
/// tried.
const UNKNOWN: Series = Series {
    minor: 0,
    can_chain: false,
    can_prelink: false,
    can_keep_recompiled_code: false,
    can_trim: false,
    can_be_reproducible: false,
    can_ship_kernels: false,
    compiles_uncalled_methods: true,
    can_keep_to_existing_caches: true,
    needs_opaque_pointers: false,
    plain_stack_since: 0,
    versioned_manifest_since: 0,
};

/// Oldest first.
pub const KNOWN: [Series; 4] = [
    Series {
        minor: 10,
        can_chain: true,
        compiles_uncalled_methods: false,
        can_keep_to_existing_caches: false,
        plain_stack_since: 9,
        versioned_manifest_since: 8,
        ..UNKNOWN
    },
    Series {
        minor: 11,
        can_chain: true,
        compiles_uncalled_methods: false,
        needs_opaque_pointers: true,
        plain_stack_since: 4,
        ..UNKNOWN
    },
    Series {
        minor: 12,
        can_chain: true,
        can_prelink: true,
        can_keep_recompiled_code: true,
        can_trim: true,
        can_be_reproducible: true,
        can_ship_kernels: true,
        ..UNKNOWN
    },
    Series {
        minor: 13,
        can_chain: true,
        can_prelink: true,
        can_keep_recompiled_code: true,
        can_trim: true,
        can_be_reproducible: true,
        can_ship_kernels: true,
        ..UNKNOWN
    },
];

impl Series {
    pub const OLDEST: Self = KNOWN[0];
    pub const NEWEST: Self = KNOWN[KNOWN.len() - 1];

    /// The series `1.minor`.
    pub fn with_minor(minor: u32) -> Self {
        let row = KNOWN.into_iter().find(|series| series.minor == minor);
        row.unwrap_or(Self { minor, ..UNKNOWN })
    }

    pub fn of(julia: &Version) -> Self {
        Self::with_minor(julia.minor)
    }

    pub fn minor(self) -> u32 {
        self.minor
    }

    /// Whether it has a row, which it gets once the tests of images have passed on it.
    pub fn is_known(self) -> bool {
        KNOWN.contains(&self)
    }

    pub fn is_too_old(self) -> bool {
        self.minor < Self::OLDEST.minor
    }

    /// A version that stands for whichever release of the series is the latest.
    pub fn latest_release(self) -> Version {
        Version::new(1, self.minor, u32::MAX)
    }

    /// The known series that `can` holds for, in words: `1.10 and 1.12`.
    pub fn those_that(can: fn(&Self) -> bool) -> String {
        let names: Vec<String> = KNOWN.iter().filter(|it| can(it)).map(Self::to_string).collect();
        match names.split_last() {
            Some((last, rest @ [_, ..])) => format!("{} and {last}", rest.join(", ")),
            _ => names.concat(),
        }
    }

    /// Why this series cannot trim an image, if it cannot.
    pub fn trim_obstacle(self) -> Option<String> {
        let able = Self::those_that(|series| series.can_trim);
        (!self.can_trim).then(|| format!("only Julia {able} can trim, not {self}"))
    }

    /// The series to suggest for a new project, best first. The last two are not out yet.
    pub fn suggestions() -> impl Iterator<Item = Self> {
        let coming = [1, 2].map(|step| Self::with_minor(Self::NEWEST.minor + step));
        KNOWN.into_iter().rev().chain(coming)
    }
}

impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1.{}", self.minor)
    }
}

/// Orders Julias from the least wanted to the most: any of a known series, and then the newer.
pub fn preference(julia: &Version) -> impl Ord + use<'_> {
    (Series::of(julia).is_known(), julia)
}

/// Whether one of its libraries asks for an executable stack, which glibc refuses from 2.41.
pub fn needs_executable_stack(julia: &Version) -> bool {
    julia.patch < Series::of(julia).plain_stack_since
}

pub fn reads_versioned_manifest(julia: &Version) -> bool {
    julia.patch >= Series::of(julia).versioned_manifest_since
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_series_with_no_row_can_do_nothing_special_and_is_wanted_least() {
        let future = Version::new(1, 99, 0);
        let series = Series::of(&future);
        assert!(!series.can_chain && !series.can_be_reproducible);
        assert!(series.trim_obstacle().unwrap().ends_with("not 1.99"));
        let oldest = Series::OLDEST.latest_release();
        assert!(preference(&future) < preference(&oldest));
    }

    #[test]
    fn what_a_patch_release_changed_is_known_by_its_number() {
        let [before, after] = [7, 8].map(|patch| Version::new(1, 10, patch));
        assert!(!reads_versioned_manifest(&before) && reads_versioned_manifest(&after));
        assert!(needs_executable_stack(&after) && !needs_executable_stack(&Version::new(1, 12, 0)));
    }
}
