//! Any web server, for reading.

use std::io::{self, Cursor, Read};

use jlkiln_matrix::text::urls::without_credentials;
use reqwest::header::{CACHE_CONTROL, CONTENT_RANGE, RANGE};
use reqwest::{Client, Response, StatusCode};
use serde::Deserialize;
use url::Url;

use super::network::{self, Interrupt, STALL, causes};
use super::{Body, Condition, Listed, Lookup, Opened, Storage, layout};
use crate::format::parse_versioned;
use crate::{Error, Result};

pub(super) struct Http {
    /// It may hold a user name and a password.
    base: String,
    client: Client,
}

impl Http {
    pub fn new(base: &str) -> Result<Self> {
        let url = Url::parse(base)
            .map_err(|error| Error::Invalid(format!("`{base}` is not an address: {error}")))?;
        let builder = || network::client_builder().connect_timeout(STALL).read_timeout(STALL);
        let client = match builder().build() {
            // A machine with no CA certificates can still read plain HTTP.
            Err(_) if url.scheme() == "http" => builder().tls_certs_only([]).build(),
            other => other,
        };
        Ok(Self { base: base.into(), client: client.map_err(network::cannot_set_up)? })
    }

    fn read_only<T>(&self) -> Result<T> {
        let advice = "Name the folder, s3:// or github:// address behind it.";
        Err(Error::Invalid(format!(
            "{} can only be read. {advice}",
            without_credentials(&self.base)
        )))
    }

    /// The host of the store's large objects, if it names one. Whatever comes from there is verified
    /// like all else, so the file that names it needs no signature.
    fn downloads(&self, interrupt: &Interrupt) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Downloads {
            address: String,
        }
        let Some(opened) = self.request(layout::DOWNLOADS, 0, interrupt)?.found() else {
            return Ok(None);
        };
        let mut bytes = Vec::new();
        opened.reader.take(4096).read_to_end(&mut bytes)?;
        let downloads: Downloads = parse_versioned(layout::DOWNLOADS, &bytes, 1)?;
        Self::new(&downloads.address).map(Some)
    }

    pub fn request(&self, key: &str, offset: u64, interrupt: &Interrupt) -> Result<Lookup> {
        let url = format!("{}/{key}", without_credentials(&self.base));
        let mut request = self.client.get(format!("{}/{key}", self.base));
        if offset > 0 {
            request = request.header(RANGE, format!("bytes={offset}-"));
        }
        if key == layout::INDEX || key == layout::ROTATIONS {
            request = request.header(CACHE_CONTROL, "no-cache");
        }
        let response = interrupt.block_on(async { request.send().await })?.map_err(|error| {
            Error::Unavailable(format!("cannot reach {url}: {}", causes(&error.without_url())))
        })?;
        let range = response.headers().get(CONTENT_RANGE).and_then(|value| value.to_str().ok());
        let is_as_asked = range.is_some_and(|range| range.starts_with(&format!("bytes {offset}-")));
        let offset = match response.status() {
            StatusCode::OK => 0,
            StatusCode::PARTIAL_CONTENT if is_as_asked => offset,
            StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE if offset > 0 => {
                return self.request(key, 0, interrupt);
            }
            StatusCode::NOT_FOUND | StatusCode::GONE => return Ok(Lookup::Missing),
            status @ StatusCode::FORBIDDEN => return Ok(Lookup::Forbidden(status.to_string())),
            status @ StatusCode::UNAUTHORIZED => {
                let advice = "Put NAME:PASSWORD@ before the host in its address.";
                return Err(Error::Denied(format!("{url} answered {status}. {advice}")));
            }
            status => return Err(Error::Unavailable(format!("{url} answered {status}"))),
        };
        let reader =
            BodyReader { response, chunk: Cursor::default(), interrupt: interrupt.clone() };
        Ok(Lookup::Found(Opened { reader: Box::new(reader), offset, etag: None }))
    }
}

impl Storage for Http {
    fn open(&self, key: &str, offset: u64, interrupt: &Interrupt) -> Result<Lookup> {
        let lookup = self.request(key, offset, interrupt)?;
        if matches!(lookup, Lookup::Missing)
            && layout::is_large(key)
            && let Some(downloads) = self.downloads(interrupt)?
        {
            return downloads.request(&layout::flat_name(key), offset, interrupt);
        }
        Ok(lookup)
    }

    fn put(&self, _: &str, _: Body<'_>, _: Condition<'_>, _: &Interrupt) -> Result<bool> {
        self.read_only()
    }

    fn list(&self, _: &str) -> Result<Vec<Listed>> {
        self.read_only()
    }

    fn delete(&self, _: &str) -> Result<()> {
        self.read_only()
    }
}

struct BodyReader {
    response: Response,
    /// What has arrived and has not been read yet.
    chunk: Cursor<Vec<u8>>,
    interrupt: Interrupt,
}

impl Read for BodyReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.position() == self.chunk.get_ref().len() as u64 {
            let next = async { self.response.chunk().await.map_err(io::Error::other) };
            let Some(bytes) = self.interrupt.read(next)? else { return Ok(0) };
            self.chunk = Cursor::new(bytes.into());
        }
        self.chunk.read(buffer)
    }
}

/// Whether anyone on the way could change what is read at `address`.
pub(crate) fn is_unprotected(address: &str) -> bool {
    url::Url::parse(address).is_ok_and(|url| {
        let is_loopback = ["localhost", "127.0.0.1", "[::1]"].map(Some).contains(&url.host_str());
        url.scheme() == "http" && !is_loopback
    })
}
