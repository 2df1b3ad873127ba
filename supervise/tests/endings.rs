//! What holds on every system. `cargo xtask test` runs these under Wine too.

use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use jlkiln_supervise::{Cancel, Ending, Limits, Report, Stream, Watcher, run};

fn limits() -> Limits {
    Limits::generous(Duration::from_secs(25))
}

fn misbehave(line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_misbehave"));
    command.args(line.split(' '));
    command
}

fn watch(line: &str, limits: Limits) -> (Report, String) {
    let mut output = (Vec::new(), Vec::new());
    let report = run(misbehave(line), &limits, &Cancel::default(), &mut output).unwrap();
    (report, String::from_utf8(output.0).unwrap())
}

fn ending(line: &str, limits: Limits) -> Ending {
    watch(line, limits).0.ending
}

#[track_caller]
fn assert_ends(address: &str) {
    assert!(address.starts_with("127.0.0.1:"), "{address:?}");
    let started = Instant::now();
    while TcpStream::connect(address.trim()).is_ok() {
        assert!(started.elapsed() < Duration::from_secs(5), "it still listens");
        std::thread::sleep(Duration::from_millis(100));
    }
}

#[test]
fn exits_and_crashes_are_told_apart() {
    assert_eq!(ending("exit 7", limits()), Ending::Exited(7));
    assert!(matches!(ending("abort", limits()), Ending::Crashed(_)));
}

#[test]
fn a_missing_program_is_an_error() {
    let result = run(
        Command::new("no-such-program"),
        &limits(),
        &Cancel::default(),
        &mut (Vec::new(), Vec::new()),
    );
    assert_eq!(result.unwrap_err().kind(), std::io::ErrorKind::NotFound);
}

fn short_limits() -> Limits {
    Limits { time: Duration::from_secs(6), idle: Some(Duration::from_secs(3)), ..limits() }
}

#[test]
fn a_hang_is_not_slow_work() {
    assert_eq!(ending("sleep", short_limits()), Ending::Idle);
}

#[test]
fn a_long_task_is_no_hang() {
    assert_eq!(ending("spin", short_limits()), Ending::TimedOut);
}

#[test]
fn each_limit_has_its_own_ending() {
    assert_eq!(ending("hog", Limits { memory: 200 << 20, ..limits() }), Ending::MemoryLimit);
    assert_eq!(ending("crowd", Limits { processes: 8, ..limits() }), Ending::ProcessLimit);
    assert_eq!(
        ending("nest 6", Limits { respawner: Some("misbehave"), ..limits() }),
        Ending::Respawning
    );
    assert_eq!(
        ending("nest 2", Limits { respawner: Some("misbehave"), ..limits() }),
        Ending::Exited(0)
    );
    let (report, output) = watch("flood", Limits { output: 1000, ..limits() });
    assert_eq!((report.ending, output.len()), (Ending::OutputLimit, 1000));
}

#[test]
fn an_orphan_is_found_and_ended() {
    let (report, address) = watch("abandon", limits());
    assert_eq!(report.ending, Ending::Exited(0));
    assert!(report.ended.contains("misbehave"), "{}", report.ended);
    assert_ends(&address);
}

#[test]
fn cancelling_ends_the_tree() {
    struct CancelOnOutput(Cancel, String);
    impl Watcher for CancelOnOutput {
        fn output(&mut self, _: Stream, bytes: &[u8]) {
            self.1 += &String::from_utf8_lossy(bytes);
            self.0.request();
        }
    }
    let cancel = Cancel::default();
    let mut watcher = CancelOnOutput(cancel.clone(), String::new());
    assert_eq!(
        run(misbehave("listen"), &limits(), &cancel, &mut watcher).unwrap().ending,
        Ending::Cancelled
    );
    assert_ends(&watcher.1);
}

#[test]
fn a_tree_dies_with_its_supervisor() {
    let mut supervisor = misbehave("supervise").stdout(Stdio::piped()).spawn().unwrap();
    let mut address = String::new();
    BufReader::new(supervisor.stdout.take().unwrap()).read_line(&mut address).unwrap();
    assert!(TcpStream::connect(address.trim()).is_ok());
    supervisor.kill().unwrap();
    supervisor.wait().unwrap();
    assert_ends(&address);
}

#[cfg(windows)]
#[test]
fn loaded_libraries_are_seen() {
    struct Seen(Cancel, bool);
    impl Watcher for Seen {
        fn output(&mut self, _: Stream, _: &[u8]) {}
        fn sample(&mut self, processes: &[jlkiln_supervise::Process], _: u64) -> bool {
            let mut libraries = processes.iter().flat_map(jlkiln_supervise::libraries);
            if libraries.any(|path| path.to_string_lossy().to_lowercase().ends_with("\\ws2_32.dll"))
            {
                self.1 = true;
                self.0.request();
            }
            true
        }
    }
    let cancel = Cancel::default();
    let mut seen = Seen(cancel.clone(), false);
    run(misbehave("listen"), &limits(), &cancel, &mut seen).unwrap();
    assert!(seen.1);
}
