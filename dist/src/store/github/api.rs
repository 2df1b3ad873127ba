//! Calling GitHub's REST API, within its limits.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
pub use http::Method;
use http::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE, ETAG, IF_NONE_MATCH};
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, request};
use http_body_util::BodyExt;
use jlkiln_matrix::text;
use octocrab::{OctoBody, Octocrab};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::store::GitHubSettings;
use crate::store::network::{self, STALL, causes};

/// Four tries, with one, two and four seconds between them unless GitHub asks for other waits.
const BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_secs(1)).with_max_times(3);
/// All the waiting that one call is worth. An hourly limit is not sat out.
pub const PATIENCE: Duration = Duration::from_secs(180);
/// A transfer of fewer bytes a second than this is taken for one that has stalled.
const SLOWEST_RATE: u64 = 50_000;

const JSON: &str = "application/vnd.github+json";
const RAW: &str = "application/vnd.github.raw+json";

/// The calls on one repository. Each path is relative to its address, and starts with `/`.
pub struct Api {
    client: Octocrab,
    base: String,
    /// After this, no call is tried again.
    pub deadline: Option<Instant>,
    /// The last reply from each path, with its tag. Asking whether it has changed is free of the
    /// hourly limit.
    replies: Mutex<HashMap<String, (HeaderValue, Vec<u8>)>>,
}

#[derive(Debug)]
pub struct ApiError {
    pub reason: String,
    /// `None` if GitHub gave no answer.
    pub(crate) status: Option<StatusCode>,
    retry: Retry,
}

#[derive(Debug)]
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

    /// Whether what was sent does not fit what the repository has by now.
    pub(crate) fn is_conflict(&self) -> bool {
        matches!(self.status, Some(StatusCode::CONFLICT | StatusCode::UNPROCESSABLE_ENTITY))
    }

    fn unreachable(error: impl std::error::Error) -> Self {
        let cause = causes(error.source().unwrap_or(&error));
        let reason = format!("GitHub cannot be reached: {}", text::clip(&cause, 300));
        Self { reason, status: None, retry: Retry::Soon }
    }

    fn of_reply(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        let reply: Value = serde_json::from_slice(body).unwrap_or_default();
        let message = text::clip(reply["message"].as_str().unwrap_or_default(), 300);
        let retry = match (status.as_u16(), stated_wait(headers)) {
            (403 | 429 | 500.., Some(stated)) => Retry::After(stated),
            (429, None) => Retry::InMinutes,
            // Only its message tells a secondary rate limit from a missing permission.
            (403, None) if message.to_lowercase().contains("rate limit") => Retry::InMinutes,
            (500.., None) => Retry::Soon,
            _ => Retry::Never,
        };
        let reason = format!("GitHub answered {}: {message}", status.as_u16());
        Self { reason, status: Some(status), retry }
    }
}

impl From<ApiError> for crate::Error {
    fn from(ApiError { reason, retry, .. }: ApiError) -> Self {
        let reason = reason.trim_end_matches('.');
        let minutes = match retry {
            Retry::Soon => return Self::Unavailable(reason.into()),
            Retry::InMinutes => 10,
            Retry::After(wait) => wait.as_secs().div_ceil(60),
            Retry::Never => {
                return Self::Denied(format!(
                    "{reason}. Check the repository's name, and that GITHUB_TOKEN is set. \
                     To publish, it needs `contents: write`."
                ));
            }
        };
        Self::Denied(format!("{reason}. Run the command again in {minutes} minutes."))
    }
}

impl Api {
    /// `repository` is `OWNER/NAME`.
    pub fn new(settings: &GitHubSettings, repository: &str) -> Result<Self, String> {
        let http = network::client_builder().connect_timeout(STALL).build();
        let http = http.map_err(|error| network::cannot_set_up(error).to_string())?;
        let mut builder = Octocrab::builder();
        if let Some(token) = &settings.token {
            builder = builder.personal_token(token.clone());
        }
        let server = settings.api.as_deref().unwrap_or("https://api.github.com");
        let client =
            network::block_on(async { builder.base_uri(server)?.build_with_reqwest(http) });
        Ok(Self {
            client: client.map_err(|_| "GITHUB_API_URL or GITHUB_TOKEN is malformed")?,
            base: format!("/repos/{repository}"),
            deadline: None,
            replies: Mutex::default(),
        })
    }

    /// A `body` of `null` is not sent.
    pub fn send(&self, method: Method, path: &str, body: &Value) -> Result<Value, ApiError> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let reply = self.with_retries(|| {
            let request =
                self.request(&method, path, JSON).header(CONTENT_TYPE, "application/json");
            let request = request.header(CONTENT_LENGTH, body.len());
            network::block_on(self.exchange(request, body.clone().into(), body.len() as u64))
        })?;
        Ok(serde_json::from_slice(reply.body()).unwrap_or_default())
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ApiError> {
        serde_json::from_slice(&self.read(path, JSON, 0)?).map_err(ApiError::unreachable)
    }

    /// As [`Self::get`], for something that may not exist.
    pub(crate) fn find<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, ApiError> {
        match self.get(path) {
            Err(error) if error.status == Some(StatusCode::NOT_FOUND) => Ok(None),
            other => other.map(Some),
        }
    }

    pub(crate) fn get_raw(&self, path: &str, size: u64) -> Result<Vec<u8>, ApiError> {
        self.read(path, RAW, size)
    }

    /// One try, since one that fails may leave something to clear away.
    pub(crate) async fn upload(
        &self,
        url: &str,
        body: OctoBody,
        size: u64,
    ) -> Result<(), ApiError> {
        let request = Request::post(url).header(CONTENT_TYPE, "application/gzip");
        self.exchange(request.header(CONTENT_LENGTH, size), body, size).await.map(drop)
    }

    fn read(&self, path: &str, media_type: &str, size: u64) -> Result<Vec<u8>, ApiError> {
        let replies = || self.replies.lock().expect("no thread panics with it");
        let known = replies().get(path).cloned();
        let reply = self.with_retries(|| {
            let mut request = self.request(&Method::GET, path, media_type);
            if let Some((tag, _)) = &known {
                request = request.header(IF_NONE_MATCH, tag);
            }
            network::block_on(self.exchange(request, OctoBody::empty(), size))
        })?;
        if let (StatusCode::NOT_MODIFIED, Some((_, body))) = (reply.status(), known) {
            return Ok(body);
        }
        if let Some(tag) = reply.headers().get(ETAG) {
            replies().insert(path.into(), (tag.clone(), reply.body().clone()));
        }
        Ok(reply.into_body())
    }

    fn request(&self, method: &Method, path: &str, media_type: &str) -> request::Builder {
        let address = format!("{}{path}", self.base);
        Request::builder().method(method).uri(address).header(ACCEPT, media_type)
    }

    /// Repeats `attempt` while it fails in a way that is worth another try.
    pub(crate) fn with_retries<T>(
        &self,
        mut attempt: impl FnMut() -> Result<T, ApiError>,
    ) -> Result<T, ApiError> {
        let deadline = self.deadline.unwrap_or_else(|| Instant::now() + PATIENCE);
        for usual in BACKOFF.build() {
            let error = match attempt() {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            let wait = match error.retry {
                Retry::Never => return Err(error),
                Retry::Soon => usual,
                Retry::InMinutes => 60 * usual,
                Retry::After(stated) => stated,
            };
            if wait >= deadline.saturating_duration_since(Instant::now()) {
                return Err(error);
            }
            std::thread::sleep(wait);
        }
        attempt()
    }

    /// `size` is the number of bytes that are expected to travel.
    async fn exchange(
        &self,
        request: request::Builder,
        body: OctoBody,
        size: u64,
    ) -> Result<Response<Vec<u8>>, ApiError> {
        let request = request.body(body).map_err(ApiError::unreachable)?;
        let whole_reply = async {
            let (head, body) = self.client.execute(request).await?.into_parts();
            Ok::<_, octocrab::Error>((head, body.collect().await?.to_bytes()))
        };
        let limit = STALL + Duration::from_secs(size / SLOWEST_RATE);
        let reply = tokio::time::timeout(limit, whole_reply).await;
        let (head, body) = reply.map_err(ApiError::unreachable)?.map_err(ApiError::unreachable)?;
        if head.status.is_success() || head.status == StatusCode::NOT_MODIFIED {
            Ok(Response::from_parts(head, body.into()))
        } else {
            Err(ApiError::of_reply(head.status, &head.headers, &body))
        }
    }
}

/// How long a response's headers say to wait.
fn stated_wait(headers: &HeaderMap) -> Option<Duration> {
    let number = |name: &str| -> Option<u64> { headers.get(name)?.to_str().ok()?.parse().ok() };
    if let Some(seconds) = number("retry-after") {
        return Some(Duration::from_secs(seconds));
    }
    if number("x-ratelimit-remaining") != Some(0) {
        return None;
    }
    let now = jiff::Timestamp::now().as_second() as u64;
    let until_reset = number("x-ratelimit-reset")?.saturating_sub(now);
    Some(Duration::from_secs(until_reset.saturating_add(1)))
}
