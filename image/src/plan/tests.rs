use jlkiln_layout::Layout;
use jlkiln_matrix::Digest;
use jlkiln_matrix::config::Config;
use jlkiln_matrix::pkg::lock::JuliaSource;
use jlkiln_matrix::series::KNOWN;

use super::*;

fn setback(name: &str) -> Setback {
    let failure = |cause: CauseId, status| Failure { status, findings: vec![cause.finding()] };
    let writer = |cause, status, ran_out_of_memory, was_loading| Setback::WriterFailed {
        failure: failure(cause, status),
        evidence: String::new(),
        ran_out_of_memory,
        was_loading,
    };
    let probe = |cause, status| Setback::ChainFailed {
        reason: NotChained::FailedProbe,
        evidence: String::new(),
        failure: Some(failure(cause, status)),
    };
    match name {
        "no-sandbox" => Setback::CannotRecordHere(NotReproducible::NoSandbox),
        "ordinary-cache" => Setback::NotRecorded(NotReproducible::LateCache("A".into())),
        "hang" => Setback::PrecompileHung(failure(CauseId::BuildHang, Status::Fail)),
        "memory" => writer(CauseId::OutOfMemory, Status::Inconclusive, true, false),
        "crash" => writer(CauseId::CompilerCrash, Status::Fail, false, false),
        "error" => writer(CauseId::Unknown, Status::Fail, false, false),
        "package-error" => writer(CauseId::InitFailure, Status::Fail, false, true),
        "probe" => probe(CauseId::RuntimeCrash, Status::Fail),
        "slow-probe" => probe(CauseId::TimeLimit, Status::Inconclusive),
        other => panic!("no setback is called {other}"),
    }
}

/// The last attempt in words, or the cause that the build fails with.
fn outcome(platform: Platform, julia: &str, keys: &str, setbacks: &str) -> String {
    let config = format!("[matrix]\njulia = '1'\n[[artifact]]\nname = 'it'\nkind = 'app'\n{keys}");
    let options = Config::parse(&config).unwrap().artifacts[0].build_options(platform);
    let julia = JuliaPin {
        version: julia.parse().unwrap(),
        platform,
        source: JuliaSource::Official,
        build: None,
        sha256: None,
        runtime: Digest::of(""),
        libraries: Default::default(),
    };
    let plan = Planner { options: &options, julia: &julia, is_repeat: false, threads: 4 };
    let last = setbacks.split_whitespace().fold(plan.first(), |attempt, name| {
        plan.after(&attempt.expect("only the last setback ends the build"), setback(name))
    });
    match last {
        Err(failure) => failure.findings[0].cause.clone(),
        Ok(Attempt { backend, threads, recording, .. }) => {
            let recording = format!("{recording:?}");
            format!("{backend} {threads} {}", recording.split('(').next().unwrap())
        }
    }
}

#[test]
fn the_first_attempt_is_the_best_that_the_job_allows() {
    use Platform::{LinuxArm64, LinuxX64, WindowsX64};
    for (platform, julia, keys, expected) in [
        (LinuxX64, "1.12.5", "", "chained 4 On"),
        (LinuxX64, "1.10.4", "", "chained 4 Impossible"),
        (LinuxX64, "1.99.0", "", "native 4 Impossible"),
        (LinuxX64, "1.12.5", "trim = true", "native 4 On"),
        (LinuxX64, "1.12.5", "compile = 'all'", "native 4 On"),
        (LinuxX64, "1.12.5", "backend = 'native'\nreproducible = false", "native 4 NotWanted"),
        (LinuxX64, "1.12.5", "backend = 'packagecompiler'", "packagecompiler 4 Impossible"),
        (LinuxArm64, "1.12.5", "", "native 4 Impossible"),
        (WindowsX64, "1.12.5", "", "packagecompiler 4 Impossible"),
        (LinuxX64, "1.99.0", "backend = 'chained'", "cannot-chain"),
        (LinuxX64, "1.10.4", "reproducible = true", "not-reproducible"),
        (WindowsX64, "1.12.5", "second_opinion = true", "not-reproducible"),
    ] {
        assert_eq!(outcome(platform, julia, keys, ""), expected, "{platform} {julia} {keys}");
    }
}

#[test]
fn each_setback_gives_up_the_least_and_never_what_was_required() {
    const CHAINED: &str = "backend = 'chained'";
    const REPRODUCIBLE: &str = "reproducible = true";
    for (keys, setbacks, expected) in [
        ("", "no-sandbox", "chained 4 Impossible"),
        ("", "no-sandbox probe", "native 4 Impossible"),
        ("", "ordinary-cache", "chained 4 Abandoned"),
        ("", "ordinary-cache probe", "native 4 On"),
        ("", "hang", "chained 4 On"),
        ("", "hang hang", "build-hang"),
        ("", "no-sandbox hang", "build-hang"),
        ("", "memory", "chained 1 On"),
        ("", "memory probe", "native 1 On"),
        ("", "memory memory", "out-of-memory"),
        ("", "crash", "chained 4 Abandoned"),
        ("", "crash crash", "native 4 On"),
        ("", "crash crash crash", "native 4 Abandoned"),
        ("", "crash crash crash crash", "compiler-crash"),
        ("", "error", "native 4 On"),
        ("", "package-error", "init-failure"),
        ("", "slow-probe", "time-limit"),
        (CHAINED, "probe", "cannot-chain"),
        (CHAINED, "crash crash", "cannot-chain"),
        (REPRODUCIBLE, "no-sandbox", "not-reproducible"),
        (REPRODUCIBLE, "ordinary-cache", "not-reproducible"),
        (REPRODUCIBLE, "hang", "build-hang"),
        (REPRODUCIBLE, "crash", "native 4 On"),
    ] {
        let found = outcome(Platform::LinuxX64, "1.12.5", keys, setbacks);
        assert_eq!(found, expected, "{keys} {setbacks}");
    }
}

#[test]
fn each_series_that_is_chained_or_trimmed_has_a_layout() {
    for series in KNOWN.into_iter().filter(|series| series.can_chain || series.can_trim) {
        assert!(Layout::of((1, series.minor())).is_some(), "{series}");
    }
}
