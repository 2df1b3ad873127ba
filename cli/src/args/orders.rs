//! The options of the commands that stage an order, or work on one.

use std::path::PathBuf;

use jlkiln_agent::pipeline::{Options, StagedOrder, Staging};
use jlkiln_agent::project::Project;
use jlkiln_agent::project::lock::Mode;
use jlkiln_dist::index::Index;
use jlkiln_dist::signing::keys::{self, PublicKey};
use jlkiln_dist::store::{Store, layout};
use jlkiln_matrix::Digest;
use jlkiln_matrix::text::quoted;
use jlkiln_runner::{Context, Error, Result};

use super::stores;
use crate::github::Workflow;

#[derive(clap::Args)]
pub struct ReuseArgs {
    /// Fail if jlkiln.lock is missing or out of date
    #[arg(long)]
    locked: bool,
    /// Build again from empty caches, even if nothing changed
    #[arg(long)]
    force: bool,
    /// Check again, even where the same bytes have passed
    #[arg(long)]
    recheck: bool,
}

impl ReuseArgs {
    pub fn options(&self) -> Options {
        Options {
            mode: if self.locked { Mode::Locked } else { Mode::Keep },
            force: self.force,
            recheck: self.recheck,
        }
    }
}

#[derive(clap::Args)]
pub struct ArtifactArg {
    /// Only this artifact. May be repeated
    #[arg(long = "artifact", value_name = "NAME")]
    names: Vec<String>,
}

impl ArtifactArg {
    pub fn choose(&self, project: &Project) -> Result<Vec<String>> {
        project.config.choose_artifacts(&self.names).map_err(Error::Usage)
    }
}

#[derive(clap::Args)]
pub struct StagingArg {
    /// A folder or s3://bucket/prefix that every machine of the farm can read and write. Keep it
    /// private
    #[arg(long = "staging", env = "JLKILN_STAGING", value_name = "STORE")]
    pub location: String,
}

#[derive(clap::Args)]
pub struct OrderArgs {
    /// What `stage` or `submit` printed
    #[arg(long, value_name = "ID")]
    pub order: Digest,
    #[command(flatten)]
    pub staging: StagingArg,
}

#[derive(clap::Args)]
pub struct NewOrderArgs {
    #[arg(default_value = ".")]
    pub dir: PathBuf,
    #[command(flatten)]
    pub staging: StagingArg,
    /// The store whose images and passes are reused [default: `publish.store`, or a folder in
    /// JLKILN_HOME]
    #[arg(long, env = "JLKILN_STORE")]
    store: Option<String>,
    /// Its public key [default: jlkiln.pub in the project, or this machine's own]
    #[arg(long, value_name = "PUBLIC_KEY_FILE", env = "JLKILN_PUBLIC_KEY_FILE")]
    key: Option<PathBuf>,
    #[command(flatten)]
    reuse: ReuseArgs,
}

impl NewOrderArgs {
    pub fn store(&self, context: &Context, project: &Project) -> Result<Store> {
        stores::open(context, self.store.as_deref(), Some(project))
    }

    /// Reuse only saves time, so a store that cannot be read or trusted stops nothing.
    fn index(&self, context: &Context, project: &Project, store: &Store) -> Result<Option<Index>> {
        let usual = [
            project.folder.path.join(layout::PUBLIC_KEY),
            keys::public_path(&context.home.default_key()),
        ];
        let read = match self.key.as_ref().or(usual.iter().find(|file| file.exists())) {
            Some(file) => {
                Index::read(store, &PublicKey::load(file)?).map_err(|error| error.to_string())
            }
            None => Err(format!(
                "there is no public key. Commit it as {}, beside Project.toml.",
                layout::PUBLIC_KEY
            )),
        };
        match read {
            Ok(signed) => Ok(signed.map(|signed| signed.index)),
            Err(reason) => {
                context.warn(format_args!("nothing is reused: {reason}"));
                Ok(None)
            }
        }
    }

    pub fn stage<'a>(
        &self,
        context: &Context,
        project: &Project,
        staging: &'a Staging<'a>,
        store: &Store,
        workflow: Option<&Workflow>,
        is_for_runners: bool,
    ) -> Result<StagedOrder<'a>> {
        let index = self.index(context, project, store)?;
        let run = workflow.map(Workflow::run_name).unwrap_or_default();
        let staged = StagedOrder::new(
            context,
            project,
            staging,
            index,
            self.reuse.options(),
            &run,
            is_for_runners,
        )?;
        context.start("Staged", format_args!("order {}", staged.id));
        if let Some(workflow) = workflow {
            workflow.set_output("order", &staged.id.to_string())?;
        }
        Ok(staged)
    }

    /// The options that name `staged` to another command.
    pub fn naming(&self, staged: &StagedOrder<'_>) -> String {
        format!("--staging {} --order {}", quoted(&self.staging.location), staged.id)
    }

    pub fn publish_command(&self, staged: &StagedOrder<'_>) -> String {
        let store = self
            .store
            .as_deref()
            .map(|store| format!(" --store {}", quoted(store)))
            .unwrap_or_default();
        format!(
            "jlkiln publish {} {}{store}",
            quoted(&self.dir.to_string_lossy()),
            self.naming(staged)
        )
    }
}
