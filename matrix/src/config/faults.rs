//! What an `[[artifact]]` table may not say.

use super::artifact::Artifact;
use super::choices::{Backend, Compile, Kind};
use super::scripts::portable_path;

impl Artifact {
    /// The key that contradicts the rest of the table, and why.
    pub(super) fn fault(&self) -> Option<(&'static str, String)> {
        if let Err(reason) = check_name(&self.name) {
            return Some(("name", reason));
        }
        if let Some(reason) = self.executables.keys().find_map(|name| check_name(name).err()) {
            return Some(("executables", reason));
        }
        if let Some(reason) = self.julia_flags.iter().find_map(|flag| check_julia_flag(flag).err())
        {
            return Some(("julia_flags", reason));
        }
        let files = [
            ("workload", self.workload.as_slice()),
            ("statements", self.statements.as_slice()),
            ("smoke", self.smoke.as_slice()),
        ];
        for (key, paths) in files {
            if !paths.iter().all(|path| is_inside_project(&portable_path(path))) {
                return Some((
                    key,
                    format!("`{key}` must be a file inside the project, named relative to it."),
                ));
            }
        }
        let limits = [
            ("timeout", self.timeout),
            ("idle_timeout", self.idle_timeout),
            ("build_timeout", self.build_timeout),
            ("memory_mb", self.memory_mb),
            ("processes", self.processes.map(|count| count as u64)),
        ];
        if let Some((key, _)) =
            limits.iter().find(|(_, value)| value.is_some_and(|v| !(1..=100_000_000).contains(&v)))
        {
            return Some((key, format!("`{key}` must be between 1 and 100000000.")));
        }
        if self.backend == Some(Backend::Chained)
            && let Some(need) = whole_image_need(self.trim, self.compile)
        {
            return Some(("backend", format!("it cannot be chained: {need}. Remove `backend`.")));
        }
        let sysimage = self.kind == Kind::Sysimage;
        let rules = [
            (
                self.workload_gpu && self.workload.is_empty(),
                "workload_gpu",
                "there is no script to run. Name one in `workload`.",
            ),
            (
                self.workload_gpu && self.workload.len() > 1,
                "workload",
                "kernels are taken from one process. Name one script, and have it `include` the others.",
            ),
            (
                self.trim && !self.statements.is_empty(),
                "statements",
                "a trimmed image has exactly the code that its entry points can reach. \
                 Remove `statements` or `trim`.",
            ),
            (
                !sysimage && self.leaves_project_out(),
                "packages",
                "only a sysimage can leave the project out. Set `kind = \"sysimage\"`, or remove `packages`.",
            ),
            (
                self.gpu_capabilities.is_some() && !self.workload_gpu,
                "gpu_capabilities",
                "only a workload on a GPU shows which kernels to compile. Set `workload_gpu = true`.",
            ),
            (
                self.workload_gpu && self.trim,
                "workload_gpu",
                "a trimmed app has no workload. Remove `workload_gpu` or `trim`.",
            ),
            (
                self.second_opinion && self.reproducible == Some(false),
                "second_opinion",
                "only reproducible builds can agree. Remove `second_opinion` or `reproducible`.",
            ),
            (
                !sysimage && self.interactive == Some(true),
                "interactive",
                "only a sysimage can be interactive.",
            ),
            (
                self.trim && sysimage,
                "trim",
                "only an app or a library can be trimmed. Set `kind = \"app\"`, or remove `trim`.",
            ),
            (
                self.kind != Kind::App && !self.executables.is_empty(),
                "executables",
                "only an app has executables. Set `kind = \"app\"`, or remove them.",
            ),
            (
                self.kind != Kind::App && !self.checks.is_empty(),
                "checks",
                "only an app has further executables to check. Use `args` and `expect`.",
            ),
            (
                self.checks.contains_key(&self.name),
                "checks",
                "the executable with the artifact's name is checked by the artifact's own `args` \
                 and `expect`. Move them there.",
            ),
            (
                self.julia_flags.iter().any(|flag| counts_lines(flag)),
                "julia_flags",
                "an image's code is compiled ahead, and counts neither coverage nor allocations. \
                 Remove that flag.",
            ),
            (
                sysimage && !self.julia_flags.is_empty(),
                "julia_flags",
                "a sysimage's user starts Julia, and chooses its flags. Remove `julia_flags`.",
            ),
            (
                self.kind == Kind::Library && self.backend == Some(Backend::PackageCompiler),
                "backend",
                "a library is linked by jlkiln itself. Remove `backend`.",
            ),
            (
                !sysimage && self.smoke.is_some(),
                "smoke",
                "an app or a library is checked with `args` and `expect`, not `smoke`.",
            ),
            (
                self.trim && self.compile == Compile::All,
                "compile",
                "a trimmed app cannot use `compile = \"all\"`.",
            ),
            (
                self.optimize.is_some_and(|level| level > 3),
                "optimize",
                "`optimize` must be 0, 1, 2 or 3.",
            ),
            (
                self.packages.as_ref().is_some_and(Vec::is_empty),
                "packages",
                "name a package, or remove `packages`.",
            ),
            (
                self.cpu_target
                    .as_ref()
                    .is_some_and(|target| target.is_empty() || target.contains("native")),
                "cpu_target",
                "a download cannot depend on the builder's processor. Name one, \
                 such as \"generic\" or \"haswell\".",
            ),
        ];
        rules.into_iter().find(|(broken, ..)| *broken).map(|(_, key, reason)| (key, reason.into()))
    }
}

/// Why an artifact with these options cannot be chained on any Julia, if it cannot.
pub fn whole_image_need(trim: bool, compile: Compile) -> Option<&'static str> {
    if trim {
        Some("a trimmed app must hold only the code that it uses")
    } else if compile == Compile::All {
        Some("`compile = \"all\"` asks for all code to be compiled again")
    } else {
        None
    }
}

fn is_inside_project(path: &str) -> bool {
    let is_absolute = path.starts_with('/') || path.contains(':');
    !path.is_empty() && !is_absolute && path.split('/').all(|part| part != "..")
}

fn counts_lines(flag: &str) -> bool {
    let is_counter = flag.starts_with("--code-coverage") || flag.starts_with("--track-allocation");
    is_counter && !flag.ends_with("=none")
}

/// Artifact names become file names, links and commands, so they are kept plain.
pub fn check_name(name: &str) -> Result<(), String> {
    let plain = name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b));
    if !plain || !name.starts_with(|c: char| c.is_ascii_alphanumeric()) || name.len() > 64 {
        Err(format!(
            "`{name}` is not an artifact name. Use up to 64 letters, digits, `-`, `_` and `.`."
        ))
    } else if name.eq_ignore_ascii_case("julia") {
        Err("an artifact cannot be named `julia`, which is the runtime's own program.".into())
    } else {
        Ok(())
    }
}

/// Julia's flags are written into launchers, and cmd.exe has no way to quote every character.
pub fn check_julia_flag(flag: &str) -> Result<(), String> {
    if flag.is_empty() || flag.contains(|c: char| c.is_control() || c == '"' || c == '%') {
        return Err(format!(
            "{flag:?} cannot be a flag for Julia. Write one such as \"--threads=auto\", \
             with no `\"`, `%` or line break."
        ));
    }
    Ok(())
}
