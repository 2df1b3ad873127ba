//! Why an image is not of the kind that was preferred. Records keep the words of each reason.

use jlkiln_matrix::Finding;
use jlkiln_matrix::series::Series;
use jlkiln_runner::host::sandbox::ALIAS_ROOT;
use jlkiln_triage::CauseId;

/// Its words complete "It is not chained, because ...".
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum NotChained {
    #[error("{0}")]
    Options(&'static str),
    #[error("only images for x86-64 Linux can be chained")]
    Platform,
    #[error("only Julia {able} can be chained, not {0}", able = Series::those_that(|it| it.can_chain))]
    Series(Series),
    #[error("this Julia could not be examined")]
    NotExamined,
    #[error("this Julia is not as jlkiln expects: {0}")]
    UnexpectedJulia(String),
    #[error("its start-up code could not be linked")]
    StubNotLinked,
    #[error("Julia could not write it")]
    NotWritten,
    #[error("it could not be linked")]
    NotLinked,
    #[error("it failed its probe")]
    FailedProbe,
}

impl NotChained {
    pub fn finding(&self) -> Finding {
        CauseId::CannotChain
            .finding()
            .saying(format!("The image cannot be chained, because {self}."))
    }
}

/// Its words complete "It is not reproducible, because ...".
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum NotReproducible {
    #[error("only images for x86-64 Linux can be")]
    Platform,
    #[error(
        "only the images of Julia {able} can be, not those of {0}",
        able = Series::those_that(|it| it.can_be_reproducible)
    )]
    Series(Series),
    #[error("PackageCompiler links with the builder's own C compiler")]
    PackageCompiler,
    #[error("jlkiln.lock does not pin the libraries of conda's Julia. `jlkiln lock` adds them")]
    UnpinnedLibraries,
    #[error("this machine has no sandbox to fix the build's paths with. Install bubblewrap")]
    NoSandbox,
    #[error("the sandbox cannot show the build's folders in {ALIAS_ROOT}")]
    NoAliases,
    #[error("{0}")]
    NoExactJulia(String),
    #[error("this Julia is the system's own, and uses its libraries")]
    SystemJulia,
    #[error("{package} had to be precompiled in the ordinary way: {why}")]
    OrdinaryCache { package: String, why: String },
    #[error("the conditions of {0} were not recorded")]
    Unrecorded(String),
    #[error("{0} cannot be precompiled beforehand")]
    LateCache(String),
    #[error("writing it in that way failed as {cause}: {message}")]
    WriterFailed { cause: String, message: String },
}

impl NotReproducible {
    pub fn finding(&self) -> Finding {
        let message = format!("The image cannot be reproducible, because {self}.");
        CauseId::NotReproducible.finding().saying(message)
    }
}
