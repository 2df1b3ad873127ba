//! Damaged copies of real files, through every parser. None may panic, and what one accepts must be
//! usable.
//!
//! For a longer search: `PROPTEST_CASES=100000 PROPTEST_RNG_SEED=2 cargo xtask test --test fuzz`.

use std::io::{Read, Write};
use std::path::Path;

use jlkiln_dist::signing::dsse::Envelope;
use jlkiln_dist::signing::keys::{PublicKey, SecretKey};
use jlkiln_matrix::config::Config;
use jlkiln_matrix::order::Task;
use jlkiln_matrix::pkg::lock::Lock;
use jlkiln_matrix::pkg::manifest::Manifest;
use jlkiln_matrix::pkg::project::Project;
use jlkiln_matrix::plan::Plan;
use jlkiln_matrix::series::JuliaRequest;
use jlkiln_matrix::system::os::Os;
use jlkiln_matrix::text;
use jlkiln_matrix::version::{Driver, Toolkit, Version};
use jlkiln_runner::inspect::secrets::Redactor;
use jlkiln_testkit::repository;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

#[rustfmt::skip]
const TOKENS: [&[u8]; 28] = [
    b"\"", b"'", b"[", b"]", b"{", b"}", b"=", b",", b".", b"..", b"/", b"-", b"+", b"\n", b"\r", b"\0", b"\\", b"0", b"1.10",
    b"4294967296", b"18446744073709551615", b"\xff\xff\xff\xff", b"\xff\xfe", b"\xef\xbb\xbf", b"\xc3\xa9", b"\xf0\x9f\x94", b"\x1b[", b"\x1b]",
];

/// At the first place, so many bytes give way to a token, or to bytes from the second place.
type Edit = (Index, usize, Option<&'static [u8]>, Index);

fn edits() -> impl Strategy<Value = Vec<Edit>> {
    let token = prop::option::weighted(0.7, prop::sample::select(&TOKENS[..]));
    prop::collection::vec((any::<Index>(), 0..6usize, token, any::<Index>()), 1..5)
}

/// With `in_place`, the length stays, as a binary format needs if its parser is to get far.
fn damaged(original: &[u8], edits: &[Edit], in_place: bool) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for (at, removed, token, from) in edits {
        let at = at.index(bytes.len() + 1);
        let from = from.index(original.len());
        let new = token.unwrap_or(&original[from..original.len().min(from + 24)]);
        bytes.splice(
            at..bytes.len().min(at + if in_place { new.len() } else { *removed }),
            new.iter().copied(),
        );
    }
    bytes
}

fn sample(path: &str) -> Vec<u8> {
    std::fs::read(repository().join("cli/tests/formats/1").join(path)).unwrap()
}

fn damaged_text(original: &[u8], edits: &[Edit]) -> String {
    text::decode(&damaged(original, edits, false))
}

const CONFIG: &str = "[matrix]\nos = ['Ubuntu 24.04', 'windows-2022']\njulia = [1.10, '1.12.5']\ncuda = 12.9\ndriver = [550, '580.65.06']\n\
    exclude = [{ os = 'windows-2022', julia = 1.10 }]\ninclude = { cuda = 13.0, artifact = 'a' }\n[[artifact]]\nname = 'a'\nkind = 'App'\nenv.A = 1\n";
const LOG: &str = "2026-01-02T03:04:05.0000000Z \x1b[91mERROR: \x1b[0mLoadError: InitError: could not load library \"/a/packages/P/abcde/x.so\"\r\n\
    Stacktrace:\n [1] f()\n   @ P ~/.julia/packages/P/abcde/src/P.jl:12\nLLVM ERROR: Cannot select: intrinsic %llvm.nvvm.membar.cta\n\
    [12] signal 11 (1): Segmentation fault\nin expression starting at é.jl:1\n-----BEGIN PRIVATE KEY-----\nAAAA\nsetenv(`x`,[\"A_TOKEN=b\"])\n";

fn settings() -> ProptestConfig {
    let default = ProptestConfig::default();
    let rng_seed =
        if default.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { default.rng_seed };
    ProptestConfig { rng_seed, failure_persistence: None, ..default }
}

proptest! {
    #![proptest_config(settings())]

    #[test]
    fn configs(edits in edits()) {
        let text = damaged_text(CONFIG.as_bytes(), &edits);
        match Config::parse(&text) {
            Ok(config) => {
                let plan = Plan::new(&config, &"debian-12".parse().unwrap()).unwrap();
                prop_assert!(plan.checks.iter().all(|check| !check.cell.slug().contains(['/', '\\'])));
            }
            Err(error) => prop_assert!(error.line <= text.lines().count() + 1, "{}", error),
        }
    }

    #[test]
    fn locks_projects_and_manifests(edits in edits()) {
        let original = sample("project/jlkiln.lock");
        if let Ok(lock) = Lock::parse(&damaged_text(&original, &edits)) {
            prop_assert_eq!(Lock::parse(&lock.to_text()).unwrap().to_text(), lock.to_text());
        }
        let manifest = Lock::parse(&text::decode(&original)).unwrap().environments.remove(0).manifest;
        let faults = [
            Manifest::parse(&damaged_text(manifest.as_bytes(), &edits)).err(),
            Project::parse(&damaged_text(&sample("project/Project.toml"), &edits)).err(),
        ];
        prop_assert!(faults.iter().flatten().all(|fault| fault.to_string().contains(" | ")));
    }

    #[test]
    fn names_and_versions(edits in edits()) {
        fn survives<T: std::str::FromStr + ToString + PartialEq>(original: &str, edits: &[Edit]) -> bool {
            let parsed = damaged_text(original.as_bytes(), &edits[..1]).parse::<T>().ok();
            parsed.is_none_or(|value| value.to_string().parse::<T>().ok() == Some(value))
        }
        prop_assert!(survives::<Version>("1.12.0-rc1+2", &edits) && survives::<JuliaRequest>("1.12", &edits));
        prop_assert!(survives::<Driver>("580.65.06", &edits) && survives::<Toolkit>("12.9", &edits));
        prop_assert!(survives::<Os>("ubuntu-24.04-arm", &edits) && survives::<Task>("3.2", &edits));
        prop_assert!(survives::<jlkiln_agent::queue::Repository>("owner/Package.jl", &edits));
    }

    #[test]
    fn logs(edits in edits(), piece in 1..200usize) {
        let bytes = damaged(LOG.as_bytes(), &edits, false);
        let causes = |piece: usize| {
            let mut diagnoser = jlkiln_triage::Diagnoser::default();
            bytes.chunks(piece).for_each(|chunk| diagnoser.feed(chunk));
            diagnoser.finish().into_iter().map(|finding| finding.cause).collect::<Vec<_>>()
        };
        prop_assert_eq!(causes(piece), causes(bytes.len()));
        let token = format!("ghp_{}", "a".repeat(36));
        let cleaned = Redactor::default().clean(&format!("{} {token} ", text::decode(&bytes)));
        prop_assert!(!cleaned.contains(&token));
    }

    #[test]
    fn keys_and_signatures(edits in edits()) {
        let key = SecretKey::parse(&text::decode(&sample("test-only.key")), "").unwrap().public();
        let text = damaged_text(&sample("test-only.key"), &edits);
        prop_assert!(SecretKey::parse(&text, "it").err().is_none_or(|error| !error.to_string().contains("MC4CAQ")));
        let _ = PublicKey::try_from(damaged_text(&sample("store/jlkiln.pub"), &edits));
        let open = |bytes: &[u8]| Envelope::parse("", bytes).and_then(|envelope| envelope.open("", "application/vnd.jlkiln.index+json", &key));
        let signed = open(&sample("store/index.json")).unwrap();
        prop_assert!(open(&damaged(&sample("store/index.json"), &edits, false)).ok().is_none_or(|payload| payload == signed));
    }

    /// The damage is under the compression, and each header's checksum is made right again.
    #[test]
    fn archives(edits in edits()) {
        let folder = tempfile::tempdir().unwrap();
        let mut tar = Vec::new();
        let packed = sample("store/archives/c41b82d5c72a330c05ac88eb963144dce41925422c2b64f6611b812bd801bc1f.tar.gz");
        flate2::read::MultiGzDecoder::new(&packed[..]).read_to_end(&mut tar).unwrap();
        let mut header = damaged(&tar[..260], &edits, true);
        header.resize(260, 0);
        tar[..260].copy_from_slice(&header);
        tar[148..156].fill(b' ');
        let sum = format!("{:06o}\0", tar[..512].iter().map(|byte| u32::from(*byte)).sum::<u32>());
        tar[148..155].copy_from_slice(sum.as_bytes());
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
        gzip.write_all(&tar).unwrap();
        let _ = jlkiln_dist::archive::unpack(&gzip.finish().unwrap()[..], &folder.path().join("inside"), 1 << 20);
        prop_assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    /// The damage is in the first pages, which hold the tables that the scan reads.
    #[test]
    fn binaries(edits in edits()) {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut program = std::fs::read(Path::new("/bin/true")).unwrap();
        let start = damaged(&program[..3000], &edits, true);
        program[..3000].copy_from_slice(&start[..3000]);
        std::fs::write(&file, program).unwrap();
        let scanned = jlkiln_agent::pipeline::scan::built(&jlkiln_runner::Context::from_environment(|_| {}).unwrap(), file.path());
        prop_assert!(matches!(scanned, Ok(_) | Err(jlkiln_runner::Error::Usage(_))));
    }
}
