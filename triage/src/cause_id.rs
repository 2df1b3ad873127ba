//! The causes that jlkiln's own code reports or asks about. The others come only from a log.

use jlkiln_matrix::Finding;

/// A cause in `rules/`, whose id is the variant's name in kebab case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum CauseId {
    ArtifactMissing,
    BakedBuildPath,
    BuildHang,
    BuildsDisagree,
    BundleFileMissing,
    CannotChain,
    CannotPrelink,
    CompilerCrash,
    DetachedProcess,
    ExecutableUnchecked,
    FrozenClock,
    GlibcExecstack,
    GpuNotUsed,
    HostLibrary,
    HostProgram,
    InitFailure,
    ManifestJuliaMismatch,
    NetworkNotBlocked,
    NoEntryPoint,
    NotReproducible,
    OutOfMemory,
    OutputFlood,
    PackagePrecompileFailure,
    PreferenceIgnored,
    ProcessLimit,
    ReadOnlyDepot,
    RuntimeCrash,
    RuntimeHang,
    ScanBlind,
    SecretInImage,
    SelfRespawningInit,
    SmokeTestFailed,
    SourcesNeeded,
    TimeLimit,
    ToolchainLinkFailure,
    UnexpectedOutput,
    Unknown,
    UnsatisfiableRequirements,
    WorkloadFailed,
    WorkloadWithoutGpu,
    KernelsNotShipped,
}

impl CauseId {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// An error finding, in the words of the rule file.
    pub fn finding(self) -> Finding {
        crate::finding(self.as_str())
    }

    pub fn is_cause_of(self, finding: &Finding) -> bool {
        finding.cause == self.as_str()
    }
}

#[cfg(test)]
#[test]
fn every_id_is_in_a_rule_file() {
    for id in <CauseId as strum::VariantArray>::VARIANTS {
        assert!(crate::causes().any(|cause| cause.id == id.as_str()), "{id:?}");
    }
}
