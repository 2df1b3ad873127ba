//! A mistake in a TOML file, shown on its line.

use std::fmt;
use std::ops::Range;

use miette::{
    Diagnostic, GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteError,
    MietteSpanContents, SourceCode, SourceSpan, SpanContents,
};

use crate::text::{self, spelling};

/// A longer line is cut off here.
const MAX_LINE: usize = 200;

/// It prints as `LINE:COLUMN: message` and then the line itself, to follow a file name and a colon.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    pub message: String,
    pub line: usize,
    pub column: usize,
    excerpt: SourceLine,
}

/// The line with the mistake. The whole file may be huge, or hold a secret on another line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("")]
struct SourceLine {
    text: String,
    line_index: usize,
    marked: Range<usize>,
}

impl ConfigError {
    pub(super) fn at(text: &str, span: Range<usize>, message: impl Into<String>) -> Self {
        let start = text.floor_char_boundary(span.start);
        let line_start = text[..start].rfind('\n').map_or(0, |newline| newline + 1);
        let line_index = text[..start].matches('\n').count();
        let whole_line = text[line_start..].lines().next().unwrap_or_default();
        // The space gives a mistake at the very end of a line something to point at.
        let shown = text::clip(whole_line, MAX_LINE) + " ";
        let within = |offset: usize| {
            shown.floor_char_boundary(offset.saturating_sub(line_start).min(shown.len() - 1))
        };
        let marked = within(start)..within(span.end.max(start));
        Self {
            message: message.into(),
            line: line_index + 1,
            column: text[line_start..start].chars().count() + 1,
            excerpt: SourceLine { text: shown, line_index, marked },
        }
    }

    pub fn from_toml(text: &str, error: &toml::de::Error) -> Self {
        Self::at(text, error.span().unwrap_or(0..0), reword(error.message()))
    }

    /// Points at the first line that sets `key`, if one does.
    pub fn about_key(text: &str, key: &str, message: impl Into<String>) -> Option<Self> {
        let mut starts = text.match_indices(key).map(|(start, _)| start);
        let start = starts.find(|&start| {
            let before = text[..start].rsplit('\n').next().unwrap_or_default();
            !before.contains('#') && text[start + key.len()..].trim_start().starts_with('=')
        })?;
        Some(Self::at(text, start..start + key.len(), message))
    }

    /// Points at `word`, for a mistake that only shows once the project is known.
    pub fn about(text: &str, word: &str, message: impl Into<String>) -> Self {
        let quoted = [format!("\"{word}\""), format!("'{word}'")];
        let start = quoted.iter().find_map(|quoted| text.find(quoted));
        let span = start.map_or(0..0, |start| start..start + word.len() + 2);
        Self::at(text, span, message)
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let handler = GraphicalReportHandler::new_themed(GraphicalTheme::none());
        let mut report = String::new();
        handler.with_context_lines(0).render_report(&mut report, &self.excerpt)?;
        // The report opens with a line for its message, which stands beside the position here.
        let (_, snippet) = report.split_once('\n').unwrap_or_default();
        write!(f, "{}:{}: {}\n{}", self.line, self.column, self.message, snippet.trim_end())
    }
}

impl std::error::Error for ConfigError {}

impl Diagnostic for SourceLine {
    fn source_code(&self) -> Option<&dyn SourceCode> {
        Some(self)
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        Some(Box::new(std::iter::once(LabeledSpan::underline(self.marked.clone()))))
    }
}

impl SourceCode for SourceLine {
    fn read_span<'a>(
        &'a self,
        _: &SourceSpan,
        _: usize,
        _: usize,
    ) -> Result<Box<dyn SpanContents<'a> + 'a>, MietteError> {
        let all = SourceSpan::from(0..self.text.len());
        Ok(Box::new(MietteSpanContents::new(self.text.as_bytes(), all, self.line_index, 0, 1)))
    }
}

/// Turns serde's "unknown field `a`, expected one of `b`, `c`" into a suggestion.
fn reword(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let word = quoted.next().unwrap_or_default();
    if message.starts_with("unknown field") {
        format!("unknown key `{word}`. {}", spelling::hint(word, quoted))
    } else if message.starts_with("unknown variant") {
        format!("unknown value `{word}`. {}", spelling::hint(word, quoted))
    } else if message.starts_with("missing field") {
        let example = match word {
            "matrix" => "[matrix]` with `julia = [\"1.12\"]",
            "julia" => "julia = [\"1.12\"]",
            "artifact" => "[[artifact]]` with a `name` and a `kind",
            "kind" => "kind = \"sysimage\"` or `kind = \"app\"",
            _ => return format!("the key `{word}` is missing."),
        };
        format!("the key `{word}` is missing. Add `{example}`.")
    } else {
        message.trim().into()
    }
}
