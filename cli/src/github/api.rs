//! Writing to GitHub's REST API, within its limits.

use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use jlkiln_dist::network::{self, causes};
use jlkiln_matrix::text;
use octocrab::Octocrab;
use serde_json::Value;

use super::variable;

/// Four tries, with one, two and four seconds between them unless GitHub asks for other waits.
const BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_secs(1)).with_max_times(3);
/// All the waiting that a report is worth. An hourly limit is not sat out.
const PATIENCE: Duration = Duration::from_secs(180);

pub(super) struct Api {
    client: Octocrab,
    /// The address of the repository.
    base: String,
    started: Instant,
}

#[derive(Clone, Copy)]
pub(super) enum Method {
    Post,
    Patch,
}

pub(super) struct ApiError {
    pub reason: String,
    retry: Retry,
}

enum Retry {
    /// This token may not make this call, though it may make others.
    Never,
    Soon,
    /// A rate limit with no stated end, for which GitHub asks for a minute and then for longer.
    InMinutes,
    After(Duration),
}

impl ApiError {
    pub fn is_refusal(&self) -> bool {
        matches!(self.retry, Retry::Never)
    }

    fn unreachable(error: octocrab::Error) -> Self {
        let cause = causes(std::error::Error::source(&error).unwrap_or(&error));
        let reason = format!("GitHub cannot be reached: {}", text::clip(&cause, 300));
        Self { reason, retry: Retry::Soon }
    }
}

impl Api {
    pub fn from_environment() -> Result<Self, String> {
        let required = |name: &str| variable(name).ok_or_else(|| format!("{name} is not set"));
        let token = required("GITHUB_TOKEN")?;
        let repository = required("GITHUB_REPOSITORY")?;
        let server = required("GITHUB_API_URL")?;
        let http = network::async_client().map_err(|error| error.to_string())?;
        let client = network::block_on(async {
            Octocrab::builder().personal_token(token).base_uri(&server)?.build_with_reqwest(http)
        });
        let client = client.map_err(|_| "GITHUB_API_URL or GITHUB_TOKEN is malformed")?;
        Ok(Self { client, base: format!("/repos/{repository}"), started: Instant::now() })
    }

    pub fn send(&self, method: Method, path: &str, body: &Value) -> Result<Value, ApiError> {
        let mut backoff = BACKOFF.build();
        loop {
            let error = match network::block_on(self.send_once(method, path, body)) {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            match backoff.next().and_then(|usual| self.wait_after(&error, usual)) {
                Some(wait) => std::thread::sleep(wait),
                None => return Err(error),
            }
        }
    }

    /// `None` if another try is not worth it.
    fn wait_after(&self, error: &ApiError, backoff: Duration) -> Option<Duration> {
        let wait = match error.retry {
            Retry::Never => return None,
            Retry::Soon => backoff,
            Retry::InMinutes => 60 * backoff,
            Retry::After(stated) => stated,
        };
        (wait < PATIENCE.saturating_sub(self.started.elapsed())).then_some(wait)
    }

    async fn send_once(&self, method: Method, path: &str, body: &Value) -> Result<Value, ApiError> {
        let url = format!("{}/{path}", self.base);
        let response = match method {
            Method::Post => self.client._post(url, Some(body)).await,
            Method::Patch => self.client._patch(url, Some(body)).await,
        };
        let response = response.map_err(ApiError::unreachable)?;
        let status = response.status().as_u16();
        let stated = stated_wait(|name| response.headers().get(name)?.to_str().ok()?.parse().ok());
        let text = self.client.body_to_string(response).await.map_err(ApiError::unreachable)?;
        let reply: Value = serde_json::from_str(&text).unwrap_or_default();
        let message = text::clip(reply["message"].as_str().unwrap_or_default(), 300);
        let retry = match (status, stated) {
            (200..300, _) => return Ok(reply),
            (403 | 429 | 500.., Some(stated)) => Retry::After(stated),
            (429, None) => Retry::InMinutes,
            // Only its message tells a secondary rate limit from a missing permission.
            (403, None) if message.to_lowercase().contains("rate limit") => Retry::InMinutes,
            (500.., None) => Retry::Soon,
            _ => Retry::Never,
        };
        Err(ApiError { reason: format!("GitHub answered {status}: {message}"), retry })
    }
}

/// How long a response's headers say to wait. `header` gives the number in one of them.
fn stated_wait(header: impl Fn(&str) -> Option<u64>) -> Option<Duration> {
    if let Some(seconds) = header("retry-after") {
        return Some(Duration::from_secs(seconds));
    }
    if header("x-ratelimit-remaining") != Some(0) {
        return None;
    }
    let now = jiff::Timestamp::now().as_second() as u64;
    let until_reset = header("x-ratelimit-reset")?.saturating_sub(now);
    Some(Duration::from_secs(until_reset.saturating_add(1)))
}
