//! The repository `owner/repo` on loopback, written from GitHub's documentation: its REST API, its
//! downloads and its Pages site.
//!
//! The token `write` may do all that a publisher does. Any other may only read.

mod git;
mod releases;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use jlkiln_dist::store::{GitHubSettings, Settings, Store};
use jlkiln_matrix::Digest;
use serde_json::{Value, json};

pub use self::git::Git;
pub use self::releases::Releases;
use crate::web::{self, Request, Server};

/// What a workflow's token may use in an hour. A `304` does not count.
const HOURLY_LIMIT: usize = 1000;

pub struct GitHub {
    pub server: Server,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    address: String,
    pub git: Git,
    pub releases: Releases,
    pub is_private: bool,
    pub has_pages: bool,
    /// The address that Pages reports, if it is not this server's.
    pub pages_domain: Option<&'static str>,
    /// The commit that Pages last built. A workflow's own commits do not change it.
    deployed: Option<String>,
    pub calls_left: usize,
    /// How many calls made or changed something. GitHub allows 80 a minute.
    pub writes: usize,
    /// After a write, so many reads of each branch and of the release still give what was before it.
    pub stale_reads: usize,
    /// For each of those paths, its last true answer, and how many more reads get that.
    behind: BTreeMap<Vec<String>, (Reply, usize)>,
}

struct Call {
    method: String,
    path: Vec<String>,
    query: String,
    accept: String,
    body: Vec<u8>,
}

#[derive(Clone)]
struct Reply {
    status: u16,
    headers: Vec<(&'static str, String)>,
    body: Vec<u8>,
}

impl Call {
    fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    fn parameter(&self, name: &str) -> Option<&str> {
        self.query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }
}

impl Reply {
    fn bytes(status: u16, body: Vec<u8>) -> Self {
        Self { status, headers: Vec::new(), body }
    }

    fn json(status: u16, value: Value) -> Self {
        Self::bytes(status, value.to_string().into())
    }

    fn error(status: u16, message: &str) -> Self {
        Self::json(status, json!({ "message": message }))
    }

    fn not_found() -> Self {
        Self::error(404, "Not Found")
    }

    fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }
}

impl GitHub {
    pub fn start() -> Self {
        let state = Arc::new(Mutex::new(State { calls_left: HOURLY_LIMIT, ..State::default() }));
        let shared = Arc::clone(&state);
        let server = Server::start(move |mut request| {
            let Reply { status, headers, body } =
                shared.lock().expect("a lock").answer(&mut request);
            let headers: Vec<_> =
                headers.iter().map(|(name, value)| (*name, value.as_str())).collect();
            web::reply(request, status, &headers, body);
        });
        state.lock().expect("a lock").address = server.url.clone();
        Self { server, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a lock")
    }

    /// The store in `folder`, as the holder of `token` has it.
    pub fn store(&self, folder: &str, token: &str) -> Store {
        let github =
            GitHubSettings { api: Some(self.server.url.clone()), token: Some(token.into()) };
        let settings = Settings { github, ..Settings::default() };
        Store::open_with(&format!("github://owner/repo/{folder}"), &settings).expect("a store")
    }

    /// Where users read the store in `folder`.
    pub fn site(&self, folder: &str) -> String {
        format!("{}/site/{folder}", self.server.url)
    }
}

impl State {
    fn answer(&mut self, request: &mut Request) -> Reply {
        let url = request.url().to_owned();
        let (path, query) = url.split_once('?').unwrap_or((&url, ""));
        let call = Call {
            method: request.method().to_string(),
            path: path.split('/').skip(1).map(String::from).collect(),
            query: query.into(),
            accept: web::header(request, "Accept").unwrap_or_default(),
            body: web::body(request),
        };
        let path: Vec<&str> = call.path.iter().map(String::as_str).collect();
        match &path[..] {
            ["repos", "owner", "repo", rest @ ..] => self.limited(request, &call, rest),
            ["owner", "repo", "releases", "download", tag, name] => Reply::bytes(302, Vec::new())
                .with("Location", format!("{}/assets/{tag}/{name}", self.address)),
            ["assets", tag, name] => {
                self.releases.download(tag, name, web::header(request, "Range"))
            }
            ["site", file @ ..] => {
                let commit = self.deployed.as_ref().filter(|_| self.has_pages);
                let content = commit.and_then(|commit| self.git.file(commit, &file.join("/")));
                content.map_or_else(Reply::not_found, |bytes| Reply::bytes(200, bytes.into()))
            }
            _ => Reply::not_found(),
        }
    }

    fn limited(&mut self, request: &Request, call: &Call, path: &[&str]) -> Reply {
        if self.calls_left == 0 {
            let reset = jiff::Timestamp::now().as_second() + 1790;
            let refusal = Reply::error(403, "API rate limit exceeded for installation.");
            return refusal.with("x-ratelimit-remaining", 0).with("x-ratelimit-reset", reset);
        }
        let is_write = call.method != "GET";
        let may_write =
            web::header(request, "Authorization").is_some_and(|it| it == "Bearer write");
        if is_write && !may_write || web::header(request, "User-Agent").is_none() {
            return Reply::error(403, "Resource not accessible by integration");
        }
        if is_write && web::header(request, "Content-Length").is_none() {
            return Reply::error(400, "Bad Content-Length");
        }
        let reply = self.api(call, path);
        let reply = self.with_lag(call, path, reply);
        let tag = format!("\"{}\"", Digest::of(&reply.body));
        if reply.status == 200 && web::header(request, "If-None-Match").is_some_and(|it| it == tag)
        {
            return Reply::bytes(304, Vec::new());
        }
        self.calls_left -= 1;
        self.writes += usize::from(is_write);
        reply.with("ETag", tag)
    }

    fn with_lag(&mut self, call: &Call, path: &[&str], reply: Reply) -> Reply {
        if call.method != "GET" || !matches!(path, ["git", "ref", ..] | ["releases", "tags", _]) {
            return reply;
        }
        let fresh = (reply.clone(), self.stale_reads);
        let (former, reads_left) = self.behind.entry(call.path.clone()).or_insert(fresh.clone());
        if former.body != reply.body && *reads_left > 0 {
            *reads_left -= 1;
            return former.clone();
        }
        self.behind.insert(call.path.clone(), fresh);
        reply
    }

    fn api(&mut self, call: &Call, path: &[&str]) -> Reply {
        let address = &self.address;
        match (call.method.as_str(), path) {
            ("GET", []) => Reply::json(
                200,
                json!({ "html_url": format!("{address}/owner/repo"), "private": self.is_private }),
            ),
            ("GET", ["pages"]) if self.has_pages => {
                let site = self.pages_domain.map_or(format!("{address}/site/"), Into::into);
                let source = json!({ "branch": "gh-pages", "path": "/" });
                Reply::json(
                    200,
                    json!({ "html_url": site, "build_type": "legacy", "source": source }),
                )
            }
            ("POST", ["pages", "builds"]) if self.has_pages => {
                self.deployed = self.git.branches.get("gh-pages").cloned();
                Reply::json(201, json!({ "status": "queued" }))
            }
            ("POST", ["check-runs"]) => Reply::json(201, json!({ "id": 7 })),
            (_, ["git" | "commits", ..]) => self.git.answer(call, path),
            (_, ["releases", rest @ ..]) => self.releases.answer(call, rest, address),
            _ => Reply::not_found(),
        }
    }
}
