//! The options that name a store and its keys, and their defaults.

use std::path::{Path, PathBuf};

use jlkiln_agent::project::Project;
use jlkiln_dist::client::Client;
use jlkiln_dist::files::{self, FileLock};
use jlkiln_dist::publish::Publisher;
use jlkiln_dist::signing::keys::{self, PublicKey, SecretKey};
use jlkiln_dist::store::Store;
use jlkiln_matrix::Digest;
use jlkiln_matrix::config::Publish;
use jlkiln_runner::{Context, Error, Result};

use crate::output::Output;

/// The private key itself, for CI systems that keep secrets in variables.
const KEY_VARIABLE: &str = "JLKILN_SIGNING_KEY";

/// The store that was named, or else the project's.
pub fn open(context: &Context, named: Option<&str>, project: Option<&Project>) -> Result<Store> {
    Ok(match (named, project) {
        (Some(location), _) => context.open_store(location)?,
        (None, Some(project)) => match project.config.publish.store.as_deref() {
            Some(location) if location.contains("://") => context.open_store(location)?,
            Some(folder) => Store::folder(&project.folder.path.join(folder))?,
            None => Store::folder(&context.home.default_store(&project.name))?,
        },
        (None, None) => {
            return Err(Error::Usage(
                "no store is named, and this folder is no Julia project. Pass `--store`.".into(),
            ));
        }
    })
}

/// The project in the current folder, if no store was named.
pub fn project_here(named: Option<&String>) -> Result<Option<Project>> {
    let exists = ["Project.toml", "JuliaProject.toml"].iter().any(|name| Path::new(name).exists());
    (named.is_none() && exists).then(|| Project::open(Path::new("."))).transpose()
}

#[derive(clap::Args)]
pub struct ReadArgs {
    /// An https:// address, a folder, s3://bucket/prefix or github://owner/repository [default: the
    /// store of the project in this folder]
    #[arg(long, env = "JLKILN_STORE")]
    pub store: Option<String>,
    /// The file of the publisher's public key, or its fingerprint as sha256:DIGITS [default: this
    /// machine's own]
    #[arg(long, value_name = "KEY", env = "JLKILN_PUBLIC_KEY_FILE")]
    key: Option<PathBuf>,
    /// Refuse any store but the one with this id, and forget which one was at this address before
    #[arg(long, value_name = "ID")]
    store_id: Option<String>,
}

impl ReadArgs {
    pub fn store(&self, context: &Context) -> Result<Store> {
        open(context, self.store.as_deref(), project_here(self.store.as_ref())?.as_ref())
    }

    /// The fingerprint of the key that was named, in either way.
    pub fn named_fingerprint(&self) -> Result<Option<Digest>> {
        match (self.given_fingerprint()?, &self.key) {
            (None, Some(file)) => Ok(Some(PublicKey::load(file)?.fingerprint())),
            (given, _) => Ok(given),
        }
    }

    fn given_fingerprint(&self) -> Result<Option<Digest>> {
        let digits = self.key.as_ref().and_then(|key| key.to_str()?.trim().strip_prefix("sha256:"));
        digits.map(str::parse).transpose().map_err(|reason| {
            Error::Usage(format!("the key's fingerprint is not whole: {reason}. Copy it again."))
        })
    }

    fn key(&self, context: &Context, store: &Store) -> Result<PublicKey> {
        if let Some(fingerprint) = self.given_fingerprint()? {
            return Ok(PublicKey::from_store(store, fingerprint)?);
        }
        let own = keys::public_path(&context.home.default_key());
        let file = self.key.as_ref().or(own.exists().then_some(&own)).ok_or_else(|| {
            Error::Usage(
                "no key is named. Pass the publisher's public key as `--key FILE`, \
                 or copy the command from the store's site."
                    .into(),
            )
        })?;
        Ok(PublicKey::load(file)?)
    }

    /// Whether the options and this folder leave the store and its key open.
    pub fn names_nothing(&self) -> Result<bool> {
        let is_unnamed = self.store.is_none() && self.key.is_none() && self.store_id.is_none();
        Ok(is_unnamed && project_here(None)?.is_none())
    }

    pub fn client<'a>(&self, context: &Context, store: &'a Store) -> Result<Client<'a>> {
        let key = self.key(context, store)?;
        context.home.prepare()?;
        Ok(Client::open(store, &key, self.store_id.as_deref(), &context.home.seen_stores())?)
    }
}

#[derive(clap::Args)]
pub struct WriteArgs {
    /// A folder, s3://bucket/prefix or github://owner/repository [default: `publish.store`, or a
    /// folder in JLKILN_HOME]
    #[arg(long, env = "JLKILN_STORE")]
    pub store: Option<String>,
    /// The private key [default: the text of JLKILN_SIGNING_KEY, or this machine's own key]
    #[arg(long, value_name = "PRIVATE_KEY_FILE", env = "JLKILN_SIGNING_KEY_FILE")]
    signing_key: Option<PathBuf>,
    /// Where users read the store, for the commands and links on its site
    #[arg(long)]
    url: Option<String>,
    /// How long the signed index stays valid
    #[arg(long, value_name = "DAYS", value_parser = clap::value_parser!(u32).range(1..=3650))]
    expires_days: Option<u32>,
    /// Publish even to a store that ignores write conditions, because nobody else does
    #[arg(long)]
    single_publisher: bool,
}

/// A store, with the key that signs it.
pub struct SignedStore {
    pub store: Store,
    key: SecretKey,
    pub public_key_file: PathBuf,
    pub name: String,
    settings: Publish,
    warn: Box<dyn Fn(&str) + Sync>,
}

impl WriteArgs {
    /// Hides the key from every child of `context`. With `create`, a machine that has no key gets
    /// one.
    pub fn open(
        &self,
        context: &mut Context,
        output: &Output,
        project: Option<&Project>,
        create: bool,
    ) -> Result<SignedStore> {
        let store = open(context, self.store.as_deref(), project)?;
        let (key, public_key_file) = self.key(context, output, create)?;
        let config = project.map(|project| project.config.publish.clone()).unwrap_or_default();
        let settings = Publish {
            store: None,
            url: self.url.clone().or(config.url),
            expires_days: self.expires_days.or(config.expires_days),
            single_publisher: self.single_publisher || config.single_publisher,
            builders: Vec::new(),
        };
        let warned = context.clone();
        Ok(SignedStore {
            warn: Box::new(move |message| warned.warn(message)),
            store,
            key,
            public_key_file,
            name: project.map(|project| project.name.clone()).unwrap_or_default(),
            settings,
        })
    }

    fn key(
        &self,
        context: &mut Context,
        output: &Output,
        create: bool,
    ) -> Result<(SecretKey, PathBuf)> {
        context.home.prepare()?;
        let file = self.signing_key.clone().unwrap_or_else(|| context.home.default_key());
        let text = std::env::var(KEY_VARIABLE).unwrap_or_default();
        let key = if self.signing_key.is_some() {
            SecretKey::load(&file)?
        } else if !text.is_empty() {
            SecretKey::parse(&text, KEY_VARIABLE)?
        } else {
            own_key(context, output, create)?
        };
        let mut public = std::path::absolute(keys::public_path(&file))?;
        if PublicKey::load(&public).ok() != Some(key.public()) {
            public = context.home.keys().join(format!("{}.pub", key.public()));
            files::replace(&public, key.public().to_pem().as_bytes())?;
        }
        self.hide_key(context);
        Ok((key, public))
    }

    /// The file that the key is read from, unless its text is in a variable.
    pub fn key_file(&self, context: &Context) -> Option<PathBuf> {
        let has_text = std::env::var_os(KEY_VARIABLE).is_some_and(|text| !text.is_empty());
        self.signing_key.clone().or_else(|| (!has_text).then(|| context.home.default_key()))
    }

    /// Keeps the key's file from every child of `context`, and out of the project's sources.
    pub fn hide_key(&self, context: &mut Context) {
        let file = self.signing_key.clone().unwrap_or_else(|| context.home.default_key());
        context.secret_files.push(file);
    }

    /// For the commands that look after a store that exists.
    pub fn open_existing(&self, output: &Output) -> Result<SignedStore> {
        let store = self.open(
            &mut output.context()?,
            output,
            project_here(self.store.as_ref())?.as_ref(),
            false,
        )?;
        store.publisher().check_store()?;
        Ok(store)
    }
}

/// This machine's own key. With `create`, it is made if there is none.
fn own_key(context: &Context, output: &Output, create: bool) -> Result<SecretKey> {
    let file = context.home.default_key();
    let _lock = FileLock::wait(&context.home.keys().join(".lock"))?;
    if !file.exists() {
        if !create {
            return Err(Error::Usage(format!(
                "there is no signing key. Put its text in {KEY_VARIABLE}, \
                 or name it with `--signing-key`. `jlkiln keygen` makes one."
            )));
        }
        SecretKey::generate().save(&file)?;
        let note = format!("a signing key in {}. Back it up, and keep it secret.", file.display());
        output.progress.say("Created", note);
    }
    Ok(SecretKey::load(&file)?)
}

impl SignedStore {
    /// Has the store's host serve what was written. That is safe by now, so a fault is a warning.
    pub fn deploy(&self, output: &Output) {
        if let Err(error) = self.store.deploy() {
            output.progress.warn(&format!("the store is written, but {error}"));
        }
    }

    pub fn publisher(&self) -> Publisher<'_> {
        Publisher {
            store: &self.store,
            key: &self.key,
            name: &self.name,
            url: self.settings.url.as_deref(),
            valid_days: self.settings.expires_days,
            alone: self.settings.single_publisher,
            warn: &self.warn,
        }
    }
}
