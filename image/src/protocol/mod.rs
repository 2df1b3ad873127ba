//! How jlkiln talks to its Julia programs. A request goes in as a TOML file, and the reply comes
//! back as a JSON file. Each program is a module in `julia/src` with a `Request` of the same fields.

pub mod check;
pub(crate) mod image;
pub mod pkg;
pub(crate) mod precompile;

use std::io;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::process::Command;

use fs_err as fs;
use jlkiln_dist::files;
use jlkiln_runner::host::sandbox::Aliases;
use jlkiln_runner::{Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub trait Request: Serialize {
    /// The module whose `main` takes this request.
    const PROGRAM: &str;
    /// The script that Julia starts with.
    const SCRIPT: &str = "bin/main.jl";
    type Reply: DeserializeOwned;
}

/// A path as a program knows it. Its sandbox may show a folder at another path than this machine does.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct ProgramPath(PathBuf);

impl ProgramPath {
    pub fn new(aliases: &Aliases, path: &Path) -> Self {
        Self(aliases.inside(path))
    }

    pub fn on_this_machine(&self, aliases: &Aliases) -> PathBuf {
        aliases.outside(&self.0)
    }

    pub fn text(&self) -> String {
        self.0.to_string_lossy().into()
    }
}

/// A request that has been written, and the place where its reply will be.
pub struct Exchange<R> {
    pub(crate) file: PathBuf,
    request: PhantomData<R>,
}

impl<R: Request> Exchange<R> {
    pub fn new(folder: &Path, request: &R) -> Result<Self> {
        let exchange =
            Self { file: folder.join(R::PROGRAM).with_extension("toml"), request: PhantomData };
        files::remove(&exchange.reply_file())?;
        fs::write(&exchange.file, toml::to_string(request).map_err(io::Error::other)?)?;
        Ok(exchange)
    }

    fn reply_file(&self) -> PathBuf {
        self.file.with_extension("json")
    }

    /// Makes `julia` run the program. `programs` is the folder that they were installed in.
    pub fn add_to(&self, julia: &mut Command, programs: &Path) {
        julia.arg(programs.join(R::SCRIPT));
        julia.env("JLKILN_REQUEST", &self.file);
    }

    /// The program's last reply. `None` if it stopped before its first.
    pub fn reply(&self) -> Result<Option<R::Reply>> {
        let Some(bytes) = files::optional(fs::read(self.reply_file()))? else { return Ok(None) };
        serde_json::from_slice(&bytes).map(Some).map_err(|error| {
            Error::Infrastructure(format!("the reply of {} is damaged: {error}", R::PROGRAM))
        })
    }
}
