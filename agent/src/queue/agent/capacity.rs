//! How many jobs a machine takes at once.

use jlkiln_matrix::record::machine::Machine;
use jlkiln_runner::host::Host;

use super::Config;
use crate::queue::subjects::{JobType, Requirement};

/// A repaired image of CUDA.jl peaks at a little over 14 GB.
const BUILD_MEMORY_GB: u32 = 16;
const CHECK_MEMORY_GB: u32 = 4;

pub(super) struct Capacity {
    pub hosts: Vec<Host>,
    jobs: usize,
    build_memory: u64,
    check_memory: u64,
}

/// What one job is given.
#[derive(Clone, Debug)]
pub(super) struct Grant {
    pub host: Host,
    memory: u64,
    /// The GPU that it has to itself.
    gpu: Option<String>,
}

impl Capacity {
    pub fn new(config: &Config, hosts: Vec<Host>) -> Self {
        let bytes =
            |gb: Option<u32>, default: u32| u64::from(gb.unwrap_or(default)) * 1_000_000_000;
        Self {
            jobs: config.jobs.unwrap_or(hosts[0].machine.cores),
            build_memory: bytes(config.build_memory_gb, BUILD_MEMORY_GB),
            check_memory: bytes(config.check_memory_gb, CHECK_MEMORY_GB),
            hosts,
        }
    }

    pub fn machines(&self) -> Vec<Machine> {
        self.hosts.iter().map(|host| host.machine.clone()).collect()
    }

    pub fn serves(&self, requirement: &Requirement) -> bool {
        self.hosts.iter().any(|host| requirement.is_met_by(&host.machine))
    }

    /// Room for a job beside `running`, if there is any. A machine that does nothing else always
    /// has the memory.
    pub fn grant(&self, requirement: &Requirement, running: &[&Grant]) -> Option<Grant> {
        let host = self.hosts.iter().find(|host| requirement.is_met_by(&host.machine))?;
        let total = host.machine.memory;
        let memory = match requirement.job_type() {
            None => 0,
            Some(JobType::Build) => self.build_memory,
            Some(JobType::Check) => self.check_memory,
        };
        let promised: u64 = running.iter().map(|grant| grant.memory).sum();
        if running.len() >= self.jobs || (promised > 0 && promised + memory > total) {
            return None;
        }
        // Builds split the memory between them, so that together they cannot take the machine down.
        let builds = (total / self.build_memory).clamp(1, self.jobs as u64);
        let is_build = requirement.job_type() == Some(JobType::Build);
        let host =
            Host { memory: if is_build { total / builds } else { u64::MAX }, ..host.clone() };
        if !requirement.needs_gpu() {
            // No GPU is set aside for it, so a workload must not take one.
            return Some(Grant { host: Host { gpu_ids: Vec::new(), ..host }, memory, gpu: None });
        }
        let is_free = |id: &String| running.iter().all(|grant| grant.gpu.as_ref() != Some(id));
        let mut shares = (0..host.gpu_ids.len()).map(|index| host.with_gpu(index));
        let host = shares
            .find(|share| is_free(&share.gpu_ids[0]) && requirement.is_met_by(&share.machine))?;
        Some(Grant { gpu: host.gpu_ids.first().cloned(), host, memory })
    }
}

#[cfg(test)]
mod tests {
    use jlkiln_matrix::record::machine::Gpu;
    use jlkiln_matrix::version::Capability;

    use super::*;

    /// The grants that a machine with 40 GB, an old GPU and two new ones gives to jobs with these
    /// needs.
    fn granted(requirements: &[&str]) -> Vec<Grant> {
        let mut host = jlkiln_runner::host::host();
        let gpu = |major| Gpu { name: String::new(), capability: Capability(major, 0), memory: 0 };
        host.machine.os = "debian-12".parse().unwrap();
        host.machine.memory = 40_000_000_000;
        host.machine.driver = "580.65.06".parse().ok();
        host.machine.gpus = vec![gpu(7), gpu(9), gpu(9)];
        host.gpu_ids = ["old", "a", "b"].map(String::from).into();
        let capacity = Capacity::new(&toml::from_str("server = ''\njobs = 8").unwrap(), vec![host]);
        let mut grants: Vec<Grant> = Vec::new();
        for requirement in requirements {
            let subject = crate::queue::subjects::JobSubject::parse(&format!(
                "jlkiln.jobs.a/b.{requirement}"
            ))
            .unwrap();
            grants.extend(capacity.grant(&subject.requirement, &grants.iter().collect::<Vec<_>>()));
        }
        grants
    }

    #[test]
    fn memory_gpus_and_the_job_limit_each_set_a_bound() {
        let builds = granted(&["build.debian-12"; 3]);
        assert_eq!(
            builds.iter().map(|grant| grant.host.memory).collect::<Vec<_>>(),
            [20_000_000_000; 2]
        );
        assert_eq!(granted(&["check.debian-12.any.any"; 9]).len(), 8);
        let gpus = granted(&["check.debian-12.13=0.580"; 3]);
        assert_eq!(
            gpus.iter().map(|grant| grant.host.gpu_ids.join(",")).collect::<Vec<_>>(),
            ["a", "b"]
        );
        assert!(granted(&["build.debian-13", "check.debian-12.12=9.550"]).is_empty());
    }
}
