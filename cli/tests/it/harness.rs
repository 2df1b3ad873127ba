use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use jlkiln_dist::signing::keys::SecretKey;
use jlkiln_dist::store::Store;
use jlkiln_testkit::results::{self, Results};
use jlkiln_testkit::{Daemon, repository, s3, tools, wait_until};
use serde_json::Value;
use tempfile::TempDir;

use crate::julias;

/// How a user names the store that `run --store store` made.
pub const STORE: &str = "--store store --key home/keys/jlkiln.pub";
/// The options that make any image cheapest to build.
pub const QUICK: &str = "optimize = 0\ncpu_target = 'generic'";
/// Quicker still, for a test that needs an image and has no interest in how it was written.
pub const QUICKEST: &str = "optimize = 0\ncpu_target = 'generic'\nreproducible = false";

/// Julia code that ends a package's precompile process with `message`, which may interpolate. An
/// exception would take 2 s longer, to compile the code that shows it.
pub fn stop_with(message: &str) -> String {
    format!("(println(stderr, \"ERROR: {message}\"); exit(1))")
}

/// A file of jlkiln's Julia package, some text in it, and what takes the place of that.
pub type Alteration = (&'static str, &'static str, &'static str);
/// It makes another jlkiln, which does the same.
pub const HARMLESS: Alteration = ("Jlkiln.jl", "module Jlkiln", "module Jlkiln # altered");

/// A folder with projects, stores and homes in it. Its name has a space and a letter outside ASCII.
pub struct World(TempDir);

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes: &[u8]| console::strip_ansi_codes(&String::from_utf8_lossy(bytes)).into();
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn stdout_has(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text),
            "no {text:?} on stdout:\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn stderr_has(self, text: &str) -> Self {
        assert!(
            self.stderr.contains(text),
            "no {text:?} on stderr:\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn stderr_lacks(self, text: &str) -> Self {
        assert!(!self.stderr.contains(text), "{text:?} is on stderr:\n{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error} in\n{}\n{}", self.stdout, self.stderr))
    }
}

/// A process that is killed when this is dropped.
pub struct Background<'a> {
    world: &'a World,
    name: String,
    process: Daemon,
}

impl Background<'_> {
    pub fn log(&self) -> String {
        self.world.read(&format!("{}.err", self.name))
    }

    pub fn is_running(&mut self) -> bool {
        self.process.0.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        wait_until(text, || self.log().contains(text) || !self.is_running());
        assert!(self.log().contains(text), "no {text:?} in\n{}", self.log());
    }

    pub fn signal(&self, name: &str) {
        self.world.sh(&format!("kill -{name} {}", self.process.0.id()));
    }

    pub fn finish(mut self) -> Ran {
        wait_until(&format!("{} to end", self.name), || !self.is_running());
        let code = self.process.0.wait().unwrap().code().unwrap_or(-1);
        Ran { code, stdout: self.world.read(&format!("{}.out", self.name)), stderr: self.log() }
    }
}

impl World {
    pub fn new() -> Self {
        // A build has a /tmp of its own, where it would see neither a test's gate nor a file that
        // was left unhidden.
        let parent =
            Some(env!("CARGO_TARGET_TMPDIR")).filter(|folder| !folder.starts_with("/tmp/"));
        Self(
            tempfile::Builder::new()
                .prefix("wörld ")
                .tempdir_in(parent.unwrap_or("/var/tmp"))
                .unwrap(),
        )
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        jlkiln_dist::files::replace(&self.path(name), content.as_ref()).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.path(name)).unwrap()).into()
    }

    #[track_caller]
    pub fn edit(&self, name: &str, old: &str, new: &str) {
        assert!(self.read(name).contains(old), "no {old:?} in {name}");
        self.write(name, self.read(name).replace(old, new));
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(self.0.path()).env("REPOSITORY", repository());
        let identity =
            ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"];
        Ran::of(command.envs(identity.map(|name| (name, "test")))).exits(0).stdout
    }

    /// Copies a folder of the repository here, under its own name.
    pub fn copy(&self, folder: &str) {
        self.sh(&format!(
            "cp -r \"$REPOSITORY/{folder}\" . && rm -f \"$(basename {folder})/jlkiln.lock\""
        ));
        let name = folder.rsplit('/').next().unwrap();
        self.adapt_code(name);
        let config = format!("{name}/jlkiln.toml");
        if self.path(&config).exists() {
            self.write(&config, julias::adapt(&self.read(&config)));
        }
    }

    /// The example `hello`, with further `options` for its artifact.
    pub fn hello(&self, options: &str) {
        self.copy("examples/hello");
        self.write("hello/jlkiln.toml", format!("{}{options}\n", self.read("hello/jlkiln.toml")));
    }

    /// A package with one source file.
    pub fn package(&self, name: &str, code: &str) {
        self.write(
            &format!("{name}/Project.toml"),
            format!("name = '{name}'\nuuid = '6f1d3c52-8a0e-4b57-9c44-2d7e5a1b9f04'\nversion = '0.1.0'\n"),
        );
        self.write(&format!("{name}/src/{name}.jl"), format!("module {name}\n{code}\nend\n"));
        self.adapt_code(name);
    }

    fn adapt_code(&self, folder: &str) {
        if julias::is_before_1_12() {
            let edit = "sed -i 's/function @main(/function (@main)(/'";
            self.sh(&format!("find {folder} -name '*.jl' -exec {edit} {{}} +"));
        }
    }

    /// The package `P`, with a lock. Pkg makes that once for all tests, since it
    /// takes a second.
    pub fn locked_package(&self, code: &str) {
        static LOCK: LazyLock<String> = LazyLock::new(|| {
            let world = World::new();
            world.package("P", "");
            world.config("P", "", "kind = 'sysimage'");
            world.run("lock P").exits(0);
            world.read("P/jlkiln.lock")
        });
        self.package("P", code);
        self.write("P/jlkiln.lock", &*LOCK);
    }

    pub fn config(&self, project: &str, matrix: &str, artifact: &str) {
        let julia = if matrix.contains("julia") { "" } else { "julia = ['1.12.5']" };
        self.write(
            &format!("{project}/jlkiln.toml"),
            julias::adapt(&format!(
                "[matrix]\n{julia}\n{matrix}\n[[artifact]]\nname = 'it'\n{artifact}\n"
            )),
        );
    }

    /// `jlkiln` with the words of `line`, for the user whose state is in `home`. It can reach only
    /// loopback and conda-forge. All homes share their Julias, apart from those whose name starts
    /// with `bare`.
    pub fn command(&self, home: &str, line: &str) -> Command {
        let state = self.path(home);
        let julias = tools().join("julia");
        if !home.starts_with("bare") && !state.exists() {
            [&state, &julias].iter().for_each(|folder| std::fs::create_dir_all(folder).unwrap());
            let _ = std::os::unix::fs::symlink(julias, state.join("toolchains"));
        }
        let mut command = Command::new(env!("CARGO_BIN_EXE_jlkiln"));
        command.args(line.split(' ')).current_dir(self.0.path()).stdin(Stdio::null());
        for (name, _) in std::env::vars().filter(|(name, _)| {
            ["JULIA", "JLKILN", "AWS", "GITHUB", "ACTIONS", "RUNNER"]
                .iter()
                .any(|start| name.starts_with(start))
        }) {
            command.env_remove(name);
        }
        julias::offer_to(&mut command);
        command
            .env("JLKILN_HOME", state)
            .env("JLKILN_JULIA_PROGRAMS", self.path("altered"))
            .env("JULIA_PKG_SERVER", "")
            .env("JULIA_PKG_OFFLINE", "true");
        command
            .env("JULIA_DEPOT_PATH", self.path("user-depot"))
            .envs(s3::variables("http://127.0.0.1:1"));
        command
    }

    /// As [`Self::command`] for `home`, with `program` and its first arguments in the place of
    /// jlkiln.
    pub fn wrapped(&self, program: &[&str], line: &str) -> Command {
        let plain = self.command("home", line);
        let mut command = Command::new(program[0]);
        command.args(&program[1..]).args(plain.get_args()).current_dir(self.0.path());
        command.envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command
    }

    /// From now on, jlkiln has `new` in the place of `old` in `file` of its Julia package.
    pub fn alter_jlkiln(&self, (file, old, new): Alteration) {
        let original = jlkiln_testkit::repository().join("image/julia/src").join(file);
        let copy = format!("altered/src/{file}");
        self.write(&copy, std::fs::read(original).unwrap());
        self.edit(&copy, old, new);
    }

    pub fn restore_jlkiln(&self) {
        self.sh("rm -r altered");
    }

    pub fn run_as(&self, home: &str, line: &str) -> Ran {
        Ran::of(&mut self.command(home, line))
    }

    pub fn run(&self, line: &str) -> Ran {
        self.run_as("home", line)
    }

    /// Starts `command` in the background, with its output in `NAME.out` and `NAME.err`.
    pub fn start(&self, name: &str, command: &mut Command) -> Background<'_> {
        let [stdout, stderr] = ["out", "err"]
            .map(|end| std::fs::File::create(self.path(&format!("{name}.{end}"))).unwrap());
        Background {
            world: self,
            name: name.into(),
            process: Daemon(command.stdout(stdout).stderr(stderr).spawn().unwrap()),
        }
    }

    /// The prefix of Julia `version`.
    pub fn julia(&self, version: &str) -> PathBuf {
        let find = || {
            let report = self.run("doctor --json").json();
            let found = report["julia"]
                .as_array()
                .unwrap()
                .iter()
                .find(|julia| julia["pin"]["version"] == version);
            found.map(|julia| PathBuf::from(julia["path"].as_str().unwrap()))
        };
        find().unwrap_or_else(|| {
            self.write("empty/Project.toml", "");
            self.config("empty", &format!("julia = '{version}'"), "kind = 'sysimage'");
            self.run("lock empty").exits(0);
            find().unwrap()
        })
    }

    /// This machine's system, as a config names it.
    pub fn os(&self) -> String {
        self.run("doctor --json").json()["machine"]["os"].as_str().unwrap().into()
    }

    /// Publishes made-up results to `store`, with the key of `home`.
    pub fn publish(&self, store: &str, results: &mut Results) {
        results
            .publish(&results::publisher(&Store::folder(&self.path(store)).unwrap(), &self.key()))
            .unwrap();
    }

    /// Unpacks the one image in `store` with `tar`.
    pub fn unpack_image(&self, folder: &str) {
        let files = "$(find store/archives store/layers -type f 2> /dev/null)";
        self.sh(&format!(
            "mkdir -p {folder}; for file in {files}; do tar xzf $file -C {folder}; done"
        ));
    }

    pub fn key(&self) -> SecretKey {
        self.run("keygen");
        SecretKey::load(&self.path("home/keys/jlkiln.key")).unwrap()
    }

    /// The command lines of the living processes that mention this world, or `text`.
    pub fn processes(&self, text: &str) -> Vec<String> {
        let lines = std::fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(|entry| std::fs::read(entry.path().join("cmdline")).ok());
        let lines = lines.map(|line| String::from_utf8_lossy(&line).replace('\0', " "));
        lines
            .filter(|line| line.contains(self.0.path().to_str().unwrap()) || line.contains(text))
            .collect()
    }
}

/// The status and root cause of the first of a run's `builds` or `checks`.
pub fn verdict(entries: &Value) -> String {
    let error = entries[0]["findings"]
        .as_array()
        .unwrap()
        .iter()
        .find(|finding| finding["severity"] == "error");
    format!(
        "{} {}",
        entries[0]["status"].as_str().unwrap(),
        error.map_or("", |finding| finding["cause"].as_str().unwrap())
    )
    .trim()
    .into()
}

pub fn stock_julia(prefix: &Path, depot: &Path) -> Command {
    let mut command = Command::new(prefix.join("bin/julia"));
    command.arg("--startup-file=no").env(
        "JULIA_DEPOT_PATH",
        format!("{}:{}", depot.display(), prefix.join("share/julia").display()),
    );
    command.env("JULIA_PKG_SERVER", "");
    command
}
