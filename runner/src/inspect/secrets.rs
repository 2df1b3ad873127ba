//! Tokens and private keys: finding them in what is about to be published, and keeping them out of
//! all output.

use std::collections::BTreeSet;
use std::io::Read;
use std::sync::LazyLock;

use fs_err as fs;
use jlkiln_dist::archive::{Content, Listing};
use jlkiln_matrix::Finding;
use jlkiln_matrix::text::urls;
use jlkiln_triage::CauseId;
use regex::bytes::Regex;

use super::chunks;
use crate::Result;

const MARK: &str = "[redacted]";
/// Shorter values are too likely to be there by chance.
const SHORTEST_VALUE: usize = 12;

const SHAPES: [(&str, &str); 8] = [
    ("a GitHub token", r"gh[pousr]_[A-Za-z0-9]{30,255}|github_pat_[A-Za-z0-9_]{40,255}"),
    ("a GitLab token", r"glpat-[A-Za-z0-9_-]{20,255}"),
    ("an AWS access key", r"A[KS]IA[A-Z0-9]{16}\b"),
    ("a Slack token", r"xox[abprs]-[0-9]{6,20}-[A-Za-z0-9-]{10,200}"),
    ("a Hugging Face token", r"hf_[A-Za-z]{34}\b"),
    ("an npm token", r"npm_[A-Za-z0-9]{36}\b"),
    ("a PyPI token", r"pypi-AgEIcHlwaS5vcmc[A-Za-z0-9_-]{20,400}"),
    // Libraries hold the header alone, to recognise keys by.
    (
        "a private key",
        concat!(
            r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----",
            r"(?:\s|\\[nr]|[A-Za-z-]+: [ -~]{1,80})+",
            r"[A-Za-z0-9+/]{40}(?:[A-Za-z0-9+/=\s]|\\[nr])*",
        ),
    ),
];

pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_uppercase();
    let signs = [
        "TOKEN",
        "SECRET",
        "PASSWORD",
        "PASSWD",
        "CREDENTIAL",
        "ACCESS_KEY",
        "API_KEY",
        "PRIVATE_KEY",
        "SIGNING_KEY",
    ];
    signs.iter().any(|sign| name.contains(sign))
}

struct Detector {
    /// Each kind of secret, with its pattern.
    kinds: Vec<(String, Regex)>,
    any: Regex,
}

/// Knows the usual shapes, and the values of this process's own credentials whatever their shape.
static DETECTOR: LazyLock<Detector> = LazyLock::new(|| {
    let mut kinds: Vec<(String, String)> =
        SHAPES.iter().map(|(kind, pattern)| ((*kind).into(), (*pattern).into())).collect();
    for (name, value) in std::env::vars_os() {
        if let (Some(name), Some(value)) = (name.to_str(), value.to_str())
            && let Some(pattern) = pattern_for_variable(name, value)
        {
            kinds.push((format!("the value of {name}"), pattern));
        }
    }
    let compile = |pattern: &str| Regex::new(&format!("(?-u){pattern}")).expect("a valid pattern");
    Detector {
        any: compile(
            &kinds.iter().map(|(_, pattern)| pattern.as_str()).collect::<Vec<_>>().join("|"),
        ),
        kinds: kinds.into_iter().map(|(kind, pattern)| (kind, compile(&pattern))).collect(),
    }
});

/// A pattern for the lines of `value`, if the variable holds a secret.
fn pattern_for_variable(name: &str, value: &str) -> Option<String> {
    let names_a_place = ["_URL", "_FILE", "_PATH"].iter().any(|end| name.ends_with(end));
    if !is_secret_name(name) || names_a_place || is_path(value) {
        return None;
    }
    // A setting such as TOKEN_MODE=authenticated is a word that any image may hold.
    let is_word = |line: &str| line.len() < 16 && line.bytes().all(|b| b.is_ascii_lowercase());
    let is_telling = |line: &&str| {
        line.len() >= SHORTEST_VALUE
            && line.is_ascii()
            && !line.starts_with("-----")
            && !is_word(line)
    };
    let patterns: Vec<String> = value.lines().filter(is_telling).map(regex::escape).collect();
    (!patterns.is_empty()).then(|| patterns.join("|"))
}

/// Base64 may start with a slash too, so a path must begin with a folder that exists.
fn is_path(value: &str) -> bool {
    let top = value.strip_prefix('/').and_then(|rest| rest.split('/').next());
    top.is_some_and(|top| !top.is_empty() && std::path::Path::new("/").join(top).exists())
}

/// Whether a match is no secret after all: AWS's documented example, or part of a longer word in
/// capitals.
fn is_innocent(bytes: &[u8], found: &regex::bytes::Match<'_>) -> bool {
    let in_word =
        found.start().checked_sub(1).is_some_and(|before| bytes[before].is_ascii_uppercase());
    found.as_bytes().starts_with(b"A")
        && found.len() == 20
        && (in_word || found.as_bytes().ends_with(b"EXAMPLE"))
}

/// A finding for each kind of secret in `reader`. None of them holds the secret.
pub fn scan(name: &str, reader: impl Read) -> Result<Vec<Finding>> {
    let mut kinds = BTreeSet::new();
    chunks::for_each(reader, 4096, |_, bytes| {
        let found_here =
            |regex: &Regex| regex.find_iter(bytes).any(|found| !is_innocent(bytes, &found));
        kinds.extend(
            DETECTOR.kinds.iter().filter(|(_, regex)| found_here(regex)).map(|(kind, _)| kind),
        );
    })?;
    let describe = |kind: &String| Finding {
        file: Some(name.into()),
        ..CauseId::SecretInImage.finding().saying(format!("{name} holds {kind}."))
    };
    Ok(kinds.into_iter().map(describe).collect())
}

pub fn scan_listing(listing: &Listing) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for (name, content) in listing {
        if let Content::File(file) = content {
            findings.extend(scan(name, fs::File::open(file)?)?);
        }
    }
    Ok(findings)
}

/// Takes secrets out of text that may come a few lines at a time.
#[derive(Default)]
pub struct Redactor {
    inside_key: bool,
}

impl Redactor {
    pub fn clean(&mut self, text: &str) -> String {
        let mut kept = String::with_capacity(text.len());
        if self.inside_key || text.contains("PRIVATE KEY") {
            for line in text.split_inclusive('\n') {
                let is_body = line
                    .trim()
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte));
                kept.push_str(if self.inside_key && is_body { "" } else { line });
                self.inside_key = (self.inside_key && is_body)
                    || (line.contains("BEGIN") && line.trim_end().ends_with("PRIVATE KEY-----"));
            }
        } else {
            kept.push_str(text);
        }
        // Julia prints a failed command with its whole environment.
        static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
            let pattern =
                r#"(?-u)((?:TOKEN|SECRET|PASSWORD|ACCESS_KEY|API_KEY)[A-Z_]*=)[^\s"',]{8,}"#;
            Regex::new(pattern).expect("a valid pattern")
        });
        let shapeless = DETECTOR.any.replace_all(kept.as_bytes(), MARK.as_bytes());
        let unassigned = ASSIGNMENT.replace_all(&shapeless, format!("${{1}}{MARK}").as_bytes());
        urls::mask_credentials(&String::from_utf8_lossy(&unassigned), MARK)
    }

    /// Cleans each string in a JSON document.
    pub fn clean_json(json: &[u8]) -> Vec<u8> {
        DETECTOR.any.replace_all(json, MARK.as_bytes()).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token() -> String {
        format!("ghp_{}", "a1B2".repeat(9))
    }

    #[test]
    fn a_token_across_two_chunks_is_found_and_not_shown() {
        let bytes = [vec![0; (1 << 20) - 10], token().into_bytes()].concat();
        let findings = scan("sys.so", &bytes[..]).unwrap();
        assert_eq!(findings[0].message, "sys.so holds a GitHub token.");
        assert!(!format!("{findings:?}").contains("a1B2"));
    }

    #[test]
    fn a_secret_may_start_with_a_slash_or_stand_in_an_address() {
        assert!(pattern_for_variable("AWS_SECRET_ACCESS_KEY", "/q7Lx/9fKc2+Zr81mT").is_some());
        assert!(pattern_for_variable("CREDENTIALS", "/usr/share/credentials.json").is_none());
        assert_eq!(
            Redactor::default().clean("https://me:p@ss@host:8/a@b ssh://git@host"),
            "https://[redacted]@host:8/a@b ssh://git@host"
        );
    }

    #[test]
    fn lookalikes_are_no_secrets() {
        let text = format!(
            "-----BEGIN {0}-----\0-----END {0}----- AKIAIOSFODNN7EXAMPLE ghp_short MKLAASIAGGGGGGGGLLLLLLLL",
            "PRIVATE KEY"
        );
        assert_eq!(scan("f", text.as_bytes()).unwrap(), []);
    }

    #[test]
    fn a_key_is_removed_even_when_it_comes_line_by_line() {
        let mut redactor = Redactor::default();
        let body = "QUJD".repeat(16);
        let lines = [
            format!("-----BEGIN {}-----\n", "PRIVATE KEY"),
            format!("{body}\n"),
            "-----END\n".into(),
            format!("use {}\n", token()),
        ];
        let cleaned: String = lines.iter().map(|line| redactor.clean(line)).collect();
        assert!(!cleaned.contains(&body) && cleaned.ends_with("use [redacted]\n"), "{cleaned}");
        assert_eq!(
            redactor.clean(r#"["MY_TOKEN=hunter2hunter2", "A=1"]"#),
            r#"["MY_TOKEN=[redacted]", "A=1"]"#
        );
    }
}
