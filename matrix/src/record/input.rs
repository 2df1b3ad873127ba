//! The things that a build, and resolving, depend on.
//!
//! Each has a key, under which its digest is stored in records and in the lock. The keys of format
//! 1 read like English, and a message may quote them. They are stored names all the same: a change
//! to one would make every image and every lock stale.

/// Something that affects an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BuildInput<'a> {
    Manifest,
    Preferences,
    Options,
    Julia,
    /// The packages that conda installed beside Julia.
    Libraries,
    /// The Julia programs and the start-up code that jlkiln builds with.
    Jlkiln,
    /// The date and the cores that the lock pins for `reproducible = true`.
    Conditions,
    /// The packages that are loaded.
    Roots,
    /// All the files of this developed package.
    Source(&'a str),
}

impl BuildInput<'_> {
    pub fn key(self) -> String {
        match self {
            Self::Manifest => "the manifest".into(),
            Self::Preferences => "a preference".into(),
            Self::Options => "an option".into(),
            Self::Julia => "Julia".into(),
            Self::Libraries => "a library of Julia's".into(),
            Self::Jlkiln => "jlkiln".into(),
            Self::Conditions => "the lock's date or cores".into(),
            Self::Roots => "the list of packages".into(),
            Self::Source(package) => format!("the source of {package}"),
        }
    }
}

/// Something about the named package that affects which versions are chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResolverInput<'a> {
    Dependency(&'a str),
    Compat(&'a str),
    Repository(&'a str),
    ProjectFile(&'a str),
    ManifestEntry(&'a str),
}

impl ResolverInput<'_> {
    pub fn key(self) -> String {
        match self {
            Self::Dependency(package) => format!("the dependency {package}"),
            Self::Compat(package) => format!("the compat bound of {package}"),
            Self::Repository(package) => format!("the source of {package}"),
            Self::ProjectFile(package) => format!("the Project.toml of {package}"),
            Self::ManifestEntry(package) => format!("{package} in the project's manifest"),
        }
    }
}
