//! The position of a job in its order.

use std::fmt;
use std::str::FromStr;

/// In text it is counted from 1: `3` is the third build, and `3.2` is its second check. `3.again`
/// is that build once more, for a second opinion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Task {
    /// The index of the build that this task is, checks or repeats.
    pub(super) build: usize,
    pub kind: TaskKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TaskKind {
    Build,
    /// The build's check at this index.
    Check(usize),
    /// The same build on another machine.
    SecondBuild,
}

impl Task {
    pub fn build(index: usize) -> Self {
        Self { build: index, kind: TaskKind::Build }
    }

    pub fn check(self, index: usize) -> Self {
        Self { kind: TaskKind::Check(index), ..self }
    }

    pub fn second_build(self) -> Self {
        Self { kind: TaskKind::SecondBuild, ..self }
    }

    /// The build that this task is, checks or repeats.
    pub fn its_build(self) -> Self {
        Self::build(self.build)
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let build = self.build + 1;
        match self.kind {
            TaskKind::Build => write!(f, "{build}"),
            TaskKind::Check(index) => write!(f, "{build}.{}", index + 1),
            TaskKind::SecondBuild => write!(f, "{build}.again"),
        }
    }
}

impl FromStr for Task {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let index = |digits: &str| {
            let index = digits.parse::<usize>().ok().and_then(|number| number.checked_sub(1));
            index.ok_or_else(|| {
                format!("`{text}` is not a task such as 3 or 3.2. `jlkiln stage` lists them.")
            })
        };
        match text.split_once('.') {
            None => Ok(Self::build(index(text)?)),
            Some((build, "again")) => Ok(Self::build(index(build)?).second_build()),
            Some((build, check)) => Ok(Self::build(index(build)?).check(index(check)?)),
        }
    }
}

serde_as_text!(Task);
