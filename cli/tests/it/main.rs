//! The real program, with real Julia and real servers. One binary, so that tests can share their images.

mod binaries;
mod checks;
mod clients;
mod faults;
mod formats;
mod harness;
mod leaks;
mod package_server;
mod rebuilds;
mod site;
mod sysimages;
mod toolchains;
mod usage;
