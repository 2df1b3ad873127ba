mod samples;

use jlkiln_triage::{Diagnoser, causes, diagnose};

use crate::samples::LOGS;

fn root_cause(bytes: &[u8], piece: usize) -> Option<(String, String)> {
    let mut diagnoser = Diagnoser::default();
    bytes.chunks(piece).for_each(|chunk| diagnoser.feed(chunk));
    let errors: Vec<_> =
        diagnoser.finish().into_iter().filter(|finding| finding.is_error()).collect();
    assert!(errors.len() <= 1, "a cascade is one finding: {errors:#?}");
    errors.into_iter().next().map(|finding| (finding.cause, finding.package.unwrap_or_default()))
}

fn each_line(log: &str, dress: impl Fn(&str) -> String) -> Vec<u8> {
    log.lines().map(dress).collect::<String>().into_bytes()
}

#[test]
fn each_cause_is_found_however_the_log_was_saved() {
    for (cause, package, log) in LOGS {
        let wrap = |line: &str| {
            line.chars()
                .collect::<Vec<_>>()
                .chunks(37)
                .map(|part| String::from_iter(part) + "\n")
                .collect()
        };
        let forms = [
            ("plain", log.as_bytes().to_vec()),
            (
                "timestamps",
                each_line(log, |line| format!("2026-01-02T03:04:05.6789012Z {line}\r\n")),
            ),
            (
                "colours",
                each_line(log, |line| {
                    format!("\x1b[91m{}\x1b[0m\n", line.replace(": ", ":\x1b[22m "))
                }),
            ),
            ("spinner", each_line(log, |line| format!("⠋ [00m:01s] working\r\x1b[2K│  {line}\n"))),
            ("no-break spaces", log.replace(' ', "\u{a0}").into_bytes()),
            ("one line", each_line(log, |line| format!("{line} "))),
            ("wrapped", each_line(log, wrap)),
            (
                "utf-16",
                format!("\u{feff}{log}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
            ),
        ];
        for (form, bytes) in forms {
            let found = root_cause(&bytes, 7)
                .unwrap_or_else(|| panic!("{cause} is missed in the {form} form"));
            assert_eq!(found.0, *cause, "in the {form} form");
            assert!(
                form == "wrapped" || found.1 == *package,
                "{cause} blames {:?} in the {form} form",
                found.1
            );
        }
    }
}

#[test]
fn every_cause_with_a_signature_has_a_sample_and_a_source() {
    for cause in causes().filter(|cause| !cause.signatures.is_empty()) {
        assert!(LOGS.iter().any(|(id, ..)| *id == cause.id), "{} has no sample", cause.id);
        assert!(!cause.sources.is_empty(), "{} has no source", cause.id);
        let patterns =
            cause.signatures.iter().flat_map(|s| [&s.pattern, &s.near, &s.unless]).flatten();
        for pattern in patterns {
            assert!(!pattern.contains("<<"), "{pattern} names no context");
            regex::Regex::new(pattern).unwrap();
        }
    }
}

#[test]
fn healthy_logs_get_no_error() {
    for log in [
        "┌ Warning: CUDA runtime library `libcublas.so` was loaded from a system path, `/opt/lib`.",
        "Warning: Circular dependency detected. Precompilation will be skipped for:",
        &format!(
            "{}3 dependencies successfully precompiled in 9 seconds",
            "[pid 2] waiting for IO to finish:\n".repeat(5)
        ),
        "Warning: The active manifest file has dependencies that were resolved with a different julia version (1.9.0).",
        "see llvm.nvvm.barrier0 and gpu_malloc in the docs\nTrim verify finished with 0 errors, 1 warning.",
        "┌ Warning: could not download the registry\n│ exception = RequestError: timed out",
        "┌ Debug: Rejecting cache file a.ji\n│ Reasons = Unable to find compatible target in cached code image.",
        "docker run --oom-kill-disable julia\nProcess completed with exit code 0.",
        "",
    ] {
        assert_eq!(root_cause(log.as_bytes(), 100), None, "{log}");
    }
}

#[test]
fn an_error_that_no_rule_knows_is_taken_apart() {
    let base = "Stacktrace:\n [1] getindex(h::Dict)\n   @ Base ./dict.jl:477 [inlined]";
    let own = " [2] look(key::Symbol)\n   @ Maps.Inner /d/packages/Maps/AbCdE/src/inner.jl:12";
    let old = "Stacktrace:\n [1] error at .\\error.jl:33\n [2] look(::Int64) at C:\\d\\dev\\Maps\\src\\inner.jl:12";
    let native = "error at ./error.jl:44\njl_apply at /b/src/julia.h:9 [inlined]\nlook at /d/dev/Maps/src/inner.jl:12";
    for (log, cause, exception, phase, message) in [
        (
            format!("ERROR: KeyError: key :a\n{base}\n{own}"),
            "unknown",
            "KeyError",
            "run",
            "KeyError: key :a",
        ),
        (
            format!("ERROR: LoadError: no luck\n{old}"),
            "unknown",
            "ErrorException",
            "load",
            "no luck",
        ),
        (
            format!(
                "ERROR: TaskFailedException\n{base}\n\n    nested task error: DivideError: by 0\n{base}\n{own}"
            ),
            "unknown",
            "DivideError",
            "run",
            "DivideError: by 0",
        ),
        (
            format!("ERROR: cannot go on\n{base}\n\ncaused by: EOFError: read end\n{base}\n{own}"),
            "unknown",
            "EOFError",
            "run",
            "EOFError: read end",
        ),
        (
            format!(
                "ERROR: Failed to precompile Top [1] to a.\nERROR: LoadError: KeyError: key :a\n{base}\n{own}"
            ),
            "package-precompile-failure",
            "KeyError",
            "precompile",
            "KeyError: key :a",
        ),
        (
            format!(
                "fatal: error thrown and no exception handler available.\nInitError(mod=:Maps, error=Base.KeyError(key=:a))\n{native}"
            ),
            "init-failure",
            "KeyError",
            "start-up",
            "Base.KeyError(key=:a))",
        ),
    ] {
        let found = &diagnose(&log)[0];
        let facts = [&found.exception, &found.phase, &found.package, &found.method, &found.file];
        let facts = facts.map(|fact| fact.as_deref().unwrap_or_default());
        assert_eq!(facts, [exception, phase, "Maps", "look", "src/inner.jl"], "{log}");
        assert_eq!((&*found.cause, found.line), (cause, Some(12)), "{log}");
        assert!(found.message.ends_with(message), "{found:?}");
    }
}

#[test]
fn an_excerpt_holds_all_of_a_token_or_none_of_it() {
    let token = format!("ghp_{}", "Zq7".repeat(12));
    for count in 50..410 {
        let filler = "a ".repeat(count);
        let found = &diagnose(&format!("{token} {filler}KeyError: {filler}{token}"))[0];
        for text in [&found.message, found.evidence.as_ref().unwrap()] {
            let rest = text.replace(&token, "");
            assert!(!rest.contains("Zq7") && !rest.contains("ghp_"), "{text}");
        }
    }
}

#[test]
fn a_signature_is_found_wherever_a_block_ends() {
    let error = "LLVM ERROR: Cannot select: intrinsic %llvm.nvvm.barrier0\n";
    for before in [(1 << 20) - 8230, (1 << 20) - 8200, (1 << 20) - 40, (1 << 20) + 5] {
        let filler = |size: usize| "noise here\n".repeat(size / 11);
        let findings = diagnose(&format!("{}{error}{}", filler(before), filler(1 << 20)));
        assert_eq!(findings[0].symbol.as_deref(), Some("llvm.nvvm.barrier0"));
    }
}

#[test]
fn the_reference_is_up_to_date() {
    assert!(
        include_str!("../../../docs/causes.md") == jlkiln_triage::reference(),
        "run `cargo xtask docs`"
    );
}

#[test]
fn a_pointer_is_blamed_only_if_the_call_that_crashed_used_one() {
    let advice = |frame: &str| {
        let mut diagnoser = Diagnoser::default();
        let log = format!(
            "[2] signal 11 (1): Segmentation fault\nin expression starting at none:0\n{frame}\n"
        );
        diagnoser.feed(log.as_bytes());
        diagnoser.finish().remove(0).advice
    };
    assert!(advice("unsafe_load at ./pointer.jl:111 [inlined]").contains("keeps no pointer"));
    assert!(!advice("sum at ./reduce.jl:1").contains("pointer"));
}
