//! Keeping the signing key's file from package code, where `run` both builds and signs.

use std::path::PathBuf;

use jlkiln_dist::files::FileLock;
use jlkiln_runner::{Context, Error, Result};

/// On Linux, each child's sandbox hides the file. On Windows, nobody can open it while this lives.
pub struct KeyGuard {
    file: Option<PathBuf>,
    opened: Option<fs_err::File>,
    /// Another `run` could not read the key meanwhile, so it waits for this.
    _turn: Option<FileLock>,
}

fn can_hide_files() -> bool {
    #[cfg(unix)]
    if jlkiln_supervise::can_hide_files() {
        return true;
    }
    jlkiln_runner::host::sandbox::isolation() != jlkiln_matrix::record::Isolation::Environment
}

impl KeyGuard {
    /// Fails if this machine cannot keep `file` from a child.
    pub fn new(context: &Context, file: Option<PathBuf>) -> Result<Self> {
        let Some(key) = &file else { return Ok(Self { file, opened: None, _turn: None }) };
        if cfg!(windows) {
            let turn = context.lock(&context.home.keys().join("in-use.lock"), "the signing key")?;
            return Ok(Self { file, opened: None, _turn: Some(turn) });
        }
        if !can_hide_files() {
            return Err(Error::Usage(format!(
                "this machine has neither a sandbox nor Landlock, so any package's code could read \
                 the signing key in {}. Install bubblewrap, or keep no such file here and put the \
                 key's text in JLKILN_SIGNING_KEY. `--no-publish` needs no key.",
                key.display()
            )));
        }
        Ok(Self { file, opened: None, _turn: None })
    }

    /// Call this once the key has been read.
    pub fn close(&mut self) -> Result<()> {
        if let (Some(file), true) = (&self.file, cfg!(windows)) {
            let mut options = fs_err::OpenOptions::new();
            #[cfg(windows)]
            fs_err::os::windows::fs::OpenOptionsExt::share_mode(&mut options, 0);
            self.opened = Some(options.read(true).open(file)?);
        }
        Ok(())
    }
}
