//! AWS credentials from a GitHub workflow's identity. They are fetched anew as they expire, so a
//! build may take longer than their hour.

use std::time::SystemTime;

use aws_config::{Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, future};
use backon::Retryable;
use serde::Deserialize;

use crate::store::network::{async_client, causes};
use crate::store::{IdentityRequest, READ_RETRIES};

#[derive(Clone)]
pub(super) struct GitHubRole {
    pub role: String,
    pub identity: IdentityRequest,
}

/// AWS would not let this job assume the role.
#[derive(Debug, thiserror::Error)]
#[error(
    "the role cannot be assumed: {reason}. \
     Check that the trust policy of {role} names this repository's subject"
)]
pub(super) struct RoleRefused {
    role: String,
    reason: String,
}

impl GitHubRole {
    pub fn provider(&self, shared: &SdkConfig) -> impl ProvideCredentials + use<> {
        let region = shared.region().cloned().unwrap_or(Region::from_static("us-east-1"));
        let config = aws_sdk_sts::config::Builder::from(shared).region(region).build();
        Provider { role: self.clone(), sts: aws_sdk_sts::Client::from_conf(config) }
    }

    async fn identity(&self) -> Result<String, Box<dyn std::error::Error + Send + Sync>> {
        #[derive(Deserialize)]
        struct Reply {
            value: String,
        }
        let url = format!("{}&audience=sts.amazonaws.com", self.identity.url);
        let request = async_client()?.get(url).bearer_auth(&self.identity.bearer);
        let body = request.send().await?.error_for_status()?.bytes().await?;
        Ok(serde_json::from_slice::<Reply>(&body)?.value)
    }
}

struct Provider {
    role: GitHubRole,
    sts: aws_sdk_sts::Client,
}

impl std::fmt::Debug for Provider {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.role.role)
    }
}

impl Provider {
    async fn assume(&self) -> Result<Credentials, CredentialsError> {
        let identity = (|| self.role.identity()).retry(READ_RETRIES).sleep(tokio::time::sleep);
        let token = identity.await.map_err(CredentialsError::provider_error)?;
        let request = self
            .sts
            .assume_role_with_web_identity()
            .role_arn(&self.role.role)
            .role_session_name("jlkiln");
        let reply = request.web_identity_token(token).send().await.map_err(|error| {
            let status = error.raw_response().map(|response| response.status());
            if !status.is_some_and(|status| status.is_client_error()) {
                return CredentialsError::provider_error(error);
            }
            let role = self.role.role.clone();
            CredentialsError::provider_error(RoleRefused { role, reason: causes(&error) })
        })?;
        let given = reply
            .credentials
            .ok_or_else(|| CredentialsError::provider_error("STS gave no credentials"))?;
        let expiry = SystemTime::try_from(given.expiration).ok();
        Ok(Credentials::new(
            given.access_key_id,
            given.secret_access_key,
            Some(given.session_token),
            expiry,
            "GitHub",
        ))
    }
}

impl ProvideCredentials for Provider {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(self.assume())
    }
}
