//! The files that say which packages a build gets: Pkg's, and jlkiln's lock.

pub mod file_names;
pub mod lock;
pub mod manifest;
pub mod project;
