//! Writing to GitHub's REST API, within its limits.

use std::time::{Duration, Instant};

use jlkiln_dist::store::{async_client, causes};
use jlkiln_matrix::text;
use octocrab::Octocrab;
use serde_json::Value;
use tokio::runtime::Runtime;

use super::variable;

const ATTEMPTS: u32 = 4;
/// All the waiting that a report is worth. An hourly limit is not sat out.
const PATIENCE: Duration = Duration::from_secs(180);

pub(super) struct Api {
    client: Octocrab,
    /// The address of the repository.
    base: String,
    started: Instant,
    runtime: Runtime,
}

#[derive(Clone, Copy)]
pub(super) enum Method {
    Post,
    Patch,
}

pub(super) struct Failure {
    pub reason: String,
    /// This token may not make this call, though it may make others.
    pub is_refusal: bool,
    /// How long to wait before another try, if one can help.
    wait: Option<Duration>,
}

impl Api {
    pub fn from_environment() -> Result<Self, String> {
        let required = |name: &str| variable(name).ok_or_else(|| format!("{name} is not set"));
        let (token, repository, server) =
            (required("GITHUB_TOKEN")?, required("GITHUB_REPOSITORY")?, required("GITHUB_API_URL")?);
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(|error| error.to_string())?;
        let http = async_client().map_err(|error| error.to_string())?;
        let client = runtime
            .block_on(async { Octocrab::builder().personal_token(token).base_uri(&server)?.build_with_reqwest(http) });
        let client = client.map_err(|_| "GITHUB_API_URL or GITHUB_TOKEN is malformed".to_owned())?;
        Ok(Self { client, base: format!("/repos/{repository}"), started: Instant::now(), runtime })
    }

    pub fn send(&self, method: Method, path: &str, body: &Value) -> Result<Value, Failure> {
        for attempt in 1.. {
            match self.runtime.block_on(self.send_once(method, path, body, attempt)) {
                Err(Failure { wait: Some(wait), .. })
                    if attempt < ATTEMPTS && wait < PATIENCE.saturating_sub(self.started.elapsed()) =>
                {
                    std::thread::sleep(wait)
                }
                other => return other,
            }
        }
        unreachable!("the last attempt returns")
    }

    async fn send_once(&self, method: Method, path: &str, body: &Value, attempt: u32) -> Result<Value, Failure> {
        let (url, backoff) =
            (format!("{}/{path}", self.base), |seconds: u64| Duration::from_secs(seconds << (attempt - 1)));
        let lost = |error: octocrab::Error| {
            let reason = causes(std::error::Error::source(&error).unwrap_or(&error));
            Failure {
                reason: format!("GitHub cannot be reached: {}", text::clip(&reason, 300)),
                is_refusal: false,
                wait: Some(backoff(1)),
            }
        };
        let response = match method {
            Method::Post => self.client._post(url, Some(body)).await,
            Method::Patch => self.client._patch(url, Some(body)).await,
        };
        let response = response.map_err(lost)?;
        let number = |name: &str| response.headers().get(name)?.to_str().ok()?.parse::<u64>().ok();
        let until_reset = number("x-ratelimit-reset")
            .filter(|_| number("x-ratelimit-remaining") == Some(0))
            .map(|reset| reset.saturating_sub(jiff::Timestamp::now().as_second() as u64).saturating_add(1));
        let (status, stated) =
            (response.status().as_u16(), number("retry-after").or(until_reset).map(Duration::from_secs));
        let reply: Value =
            serde_json::from_str(&self.client.body_to_string(response).await.map_err(lost)?).unwrap_or_default();
        let message = text::clip(reply["message"].as_str().unwrap_or_default(), 300);
        let wait = match status {
            200..300 => return Ok(reply),
            403 | 429 if stated.is_some() => stated,
            403 | 429 if status == 429 || message.to_lowercase().contains("rate limit") => Some(backoff(60)),
            500.. => stated.or(Some(backoff(1))),
            _ => None,
        };
        Err(Failure { reason: format!("GitHub answered {status}: {message}"), is_refusal: wait.is_none(), wait })
    }
}
