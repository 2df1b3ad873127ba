//! How a store is reached, apart from its address.

use super::network::Interrupt;

#[derive(Clone, Default)]
pub struct Settings {
    /// Ends downloads, and uploads of files. Small reads and writes still go through, so that a
    /// cancelled job can still say so.
    pub interrupt: Interrupt,
    pub s3: S3Settings,
    pub github: GitHubSettings,
}

#[derive(Clone, Default)]
pub struct GitHubSettings {
    /// The address of an API other than github.com's.
    pub api: Option<String>,
    pub token: Option<String>,
}

/// What is left out here comes from AWS's usual chain of variables and files.
#[derive(Clone, Default)]
pub struct S3Settings {
    /// The address of a server other than AWS.
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub credentials: Option<S3Credentials>,
}

#[derive(Clone)]
pub enum S3Credentials {
    Key {
        id: String,
        secret: String,
    },
    /// A role that a GitHub job assumes. `None` stands for a job that may not ask for its identity.
    GitHubRole {
        role: String,
        identity: Option<IdentityRequest>,
    },
}

/// Where a GitHub job gets the token that says who it is.
#[derive(Clone)]
pub struct IdentityRequest {
    pub url: String,
    pub bearer: String,
}

impl Settings {
    pub fn from_environment() -> Self {
        let endpoint = variable("AWS_ENDPOINT_URL_S3").or_else(|| variable("AWS_ENDPOINT_URL"));
        let credentials = variable("JLKILN_AWS_ROLE")
            .map(|role| S3Credentials::GitHubRole { role, identity: identity_request() });
        let s3 = S3Settings { endpoint, region: None, credentials };
        let token = variable("GITHUB_TOKEN").or_else(|| variable("GH_TOKEN"));
        let github = GitHubSettings { api: variable("GITHUB_API_URL"), token };
        Self { interrupt: Interrupt::default(), s3, github }
    }
}

fn identity_request() -> Option<IdentityRequest> {
    Some(IdentityRequest {
        url: variable("ACTIONS_ID_TOKEN_REQUEST_URL")?,
        bearer: variable("ACTIONS_ID_TOKEN_REQUEST_TOKEN")?,
    })
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
