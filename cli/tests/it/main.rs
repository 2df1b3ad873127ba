//! The real program, with real Julia and real servers. One binary, so that tests can share their images.

mod action;
mod backends;
mod binaries;
mod caches;
mod chained;
mod checks;
mod clients;
mod fallbacks;
mod faults;
mod formats;
mod github;
mod harness;
mod init;
mod leaks;
mod limits;
mod orders;
mod package_server;
mod queue;
mod rebuilds;
mod site;
mod sysimages;
mod toolchains;
mod usage;
mod windows;
