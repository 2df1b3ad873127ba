//! Which server to use, and how each side proves who it is.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use async_nats::{ConnectOptions, ServerAddr};
use jlkiln_dist::files;
use jlkiln_runner::{Error, Result};

pub struct Access {
    pub server: String,
    /// The text of a `.creds` file, an NKey seed, `user:password`, or a token.
    pub credentials: Option<String>,
    /// The certificate of an authority that the system does not know.
    pub ca: Option<PathBuf>,
    /// Do without TLS, although the server is on another machine.
    pub allow_plaintext: bool,
}

impl Access {
    pub fn read_credentials(file: &Path) -> Result<String> {
        files::read_text(file, 64 << 10)
            .map_err(|error| Error::Usage(format!("cannot read the credentials: {error}")))
    }

    pub(super) fn options(&self) -> Result<(ServerAddr, ConnectOptions)> {
        if self.server.contains('@') {
            let reason = "the server's address holds credentials, which would show in logs. \
                Put them in a file";
            return Err(Error::Usage(format!("{reason}, as `user:password`.")));
        }
        let address: ServerAddr = self.server.trim().parse().map_err(|error| {
            Error::Usage(format!(
                "`{}` is not a NATS server such as tls://nats.example.org:4222: {error}",
                self.server
            ))
        })?;
        let host = address.host();
        let is_local =
            host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
        let mut options = ConnectOptions::new()
            .require_tls(self.ca.is_some() || !(is_local || self.allow_plaintext));
        if let Some(ca) = &self.ca {
            fs_err::File::open(ca)
                .map_err(|error| Error::Usage(format!("cannot read the certificate: {error}")))?;
            options = options.add_root_certificates(ca.clone());
        }
        let options = match self.credentials.as_deref().map(str::trim) {
            None | Some("") => options,
            Some(text) if text.contains("NATS USER JWT") => {
                options.credentials(&format!("{text}\n")).map_err(|error| {
                    Error::Usage(format!(
                        "the NATS credentials are damaged: {error}. Copy the whole `.creds` file."
                    ))
                })?
            }
            Some(seed) if seed.starts_with("SU") && seed.len() == 58 => options.nkey(seed.into()),
            Some(text) => match text.split_once(':') {
                Some((user, password)) => options.user_and_password(user.into(), password.into()),
                None => options.token(text.into()),
            },
        };
        Ok((address, options))
    }
}
