use std::time::Duration;

use reqwest::StatusCode;
use reqwest::blocking::Client;
use reqwest::header::{CACHE_CONTROL, CONTENT_RANGE, RANGE};

use super::{Backend, Body, Condition, Listed, Opened, causes, layout};
use crate::{Error, Result};

/// How long a server may stay silent. It bounds each read, not the whole transfer.
const STALL: Duration = Duration::from_secs(20);

const USER_AGENT: &str = concat!("jlkiln/", env!("CARGO_PKG_VERSION"));

fn choose_tls() {
    // Fails only when a provider is installed already, which is just as good.
    #[expect(deprecated, reason = "the post-quantum provider needs a far larger C build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// A client for short calls to an API. It honours the proxy variables.
pub fn async_client() -> Result<reqwest::Client> {
    choose_tls();
    let client = reqwest::Client::builder().user_agent(USER_AGENT).timeout(STALL).build();
    client.map_err(|e| Error::Unavailable(format!("cannot set up HTTPS: {}", causes(&e))))
}

pub(super) struct Http {
    base: String,
    client: Client,
}

impl Http {
    pub fn new(base: &str) -> Result<Self> {
        let url = reqwest::Url::parse(base).map_err(|e| Error::Invalid(format!("`{base}` is not an address: {e}")))?;
        choose_tls();
        let builder = || Client::builder().user_agent(USER_AGENT).timeout(STALL);
        let client = match builder().build() {
            // A machine with no CA certificates can still read plain HTTP.
            Err(_) if url.scheme() == "http" => builder().tls_certs_only([]).build(),
            other => other,
        };
        let client = client.map_err(|e| Error::Unavailable(format!("cannot set up HTTPS: {}", causes(&e))))?;
        Ok(Self { base: base.into(), client })
    }

    fn read_only<T>(&self) -> Result<T> {
        Err(Error::Invalid(format!("{} can only be read. Name the folder or s3:// address behind it.", self.base)))
    }
}

impl Backend for Http {
    fn open(&self, key: &str, offset: u64) -> Result<Option<Opened>> {
        let url = format!("{}/{key}", self.base);
        let mut request = self.client.get(&url);
        if offset > 0 {
            request = request.header(RANGE, format!("bytes={offset}-"));
        }
        if key == layout::INDEX || key == layout::ROTATIONS {
            request = request.header(CACHE_CONTROL, "no-cache");
        }
        let response = request
            .send()
            .map_err(|e| Error::Unavailable(format!("cannot reach {url}: {}", causes(&e.without_url()))))?;
        let range = response.headers().get(CONTENT_RANGE).and_then(|value| value.to_str().ok());
        let offset = match response.status() {
            StatusCode::OK => 0,
            StatusCode::PARTIAL_CONTENT if range.is_some_and(|r| r.starts_with(&format!("bytes {offset}-"))) => offset,
            StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE if offset > 0 => return self.open(key, 0),
            // S3 answers 403 for a missing key to a caller who may not list the bucket.
            StatusCode::NOT_FOUND | StatusCode::FORBIDDEN | StatusCode::GONE => return Ok(None),
            status => return Err(Error::Unavailable(format!("{url} answered {status}"))),
        };
        Ok(Some(Opened { reader: Box::new(response), offset, etag: None }))
    }

    fn put(&self, _: &str, _: Body<'_>, _: Condition<'_>) -> Result<bool> {
        self.read_only()
    }

    fn list(&self, _: &str) -> Result<Vec<Listed>> {
        self.read_only()
    }

    fn delete(&self, _: &str) -> Result<()> {
        self.read_only()
    }
}
