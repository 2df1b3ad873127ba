//! Names from earlier releases. Each is re-exported, hidden, at the path that it had.

pub mod top {
    pub mod farm {
        pub use crate::pipeline::StagedOrder as Staged;
    }

    pub mod fetch {
        pub use crate::install::{Fetched, fetch};
    }

    pub mod home {
        pub use crate::host::home::Home;
    }

    pub mod jobs {
        use jlkiln_matrix::job::Job;
        pub use jlkiln_matrix::record::StoredRecord as Finished;

        use crate::host::Host;
        use crate::pipeline::Staging;
        use crate::pipeline::execute::{Assignment, Executor};
        use crate::{Context, Result};

        pub fn run(
            context: &Context,
            job: Job,
            staging: &Staging<'_>,
            host: &Host,
        ) -> Result<Finished> {
            let assignment = Assignment { job, earlier_pass: None, source_folders: Vec::new() };
            Executor { context, staging, host }.execute_anew(&assignment)
        }
    }

    pub mod launch {
        pub use crate::install::{Launch, prepare_launch as prepare};
    }

    pub mod locking {
        pub use crate::project::lock::{Locked, Mode, Resolved};
    }

    pub mod ordering {
        pub use crate::pipeline::Options;
    }

    pub mod prepare {
        pub use crate::pipeline::Preparer;
    }

    pub mod probe {
        pub use crate::host::{Host, PLATFORM, host, hosts, os, program};
    }

    pub mod reproduce {
        pub use crate::pipeline::reproduce::{Report, reproduce};
    }

    pub mod sandbox {
        pub use crate::host::sandbox::isolation;
    }

    pub mod scan {
        pub use crate::inspect::{Report, secrets};
        pub use crate::pipeline::scan::{built, project};
    }

    pub mod staging {
        pub use crate::pipeline::Staging;
    }

    pub mod tally {
        pub use crate::pipeline::{JobSummary as Entry, RunSummary as Summary};
    }

    pub mod toolchain {
        pub use crate::julia::toolchain::{NEWEST_TESTED, Toolchain, choose, obtain, present};
    }

    pub mod worker {
        pub use crate::queue::agent::{Config, run};
    }
}

pub mod queue {
    pub mod roll {
        pub use crate::queue::{Activity, AgentInfo as Card};
    }
}

pub mod submit {
    pub use crate::queue::submit::SubmitOptions as Terms;
}

impl crate::queue::Queue {
    #[doc(hidden)]
    pub fn call_roll(
        &self,
        repository: &crate::queue::Repository,
    ) -> crate::Result<Vec<crate::queue::AgentInfo>> {
        self.discover_agents(repository)
    }
}
