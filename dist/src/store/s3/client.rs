//! Setting up the client: its server, its region and its credentials.

use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, ConfigLoader, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_sdk_s3::Client;
use aws_sdk_s3::config::{
    ProvideCredentials, RequestChecksumCalculation, ResponseChecksumValidation,
};
use aws_smithy_http_client::Connector;
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::Provider;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;

use super::oidc::GitHubRole;
use crate::store::{S3Credentials, S3Settings};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// It covers the upload of a whole part, since the server answers only then.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(300);

pub(super) async fn connect(settings: &S3Settings) -> Client {
    let shared = with_credentials(settings).await;
    let mut config = aws_sdk_s3::config::Builder::from(&shared)
        .region(shared.region().cloned().unwrap_or(Region::from_static("us-east-1")))
        .force_path_style(shared.endpoint_url().is_some() || settings.endpoint.is_some())
        // Several stores reject or garble the SDK's checksums, and every object has a signed
        // digest.
        .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
        .response_checksum_validation(ResponseChecksumValidation::WhenRequired);
    if let Some(endpoint) = &settings.endpoint {
        config = config.endpoint_url(endpoint);
    }
    Client::from_conf(config.build())
}

/// With no credentials at all, a public bucket can still be read.
async fn with_credentials(settings: &S3Settings) -> SdkConfig {
    let anonymous = || loader(settings).no_credentials().load();
    match settings.credentials.clone() {
        Some(S3Credentials::Key { id, secret }) => {
            let credentials = Credentials::new(id, secret, None, None, "jlkiln");
            loader(settings).credentials_provider(credentials).load().await
        }
        Some(S3Credentials::GitHubRole { role, identity: Some(identity) }) => {
            let provider = GitHubRole { role, identity }.provider(&anonymous().await);
            loader(settings).credentials_provider(provider).load().await
        }
        _ => {
            let usual = loader(settings).load().await;
            match usual.credentials_provider() {
                Some(provider) if provider.provide_credentials().await.is_ok() => usual,
                _ => anonymous().await,
            }
        }
    }
}

fn loader(settings: &S3Settings) -> ConfigLoader {
    let http = aws_smithy_http_client::Builder::new().build_with_connector_fn(|limits, runtime| {
        let mut connector = Connector::builder().proxy_config(ProxyConfig::from_env());
        connector.set_connector_settings(limits.cloned());
        connector.set_sleep_impl(runtime.and_then(|runtime| runtime.sleep_impl()));
        connector.tls_provider(Provider::Rustls(CryptoMode::AwsLc)).build()
    });
    let timeouts =
        TimeoutConfig::builder().connect_timeout(CONNECT_TIMEOUT).read_timeout(ANSWER_TIMEOUT);
    let retries = RetryConfig::standard()
        .with_max_attempts(5)
        .with_initial_backoff(Duration::from_millis(200));
    let loader = aws_config::defaults(BehaviorVersion::latest())
        .http_client(http)
        .timeout_config(timeouts.build())
        .retry_config(retries);
    match &settings.region {
        Some(region) => loader.region(Region::new(region.clone())),
        None => loader,
    }
}
