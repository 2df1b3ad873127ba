//! The options that say which image a user wants.

use std::str::FromStr;

use jlkiln_agent::install::{self, Fetched};
use jlkiln_dist::client::install::{Installs, Place};
use jlkiln_dist::index::choose::ImageRequest;
use jlkiln_dist::index::pin::Pin;
use jlkiln_matrix::series::JuliaRequest;
use jlkiln_matrix::version::Toolkit;
use jlkiln_runner::{Context, Result};

use super::stores::ReadArgs;

#[derive(Clone)]
pub struct ImageName {
    pub name: String,
    pub pin: Option<Pin>,
}

impl FromStr for ImageName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(match text.split_once('@') {
            Some((name, pin)) => Self { name: name.into(), pin: Some(pin.parse()?) },
            None => Self { name: text.into(), pin: None },
        })
    }
}

#[derive(clap::Args)]
pub struct ImageArgs {
    /// The artifact. V is the project's version, or 8 or more digits of an archive's digest
    #[arg(value_name = "NAME[@V]")]
    pub image: ImageName,
    #[command(flatten)]
    pub store: ReadArgs,
    /// Take an image for this Julia [default: the newest that passed]
    #[arg(long)]
    pub julia: Option<JuliaRequest>,
    /// Take an image for this toolkit [default: the newest that fits]
    #[arg(long)]
    pub cuda: Option<Toolkit>,
    /// Take an earlier image if the newest that passed was revoked, or does not fit
    #[arg(long)]
    earlier: bool,
    /// Take an image that both passed and failed
    #[arg(long)]
    allow_flaky: bool,
    /// Take the newest image even if no machine has checked it, so that it may not work
    #[arg(long)]
    allow_untested: bool,
}

impl ImageArgs {
    /// With no store named, an artifact that is installed comes from where it came before.
    pub fn fetch(&self, context: &Context, place: Place) -> Result<Fetched> {
        let request = ImageRequest {
            name: self.image.name.clone(),
            pin: self.image.pin.clone(),
            julia: self.julia.clone(),
            cuda: self.cuda,
            earlier: self.earlier,
            flaky: self.allow_flaky,
            untested: self.allow_untested,
        };
        if self.store.names_nothing()?
            && let Some((_, receipt)) =
                Installs::new(&context.home.installs(), &request.name)?.all()?.first()
        {
            return install::update(context, receipt, Some(request), place);
        }
        let store = self.store.store(context)?;
        install::fetch(context, &self.store.client(context, &store)?, &request, place)
    }
}
