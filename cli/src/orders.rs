//! The options of the commands that stage an order, or work on one.

use std::path::PathBuf;

use jlkiln_agent::farm::Staged;
use jlkiln_agent::locking::Mode;
use jlkiln_agent::ordering::Options;
use jlkiln_agent::project::Project;
use jlkiln_agent::staging::Staging;
use jlkiln_agent::{Context, Event, Result};
use jlkiln_dist::index::Index;
use jlkiln_dist::keys::{self, PublicKey};
use jlkiln_dist::store::{Store, layout};
use jlkiln_matrix::Digest;
use jlkiln_matrix::text::quoted;

use crate::github::Workflow;
use crate::stores;

#[derive(clap::Args)]
pub struct Freshness {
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

impl Freshness {
    pub fn options(&self) -> Options {
        Options { mode: if self.locked { Mode::Locked } else { Mode::Keep }, force: self.force, recheck: self.recheck }
    }
}

#[derive(clap::Args)]
pub struct Place {
    /// A folder or s3://bucket/prefix that every machine of the farm can read and write. Keep it private
    #[arg(long, env = "JLKILN_STAGING", value_name = "STORE")]
    pub staging: String,
}

#[derive(clap::Args)]
pub struct Existing {
    /// What `stage` or `submit` printed
    #[arg(long, value_name = "ID")]
    pub order: Digest,
    #[command(flatten)]
    pub place: Place,
}

#[derive(clap::Args)]
pub struct New {
    #[arg(default_value = ".")]
    pub dir: PathBuf,
    #[command(flatten)]
    pub place: Place,
    /// The store whose images and passes are reused [default: `publish.store`, or a folder in JLKILN_HOME]
    #[arg(long, env = "JLKILN_STORE")]
    store: Option<String>,
    /// Its public key [default: jlkiln.pub in the project, or this machine's own]
    #[arg(long, value_name = "PUBLIC_KEY_FILE", env = "JLKILN_PUBLIC_KEY_FILE")]
    key: Option<PathBuf>,
    #[command(flatten)]
    freshness: Freshness,
}

impl New {
    pub fn store(&self, context: &Context, project: &Project) -> Result<Store> {
        stores::open(context, self.store.as_deref(), Some(project))
    }

    /// Reuse only saves time, so a store that cannot be read or trusted stops nothing.
    fn index(&self, context: &Context, project: &Project, store: &Store) -> Result<Option<Index>> {
        let usual = [project.folder.path.join(layout::PUBLIC_KEY), keys::public_path(&context.home.default_key())];
        let read = match self.key.as_ref().or(usual.iter().find(|file| file.exists())) {
            Some(file) => Index::read(store, &PublicKey::load(file)?).map_err(|error| error.to_string()),
            None => Err(format!("there is no public key. Commit it as {}, beside Project.toml.", layout::PUBLIC_KEY)),
        };
        let read = read.inspect_err(|reason| context.emit(Event::Warning(&format!("nothing is reused: {reason}"))));
        Ok(read.ok().flatten().map(|signed| signed.index))
    }

    pub fn stage<'a>(
        &self,
        context: &Context,
        project: &Project,
        (staging, store): (&'a Staging<'a>, &Store),
        workflow: Option<&Workflow>,
    ) -> Result<Staged<'a>> {
        let (index, run) = (self.index(context, project, store)?, workflow.map(Workflow::run_name).unwrap_or_default());
        let staged = Staged::new(context, project, staging, index, self.freshness.options(), &run)?;
        context.start("Staged", format_args!("order {}", staged.id));
        workflow.iter().try_for_each(|workflow| workflow.set_output("order", &staged.id.to_string()))?;
        Ok(staged)
    }

    /// The options that name `staged` to another command.
    pub fn naming(&self, staged: &Staged<'_>) -> String {
        format!("--staging {} --order {}", quoted(&self.place.staging), staged.id)
    }

    pub fn publish_command(&self, staged: &Staged<'_>) -> String {
        let store = self.store.as_deref().map(|store| format!(" --store {}", quoted(store))).unwrap_or_default();
        format!("jlkiln publish {} {}{store}", quoted(&self.dir.to_string_lossy()), self.naming(staged))
    }
}
