//! An image that is installed apart from its build, and ready to start with nothing else in reach.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use fs_err as fs;
use jlkiln_dist::client::install;
use jlkiln_dist::files::Scratch;
use jlkiln_matrix::config::{CheckOptions, Kind};
use jlkiln_matrix::record::{Bundle, Isolation};
use jlkiln_runner::host::Host;
use jlkiln_runner::host::sandbox::{self, Sandbox};
use jlkiln_runner::job::JobContext;
use jlkiln_runner::{Context, Result, launch, pkg, toolchain};
use jlkiln_supervise::Limits;

use super::decoy::Decoy;
use super::without_sandbox::WithoutSandbox;

const MAX_OUTPUT: u64 = 16 << 20;

pub(super) struct Setup {
    pub install: PathBuf,
    /// What the program may write to. It starts in `files/` there.
    pub own: PathBuf,
    /// A sysimage's Julia, where the program sees it.
    pub julia: Option<PathBuf>,
    pub bundle: Bundle,
    pub sandbox: Sandbox,
    pub scratch: Scratch,
}

impl Setup {
    /// `unpack` puts the image in the folder that it is given.
    pub fn new(job_context: JobContext<'_>, unpack: impl Fn(&Path) -> Result<()>) -> Result<Self> {
        let context = job_context.context;
        let scratch = context.home.scratch()?;
        let install = scratch.join(&install::padded_name(&scratch.join(""), "install"));
        let own = scratch.join("run");
        unpack(&install)?;
        for name in ["home", "tmp"] {
            fs::create_dir_all(own.join(name))?;
        }
        let bundle = install::read_bundle(&install)?;

        let mut sandbox = confine(job_context, &bundle, &own)?;
        sandbox.read(&install);
        // The apps of version 0.1.0 rely on `exec` for this, and so does any app on Windows.
        if cfg!(unix) && bundle.kind.carries_julia() && bundle.jlkiln.is_some() {
            let decoy = Decoy::new(&install, own.join("another-julia"))?;
            sandbox.set("JULIA_BINDIR", decoy.programs());
            sandbox.append("LD_LIBRARY_PATH", &decoy.libraries());
        }
        let julia = match bundle.kind {
            Kind::App | Kind::Library => None,
            // At another path than it had in the build, as it will be on a user's machine.
            Kind::Sysimage => {
                let prefix = toolchain::obtain(context, &bundle.julia)?.prefix;
                Some(sandbox.read_elsewhere(&prefix, &scratch.join("julia")))
            }
        };
        Ok(Self { install, own, julia, bundle, sandbox, scratch })
    }

    pub fn command(&self, executable: &str) -> Command {
        launch::command(&self.install, &self.bundle, executable, self.julia.as_deref())
    }

    pub fn allow_network(&mut self) {
        self.sandbox.network = true;
        self.sandbox.inherit(pkg::PROXY_VARIABLES);
    }

    /// What stands in for a sandbox, if this machine has none.
    pub fn cover(&self, context: &Context) -> Result<Option<WithoutSandbox>> {
        match sandbox::isolation() {
            Isolation::Environment => {
                WithoutSandbox::new(context, &self.bundle, &self.install).map(Some)
            }
            Isolation::Unshare | Isolation::Bubblewrap => Ok(None),
        }
    }
}

pub(super) fn limits(options: &CheckOptions, host: &Host) -> Limits {
    let asked_memory = options.memory_mb.map_or(u64::MAX, |megabytes| megabytes << 20);
    let sandbox_processes = if sandbox::isolation() == Isolation::Bubblewrap { 2 } else { 0 };
    Limits {
        time: Duration::from_secs(options.timeout),
        idle: Some(Duration::from_secs(options.idle_timeout)),
        output_is_progress: true,
        memory: asked_memory.min(host.free_memory() / 10 * 8),
        processes: options.processes + sandbox_processes,
        output: MAX_OUTPUT,
        respawner: Some("julia"),
        backtracer: Some("julia"),
    }
}

/// Only the system, an empty home and the test's own files are in reach.
fn confine(job_context: JobContext<'_>, bundle: &Bundle, own: &Path) -> Result<Sandbox> {
    let JobContext { context, host, source_folders, .. } = job_context;
    let mut sandbox = context.sandbox();
    sandbox.hide_download_credentials(&context.home);
    sandbox.close(host.root.as_deref())?;
    let home = &context.home;
    for folder in [home.workspaces(), home.depot(), home.checked_layers(), home.packed_layers()] {
        sandbox.hide(folder);
    }
    sandbox.hide(&bundle.build_root);
    for folder in source_folders.iter().chain(&pkg::user_depots()) {
        sandbox.hide(folder);
    }
    sandbox.write(own);
    sandbox.set_home(&own.join("home"));
    sandbox.set_temporary(&own.join("tmp"));
    sandbox.set("PATH", sandbox::system_programs());
    sandbox.network = false;
    sandbox.hide_gpus();
    Ok(sandbox)
}
