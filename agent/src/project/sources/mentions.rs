//! Whether Julia code reaches a file or a folder by its name.
//!
//! This reads text, and runs nothing. `[files]` settles what it gets wrong.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
}

static COMMENT_OR_URL: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"(?m)^[ \t]*#.*$|\b[a-z]+://[^\s"]*"#));
/// The start of a call that takes a path.
static PATH_CALL: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"\b(\w*(path|dir|file)\w*|include\w*|open|read\w*|load|cd|cp|Path)\.?\(")
});
static ANY_CALL: LazyLock<Regex> = LazyLock::new(|| regex(r"(\w+)!?\.?\("));
static FUNCTION: LazyLock<Regex> = LazyLock::new(|| regex(r"(?m)^\s*function\s+(\w+)|^(\w+)\("));
/// `name = ...` or `for name in ...`, to the end of the line.
static BINDING: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(\w+)(?:::[\w{}]+)?(?:\s*=\s*|\s+in\s+)([^=\n].*)"));
static WORD: LazyLock<Regex> = LazyLock::new(|| regex(r"\w+"));

/// Some Julia files, without their comment lines and URLs.
#[derive(Default)]
pub(super) struct Code(String);

impl Code {
    pub fn add(&mut self, text: &str) {
        self.0 += &COMMENT_OR_URL.replace_all(text, " ");
        self.0.push('\n');
    }

    /// Whether `name` is a whole string, or a part of one that has slashes.
    pub fn mentions(&self, name: &str) -> bool {
        self.edges(name).any(|edges| edges.iter().all(|edge| matches!(edge, '"' | '/' | '\\')))
    }

    /// As [`Self::mentions`], for a common word such as `test`. As a whole string, it counts only
    /// where it may become a path.
    pub fn uses_as_path(&self, name: &str) -> bool {
        let is_in_path = |edges: [char; 2]| {
            edges != ['"'; 2] && edges.iter().all(|edge| matches!(edge, '"' | '/' | '\\'))
        };
        let quoted = format!("\"{name}\"");
        self.edges(name).any(is_in_path)
            || (self.0.contains(&quoted)
                && self.path_pieces().iter().any(|it| it.contains(&quoted)))
    }

    /// The characters on both sides of each `name`.
    fn edges(&self, name: &str) -> impl Iterator<Item = [char; 2]> {
        self.0.match_indices(name).filter_map(|(at, name)| {
            Some([self.0[..at].chars().next_back()?, self.0[at + name.len()..].chars().next()?])
        })
    }

    /// The arguments of calls that take a path, those of the functions that make such a call, and
    /// the values of the variables in either.
    fn path_pieces(&self) -> Vec<&str> {
        let code = self.0.as_str();
        let functions: Vec<_> =
            FUNCTION.captures_iter(code).filter_map(|it| it.get(1).or(it.get(2))).collect();
        let mut pieces = Vec::new();
        let mut wrappers = BTreeSet::new();
        for call in PATH_CALL.find_iter(code) {
            pieces.push(arguments(&code[call.end()..]));
            let before = functions.partition_point(|function| function.start() < call.start());
            wrappers.extend(functions[..before].last().map(|function| function.as_str()));
        }
        for call in ANY_CALL.captures_iter(code).filter(|call| wrappers.contains(&call[1])) {
            pieces.push(arguments(&code[call.get_match().end()..]));
        }
        let words = pieces.iter().flat_map(|piece| WORD.find_iter(piece));
        let variables: BTreeSet<&str> = words.map(|word| word.as_str()).collect();
        let bindings = BINDING.captures_iter(code).filter(|it| variables.contains(&it[1]));
        pieces.extend(bindings.filter_map(|binding| Some(binding.get(2)?.as_str())));
        pieces
    }
}

/// `rest` up to the bracket that closes the one just before it.
fn arguments(rest: &str) -> &str {
    let mut depth = 1;
    let end = rest.find(|character| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        depth == 0
    });
    &rest[..end.unwrap_or(rest.len())]
}

#[cfg(test)]
#[test]
fn a_common_word_counts_only_as_a_path() {
    for (text, is_path) in [
        (r#"include("../test/helpers.jl")"#, true),
        (r#"x = "$root/test""#, true),
        ("joinpath(\n    dirname(@__DIR__),\n    \"test\",\n)", true),
        ("const FOLDER = \"test\"\nf() = pkgdir(P, FOLDER)", true),
        ("function resource(name)\n    joinpath(ROOT, name)\nend\nx = resource(\"test\")", true),
        ("for part in (\"a\", \"test\")\n    readdir(part)\nend", true),
        (r#"mode == "test" && read(joinpath(ROOT, "data"))"#, false),
        (r#"get(ENV, "MODE", "test")"#, false),
        (r#"open("https://example.org/test/a")"#, false),
        (r#"# include("../test/helpers.jl")"#, false),
    ] {
        let mut code = Code::default();
        code.add(text);
        assert_eq!(code.uses_as_path("test"), is_path, "{text}");
    }
}
