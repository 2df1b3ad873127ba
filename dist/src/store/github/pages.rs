//! GitHub Pages, which serves a branch to the store's users.

use serde::Deserialize;
use serde_json::Value;

use super::PAGES_BRANCH;
use super::api::{Api, Method};
use crate::store::is_unprotected;
use crate::{Error, Result};

#[derive(Deserialize)]
struct Pages {
    html_url: Option<String>,
    build_type: Option<String>,
    source: Option<Source>,
}

#[derive(Deserialize)]
struct Source {
    branch: String,
    path: String,
}

impl Pages {
    fn serves_the_branch(&self) -> bool {
        let is_top = |source: &Source| source.branch == PAGES_BRANCH && source.path == "/";
        self.build_type.as_deref() != Some("workflow") && self.source.as_ref().is_some_and(is_top)
    }
}

/// Where the site is, or else where it will be once it is turned on.
pub(super) fn address(api: &Api, owner: &str, name: &str) -> String {
    let host = format!("{}.github.io", owner.to_ascii_lowercase());
    match api.find::<Pages>("/pages").ok().flatten().and_then(|pages| pages.html_url) {
        // GitHub gives `http://` for a domain of the user's own, unless HTTPS is enforced there.
        Some(address) if is_unprotected(&address) => {
            address.trim_end_matches('/').replacen("http://", "https://", 1)
        }
        Some(address) => address.trim_end_matches('/').into(),
        None if name.eq_ignore_ascii_case(&host) => format!("https://{host}"),
        None => format!("https://{host}/{name}"),
    }
}

/// A commit that a workflow's own token made does not start a build of the site.
pub(super) fn rebuild(api: &Api, repository_url: &str) -> Result<()> {
    let not_rebuilt = |reason: String| {
        let advice = "A workflow's job needs `pages: write`.";
        Error::Denied(format!("Pages was not asked to serve it. {reason}. {advice}"))
    };
    let pages = api.find::<Pages>("/pages").map_err(|error| not_rebuilt(error.reason))?;
    if !pages.is_some_and(|pages| pages.serves_the_branch()) {
        return Err(Error::Invalid(format!(
            "Pages does not serve it yet. At {repository_url}/settings/pages, \
             choose \"Deploy from a branch\", with `{PAGES_BRANCH}` and `/ (root)`."
        )));
    }
    let asked = api.send(Method::POST, "/pages/builds", &Value::Null);
    asked.map(drop).map_err(|error| not_rebuilt(error.reason))
}
