//! S3 and the stores that speak its protocol.

use std::io::{self, Read};
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region};
use aws_sdk_s3::Client;
use aws_sdk_s3::config::http::HttpResponse;
use aws_sdk_s3::config::{ProvideCredentials, RequestChecksumCalculation, ResponseChecksumValidation};
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_s3::primitives::{ByteStream, Length};
use aws_sdk_s3::types::{CompletedMultipartUpload, CompletedPart};
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};
use jiff::Timestamp;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::runtime::Runtime;

use super::oidc::GitHubRole;
use super::{Backend, Body, Condition, Listed, Opened, causes, layout};
use crate::{Error, Result};

const PART_SIZE: u64 = 16 << 20;
const MAX_PARTS: u64 = 10_000;
const PARALLEL_PARTS: usize = 4;
const STALL: Duration = Duration::from_secs(30);

pub(super) struct S3 {
    bucket: String,
    prefix: String,
    role: Option<GitHubRole>,
    client: OnceLock<Client>,
    runtime: Arc<Runtime>,
}

fn status<E>(error: &SdkError<E, HttpResponse>) -> Option<u16> {
    error.raw_response().map(|response| response.status().as_u16())
}

fn custom_endpoint() -> Option<String> {
    ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"].into_iter().find_map(|name| std::env::var(name).ok())
}

impl S3 {
    /// `address` is `bucket/prefix`.
    pub fn new(address: &str) -> Result<Self> {
        let (bucket, prefix) = address.split_once('/').unwrap_or((address, ""));
        if bucket.is_empty() {
            return Err(Error::Invalid("an S3 store needs a bucket, as in s3://bucket/prefix.".into()));
        }
        Ok(Self {
            bucket: bucket.into(),
            prefix: if prefix.is_empty() { String::new() } else { format!("{prefix}/") },
            role: GitHubRole::from_environment()?,
            client: OnceLock::new(),
            runtime: Arc::new(tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?),
        })
    }

    /// Uses a workflow's role, or else AWS's usual chain of credentials. With none, it can still read a public bucket.
    fn client(&self) -> &Client {
        self.client.get_or_init(|| {
            let loader = || {
                let http = aws_smithy_http_client::Builder::new().tls_provider(Provider::Rustls(CryptoMode::Ring));
                let timeouts = TimeoutConfig::builder().connect_timeout(STALL).read_timeout(10 * STALL).build();
                aws_config::defaults(BehaviorVersion::latest())
                    .http_client(http.build_https())
                    .timeout_config(timeouts)
                    .retry_config(
                        RetryConfig::standard().with_max_attempts(5).with_initial_backoff(Duration::from_millis(200)),
                    )
            };
            let shared = self.runtime.block_on(async {
                if let Some(role) = &self.role {
                    let provider = role.provider(&loader().no_credentials().load().await);
                    return loader().credentials_provider(provider).load().await;
                }
                let shared = loader().load().await;
                match shared.credentials_provider() {
                    Some(provider) if provider.provide_credentials().await.is_ok() => shared,
                    _ => loader().no_credentials().load().await,
                }
            });
            let custom = shared.endpoint_url().is_some() || custom_endpoint().is_some();
            let config = aws_sdk_s3::config::Builder::from(&shared)
                .region(shared.region().cloned().unwrap_or(Region::from_static("us-east-1")))
                .force_path_style(custom)
                // Several stores reject or garble the SDK's checksums, and every object has a signed digest anyway.
                .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
                .response_checksum_validation(ResponseChecksumValidation::WhenRequired);
            Client::from_conf(config.build())
        })
    }

    fn name(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    fn failed<E: ProvideErrorMetadata + std::error::Error + 'static>(
        &self,
        key: &str,
        error: &SdkError<E, HttpResponse>,
    ) -> Error {
        let place = format!("s3://{}/{}", self.bucket, self.name(key));
        let said = format!("{} ({})", error.code().unwrap_or("no code"), error.message().unwrap_or("no message"));
        match (status(error), error.code()) {
            (_, Some("NoSuchBucket")) => {
                Error::Invalid(format!("the bucket {} does not exist. Create it first.", self.bucket))
            }
            (Some(301), _) | (_, Some("AuthorizationHeaderMalformed")) => {
                Error::Invalid(format!("{place}: {said}. Set AWS_REGION to the bucket's region."))
            }
            (Some(401 | 403), _) | (_, Some("ExpiredToken" | "InvalidToken")) => Error::Denied(format!(
                "{place}: {said}. Check the AWS credentials, and that they may get, put, list and delete under this prefix."
            )),
            (Some(status), _) => Error::Unavailable(format!("{place} answered {status}: {said}")),
            (None, _) if causes(error).contains(GitHubRole::REFUSED) => {
                Error::Denied(format!("{place}: {}", causes(error)))
            }
            (None, _) => Error::Unavailable(format!("cannot reach {place}: {}", causes(error))),
        }
    }

    /// A part of a file, read from disk as it is sent, and again for each retry.
    fn stream(&self, file: &Path, offset: u64, length: u64) -> Result<ByteStream> {
        let builder =
            ByteStream::read_from().path(file).offset(offset).length(Length::Exact(length)).buffer_size(1 << 18);
        Ok(self.runtime.block_on(builder.build()).map_err(io::Error::other)?)
    }

    fn put_in_parts(&self, key: &str, file: &Path, size: u64) -> Result<()> {
        let (client, name) = (self.client(), self.name(key));
        let create = client.create_multipart_upload().bucket(&self.bucket).key(&name);
        let create = create.content_type(layout::content_type(key)).cache_control(layout::cache_control(key));
        let upload =
            self.runtime.block_on(create.send()).map_err(|e| self.failed(key, &e))?.upload_id.unwrap_or_default();
        let part_size = PART_SIZE.max(size.div_ceil(MAX_PARTS));
        let waiting = Mutex::new(0..size.div_ceil(part_size));
        let send_parts = || {
            let mut sent = Vec::new();
            // The lock is released before the part is sent.
            while let Some(index) = { waiting.lock().expect("no holder panics").next() } {
                let (offset, number) = (index * part_size, index as i32 + 1);
                let request =
                    client.upload_part().bucket(&self.bucket).key(&name).upload_id(&upload).part_number(number);
                let request = request.body(self.stream(file, offset, part_size.min(size - offset))?);
                let part = self.runtime.block_on(request.send()).map_err(|e| self.failed(key, &e))?;
                sent.push(CompletedPart::builder().part_number(number).set_e_tag(part.e_tag).build());
            }
            Ok(sent)
        };
        let sent: Result<Vec<Vec<CompletedPart>>> = std::thread::scope(|scope| {
            let senders: Vec<_> = (0..PARALLEL_PARTS).map(|_| scope.spawn(send_parts)).collect();
            senders.into_iter().map(|sender| sender.join().expect("a sender does not panic")).collect()
        });
        let completed = sent.and_then(|sent| {
            let mut parts = sent.concat();
            parts.sort_by_key(CompletedPart::part_number);
            let request = client.complete_multipart_upload().bucket(&self.bucket).key(&name).upload_id(&upload);
            let request = request.multipart_upload(CompletedMultipartUpload::builder().set_parts(Some(parts)).build());
            self.runtime.block_on(request.send()).map(drop).map_err(|e| self.failed(key, &e))
        });
        // An unfinished upload is billed until it is aborted.
        let abort = client.abort_multipart_upload().bucket(&self.bucket).key(&name).upload_id(&upload);
        completed.inspect_err(|_| _ = self.runtime.block_on(abort.send()))
    }
}

struct Blocking<R> {
    body: R,
    runtime: Arc<Runtime>,
}

impl<R: AsyncRead + Unpin> Read for Blocking<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.runtime.block_on(async { tokio::time::timeout(STALL, self.body.read(buffer)).await? })
    }
}

impl Backend for S3 {
    fn open(&self, key: &str, offset: u64) -> Result<Option<Opened>> {
        let request = self.client().get_object().bucket(&self.bucket).key(self.name(key));
        match self.runtime.block_on(request.set_range((offset > 0).then(|| format!("bytes={offset}-"))).send()) {
            Ok(object) => Ok(Some(Opened {
                offset: if object.content_range.is_some() { offset } else { 0 },
                etag: object.e_tag,
                reader: Box::new(Blocking {
                    body: Box::pin(object.body.into_async_read()),
                    runtime: Arc::clone(&self.runtime),
                }),
            })),
            Err(error) if offset > 0 && status(&error) == Some(416) => self.open(key, 0),
            // A caller who may not list the bucket is told `AccessDenied` for a key that is missing.
            Err(error) if matches!(error.code(), Some("NoSuchKey" | "NotFound" | "AccessDenied")) => Ok(None),
            Err(error) => Err(self.failed(key, &error)),
        }
    }

    fn put(&self, key: &str, body: Body<'_>, condition: Condition<'_>) -> Result<bool> {
        let body = match body {
            Body::Bytes(bytes) => ByteStream::from(bytes.to_vec()),
            Body::File(file) => match fs_err::metadata(file)?.len() {
                size if size > PART_SIZE && matches!(condition, Condition::Always) => {
                    return self.put_in_parts(key, file, size).map(|()| true);
                }
                size => self.stream(file, 0, size)?,
            },
        };
        let request = self.client().put_object().bucket(&self.bucket).key(self.name(key)).body(body);
        let request = request.content_type(layout::content_type(key)).cache_control(layout::cache_control(key));
        let request = match condition {
            Condition::Always => request,
            Condition::Absent => request.if_none_match("*"),
            Condition::Unchanged(revision) => request.if_match(&revision.0),
        };
        // AWS answers 409 when another write is under way, and 404 when the object to replace has gone.
        let lost = |status| matches!(status, 404 | 409 | 412) && !matches!(condition, Condition::Always);
        match self.runtime.block_on(request.send()) {
            Ok(_) => Ok(true),
            Err(error) if status(&error).is_some_and(lost) && error.code() != Some("NoSuchBucket") => Ok(false),
            Err(error) => Err(self.failed(key, &error)),
        }
    }

    fn list(&self, prefix: &str) -> Result<Vec<Listed>> {
        let mut pages =
            self.client().list_objects_v2().bucket(&self.bucket).prefix(self.name(prefix)).into_paginator().send();
        let mut found = Vec::new();
        while let Some(page) = self.runtime.block_on(pages.next()) {
            found.extend(page.map_err(|e| self.failed(prefix, &e))?.contents().iter().filter_map(|object| {
                Some(Listed {
                    key: object.key()?.strip_prefix(&self.prefix)?.into(),
                    size: object.size()?.try_into().ok()?,
                    modified: Timestamp::from_second(object.last_modified()?.secs()).ok()?,
                })
            }));
        }
        Ok(found)
    }

    fn public_address(&self) -> Option<String> {
        let address = match custom_endpoint() {
            Some(endpoint) => format!("{}/{}/{}", endpoint.trim_end_matches('/'), self.bucket, self.prefix),
            None => format!("https://{}.s3.amazonaws.com/{}", self.bucket, self.prefix),
        };
        Some(address.trim_end_matches('/').into())
    }

    fn delete(&self, key: &str) -> Result<()> {
        let request = self.client().delete_object().bucket(&self.bucket).key(self.name(key));
        self.runtime.block_on(request.send()).map(drop).map_err(|e| self.failed(key, &e))
    }
}
