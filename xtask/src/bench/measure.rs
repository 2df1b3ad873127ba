//! Running a program, and measuring its time and its own memory.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jlkiln_testkit::tools;
use tempfile::TempDir;

pub fn release(program: &str) -> PathBuf {
    crate::target_folder().join("release").join(program)
}

pub struct Bench {
    folder: TempDir,
    /// The jlkiln that is measured.
    pub program: PathBuf,
}

/// The path that the caller has put in `variable`.
pub fn named(variable: &str, what: &str) -> Result<PathBuf> {
    let path = std::env::var_os(variable).with_context(|| format!("set {variable} to {what}"))?;
    Ok(PathBuf::from(path).canonicalize()?)
}

pub struct Cost {
    pub seconds: f64,
    /// The peak resident size of the process itself, without its children.
    pub megabytes: f64,
}

impl Bench {
    pub fn new() -> Result<Self> {
        Ok(Self { folder: TempDir::new()?, program: release("jlkiln") })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        Ok(jlkiln_dist::files::replace(&self.path(name), text.as_bytes())?)
    }

    /// `jlkiln` with the words of `line`, in the home called `home`. All homes share their Julias.
    pub fn jlkiln(&self, home: &str, line: &str) -> Command {
        let home = self.path(home);
        let julias = tools().join("julia");
        let _ = std::fs::create_dir_all(&home).and(std::fs::create_dir_all(&julias));
        let _ = std::os::unix::fs::symlink(julias, home.join("toolchains"));
        let mut command = Command::new(&self.program);
        command
            .args(line.split(' '))
            .current_dir(self.folder.path())
            .env("JLKILN_HOME", home)
            .env("JLKILN_JULIA_SOURCE", "conda-forge");
        command
    }

    pub fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]).current_dir(self.folder.path());
        command
    }
}

pub fn peak_megabytes(process: &str) -> Option<f64> {
    megabytes_in(&std::fs::read_to_string(format!("/proc/{process}/status")).ok()?, "VmHWM:")
}

fn megabytes_in(report: &str, label: &str) -> Option<f64> {
    let value = report.lines().find_map(|line| line.strip_prefix(label))?;
    let kilobytes: f64 = value.trim_end_matches("kB").trim().parse().ok()?;
    Some(kilobytes * 1024.0 / 1e6)
}

/// Runs `command`, which must exit with 0, or with 1 for a verdict.
pub fn once(command: &mut Command) -> Result<Cost> {
    let errors = tempfile::NamedTempFile::new()?;
    let started = Instant::now();
    let mut child = command
        .stdout(Stdio::null())
        .stderr(errors.reopen()?)
        .spawn()
        .with_context(|| format!("{command:?}"))?;
    let id = child.id().to_string();
    let (done, finished) = std::sync::mpsc::channel::<()>();
    let sampler = std::thread::spawn(move || {
        let mut peak = 0.0;
        while finished.recv_timeout(Duration::from_millis(10))
            == Err(std::sync::mpsc::RecvTimeoutError::Timeout)
        {
            peak = peak_megabytes(&id).unwrap_or(peak);
        }
        peak
    });
    let status = child.wait()?;
    let seconds = started.elapsed().as_secs_f64();
    drop(done);
    let gives_verdicts =
        command.get_args().next().is_some_and(|name| name == "audit" || name == "diagnose");
    ensure!(
        status.success() || (gives_verdicts && status.code() == Some(1)),
        "{command:?}: {}",
        std::fs::read_to_string(errors.path())?
    );
    Ok(Cost { seconds, megabytes: sampler.join().unwrap_or(0.0) })
}

/// The median of `count` timings.
pub fn median(count: usize, mut work: impl FnMut() -> Result<f64>) -> Result<f64> {
    let mut times = (0..count).map(|_| work()).collect::<Result<Vec<f64>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[count / 2])
}

pub fn typical(count: usize, command: &mut Command) -> Result<f64> {
    median(count, || Ok(once(command)?.seconds))
}

pub fn timed<T, E: Into<anyhow::Error>>(work: impl FnOnce() -> Result<T, E>) -> Result<f64> {
    let started = Instant::now();
    work().map_err(Into::into)?;
    Ok(started.elapsed().as_secs_f64())
}

/// The processor time of the children that have ended, or with `RUSAGE_SELF` of this process.
pub fn processor_seconds(who: libc::c_int) -> f64 {
    // SAFETY: `getrusage` fills the struct that it is given, for which all zeroes are valid.
    let usage = unsafe {
        let mut usage = std::mem::zeroed::<libc::rusage>();
        libc::getrusage(who, &mut usage);
        usage
    };
    let times = [usage.ru_utime, usage.ru_stime];
    times.iter().map(|time| time.tv_sec as f64 + time.tv_usec as f64 / 1e6).sum()
}

/// The median processor time of each command, after one run to warm up. They take turns, so that a
/// busy spell slows them alike.
pub fn by_turns<const N: usize>(count: usize, mut commands: [Command; N]) -> Result<[f64; N]> {
    let mut times = [const { Vec::new() }; N];
    for _ in 0..=count {
        for (command, times) in commands.iter_mut().zip(&mut times) {
            let before = processor_seconds(libc::RUSAGE_CHILDREN);
            crate::output(command)?;
            times.push(processor_seconds(libc::RUSAGE_CHILDREN) - before);
        }
    }
    Ok(times.map(|mut times| *times[1..].select_nth_unstable_by(count / 2, f64::total_cmp).1))
}

/// The memory that `julia` shares with no other process, once it has started.
pub fn private_megabytes(mut julia: Command) -> Result<f64> {
    let report = r#"write(stdout, read("/proc/self/smaps_rollup"))"#;
    let text = crate::output(julia.args(["--compile=min", "-e", report]))?;
    megabytes_in(&text, "Anonymous:").context("Linux reports no anonymous memory")
}

/// The processor time of each command. They share one core, so whatever slows one slows the other.
pub fn side_by_side(commands: [Command; 2]) -> Result<[f64; 2]> {
    let start = |command: &Command| {
        let mut timed = Command::new("bash");
        timed.args(["-c", r#"TIMEFORMAT=%U; time taskset -c 0 "$@" >/dev/null"#, "timed"]);
        timed.arg(command.get_program()).args(command.get_args());
        timed.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        timed.stderr(Stdio::piped()).spawn()
    };
    let seconds = |child: std::process::Child| -> Result<f64> {
        let output = child.wait_with_output()?;
        let said = String::from_utf8(output.stderr)?;
        ensure!(output.status.success(), "{said}");
        Ok(said.lines().last().unwrap_or_default().parse()?)
    };
    let [first, second] = [start(&commands[0])?, start(&commands[1])?];
    Ok([seconds(first)?, seconds(second)?])
}

#[test]
fn commands_side_by_side_are_charged_for_their_own_work() {
    let count = |to: u32| {
        let mut command = Command::new("bash");
        command.args(["-c", &format!("for ((i = 0; i < {to}; i++)); do :; done")]);
        command
    };
    let [little, much] = side_by_side([count(10), count(200_000)]).unwrap();
    assert!(little * 5.0 < much, "{little} {much}");
}
