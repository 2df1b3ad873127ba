//! Credentials in URLs. They are found in any text, and also where the URL would not parse.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// Over HTTP, a user's name may be a token by itself. In `ssh://git@host` it is no secret.
static CREDENTIALS: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?xi)
        (?<web>https?://) (?:
            [^\s/"']+
            # A password with a slash, which a port is not.
            | [^\s/:"'\[]+ : [0-9]* [^\s0-9/"'] [^\s"'@]*
        ) @
        | (?<other>://[^\s/:@"']*) : [^\s/"']+ @"#;
    Regex::new(pattern).expect("a valid pattern")
});

/// `text`, with each URL in it as anyone may see it.
pub fn without_credentials(text: &str) -> String {
    let public = |found: &Captures<'_>| match found.name("web") {
        Some(scheme) => scheme.as_str().to_owned(),
        None => format!("{}@", &found["other"]),
    };
    CREDENTIALS.replace_all(text, public).into()
}

/// `text`, with `mark` in the place of each URL's credentials.
pub fn mask_credentials(text: &str, mark: &str) -> String {
    let masked = |found: &Captures<'_>| match found.name("web") {
        Some(scheme) => format!("{}{mark}@", scheme.as_str()),
        None => format!("{}:{mark}@", &found["other"]),
    };
    CREDENTIALS.replace_all(text, masked).into()
}

#[cfg(test)]
#[test]
fn only_the_credentials_are_taken_out_of_a_url() {
    for (private, public) in [
        ("https://me:p%40ss@example.org/a.git", "https://example.org/a.git"),
        ("url = \"HTTP://token@example.org/a\"", "url = \"HTTP://example.org/a\""),
        ("https://token:x-oauth-basic@example.org", "https://example.org"),
        ("https://me:p@ss@example.org:8/a", "https://example.org:8/a"),
        ("https://me:a/b@example.org/a", "https://example.org/a"),
        ("ssh://me:secret@example.org/a", "ssh://me@example.org/a"),
    ] {
        assert_eq!(without_credentials(private), public);
    }
    for public in ["ssh://git@host/a", "git@host:a.git", "https://host:8/a@b", "http://[::1]/a@b"] {
        assert_eq!(without_credentials(public), public);
    }
}
