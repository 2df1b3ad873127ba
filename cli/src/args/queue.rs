//! The options that name a queue.

use std::path::PathBuf;
use std::time::Duration;

use clap::value_parser;
use jlkiln_agent::queue::submit::SubmitOptions;
use jlkiln_agent::queue::{Access, Queue, Repository};
use jlkiln_runner::{Context, Result};

use super::YEAR;

/// The credentials themselves, for CI systems that keep secrets in variables.
const CREDENTIALS_VARIABLE: &str = "JLKILN_NATS_CREDENTIALS";

#[derive(clap::Args)]
pub struct QueueArgs {
    /// The NATS server, such as tls://nats.example.org:4222
    #[arg(long, env = "JLKILN_NATS_SERVER", value_name = "URL")]
    server: String,
    /// Whose jobs these are. An agent takes only those of the repositories that it lists
    #[arg(long, env = "GITHUB_REPOSITORY", value_name = "OWNER/NAME")]
    repository: Repository,
    /// A .creds file, or one with an NKey seed, user:password or a token [default: the text of
    /// JLKILN_NATS_CREDENTIALS]
    #[arg(long, value_name = "FILE")]
    credentials: Option<PathBuf>,
    /// The certificate of the authority that signed the server's, if the system does not know it
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Do without TLS, although the server is on another machine
    #[arg(long)]
    allow_plaintext: bool,
    /// How long a job waits while no agent that could take it is there, or while the server or
    /// staging is away
    #[arg(long, value_name = "SECONDS", default_value = "300")]
    #[arg(value_parser = value_parser!(u64).range(1..=YEAR))]
    patience: u64,
    /// How long an agent may be silent before its job goes to another
    #[arg(long, value_name = "SECONDS", default_value = "60")]
    #[arg(value_parser = value_parser!(u64).range(1..=3600))]
    lease: u64,
    /// How long all the jobs together may take
    #[arg(long, value_name = "SECONDS", default_value = "86400")]
    #[arg(value_parser = value_parser!(u64).range(1..=YEAR))]
    timeout: u64,
}

impl QueueArgs {
    /// Hides the credentials from every child of `context`, and sets its patience.
    pub fn open(&self, context: &mut Context) -> Result<(Queue, SubmitOptions)> {
        context.secret_files.extend(self.credentials.clone());
        let from_file = self.credentials.as_deref().map(Access::read_credentials).transpose()?;
        let access = Access {
            server: self.server.clone(),
            credentials: from_file.or_else(|| std::env::var(CREDENTIALS_VARIABLE).ok()),
            ca: self.ca.clone(),
            allow_plaintext: self.allow_plaintext,
        };
        let [lease, patience, timeout] =
            [self.lease, self.patience, self.timeout].map(Duration::from_secs);
        context.patience = patience;
        let options =
            SubmitOptions { repository: self.repository.clone(), lease, patience, timeout };
        Ok((Queue::connect(&access, &format!("jlkiln for {}", self.repository))?, options))
    }
}
