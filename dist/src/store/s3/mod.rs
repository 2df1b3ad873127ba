//! S3 and the stores that speak its protocol.

mod client;
mod multipart;
mod oidc;

use std::io::{self, Read};
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use aws_sdk_s3::Client;
use aws_sdk_s3::config::http::HttpResponse;
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_s3::primitives::{ByteStream, Length};
use jiff::Timestamp;
use tokio::io::{AsyncRead, AsyncReadExt};

use self::oidc::RoleRefused;
use super::network::{self, Interrupt, causes};
use super::{Body, Condition, Listed, Lookup, Opened, S3Credentials, S3Settings, Storage, layout};
use crate::{Error, Result};

pub(super) struct S3 {
    bucket: String,
    prefix: String,
    settings: S3Settings,
    /// Made at first use, since finding credentials may take seconds.
    client: OnceLock<Client>,
    /// Whether a deletion has only hidden its object.
    keeps_versions: AtomicBool,
}

fn status<E>(error: &SdkError<E, HttpResponse>) -> Option<u16> {
    error.raw_response().map(|response| response.status().as_u16())
}

fn is_role_refused(error: &(dyn std::error::Error + 'static)) -> bool {
    error.is::<RoleRefused>() || error.source().is_some_and(is_role_refused)
}

/// A part of a file. It is read from disk as it is sent, and again for each retry.
fn file_part(file: &Path, offset: u64, length: u64) -> Result<ByteStream> {
    let part = ByteStream::read_from().path(file).offset(offset).length(Length::Exact(length));
    Ok(network::block_on(part.buffer_size(1 << 18).build()).map_err(io::Error::other)?)
}

impl S3 {
    /// `address` is `bucket/prefix`.
    pub fn new(address: &str, settings: &S3Settings) -> Result<Self> {
        let (bucket, prefix) = address.split_once('/').unwrap_or((address, ""));
        if bucket.is_empty() {
            return Err(Error::Invalid(
                "an S3 store needs a bucket, as in s3://bucket/prefix.".into(),
            ));
        }
        if address.contains('@') && bucket.contains(':') {
            let advice = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead.";
            return Err(Error::Invalid(format!("an S3 address takes no credentials. {advice}")));
        }
        if let Some(S3Credentials::GitHubRole { identity: None, .. }) = settings.credentials {
            let fault = "an AWS role is named, but this job has no identity";
            return Err(Error::Invalid(format!("{fault}. Give it `id-token: write`.")));
        }
        Ok(Self {
            bucket: bucket.into(),
            prefix: if prefix.is_empty() { String::new() } else { format!("{prefix}/") },
            settings: settings.clone(),
            client: OnceLock::new(),
            keeps_versions: AtomicBool::new(false),
        })
    }

    fn client(&self) -> &Client {
        self.client.get_or_init(|| network::block_on(client::connect(&self.settings)))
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
        let said = format!(
            "{} ({})",
            error.code().unwrap_or("no code"),
            error.message().unwrap_or("no message")
        );
        match (status(error), error.code()) {
            (_, Some("NoSuchBucket")) => Error::Invalid(format!(
                "the bucket {} does not exist. Create it first.",
                self.bucket
            )),
            (Some(301), _) | (_, Some("AuthorizationHeaderMalformed")) => {
                Error::Invalid(format!("{place}: {said}. Set AWS_REGION to the bucket's region."))
            }
            (Some(401 | 403), _) | (_, Some("ExpiredToken" | "InvalidToken")) => {
                Error::Denied(format!(
                    "{place}: {said}. Check the AWS credentials, \
                 and that they may get, put, list and delete under this prefix."
                ))
            }
            (Some(status), _) => Error::Unavailable(format!("{place} answered {status}: {said}")),
            (None, _) if is_role_refused(error) => {
                Error::Denied(format!("{place}: {}", causes(error)))
            }
            (None, _) => Error::Unavailable(format!("cannot reach {place}: {}", causes(error))),
        }
    }
}

struct BodyReader<R> {
    body: R,
    interrupt: Interrupt,
}

impl<R: AsyncRead + Unpin> Read for BodyReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.interrupt.read(self.body.read(buffer))
    }
}

impl Storage for S3 {
    fn open(&self, key: &str, offset: u64, interrupt: &Interrupt) -> Result<Lookup> {
        let mut request = self.client().get_object().bucket(&self.bucket).key(self.name(key));
        if offset > 0 {
            request = request.range(format!("bytes={offset}-"));
        }
        match interrupt.block_on(request.send())? {
            Ok(object) => Ok(Lookup::Found(Opened {
                offset: if object.content_range.is_some() { offset } else { 0 },
                etag: object.e_tag,
                reader: Box::new(BodyReader {
                    body: Box::pin(object.body.into_async_read()),
                    interrupt: interrupt.clone(),
                }),
            })),
            Err(error) if offset > 0 && status(&error) == Some(416) => self.open(key, 0, interrupt),
            Err(error) => match error.code() {
                Some("NoSuchKey" | "NotFound") => Ok(Lookup::Missing),
                Some(code @ "AccessDenied") => Ok(Lookup::Forbidden(code.into())),
                _ => Err(self.failed(key, &error)),
            },
        }
    }

    fn put(
        &self,
        key: &str,
        body: Body<'_>,
        condition: Condition<'_>,
        interrupt: &Interrupt,
    ) -> Result<bool> {
        let body = match body {
            Body::Bytes(bytes) => ByteStream::from(bytes.to_vec()),
            Body::File(file) => match fs_err::metadata(file)?.len() {
                size if size > multipart::PART_SIZE && matches!(condition, Condition::Always) => {
                    return multipart::put(self, key, file, size, interrupt).map(|()| true);
                }
                size => file_part(file, 0, size)?,
            },
        };
        let request =
            self.client().put_object().bucket(&self.bucket).key(self.name(key)).body(body);
        let request = request
            .content_type(layout::content_type(key))
            .cache_control(layout::cache_control(key));
        let request = match condition {
            Condition::Always => request,
            Condition::Absent => request.if_none_match("*"),
            Condition::Unchanged(revision) => request.if_match(&revision.0),
        };
        // AWS answers 409 when another write is under way, and 404 when the object to replace has
        // gone.
        let lost =
            |status| matches!(status, 404 | 409 | 412) && !matches!(condition, Condition::Always);
        match interrupt.block_on(request.send())? {
            Ok(_) => Ok(true),
            Err(error)
                if status(&error).is_some_and(lost) && error.code() != Some("NoSuchBucket") =>
            {
                Ok(false)
            }
            Err(error) => Err(self.failed(key, &error)),
        }
    }

    fn list(&self, prefix: &str) -> Result<Vec<Listed>> {
        let mut pages = self
            .client()
            .list_objects_v2()
            .bucket(&self.bucket)
            .prefix(self.name(prefix))
            .into_paginator()
            .send();
        let mut found = Vec::new();
        while let Some(page) = network::block_on(pages.next()) {
            let page = page.map_err(|error| self.failed(prefix, &error))?;
            found.extend(page.contents().iter().filter_map(|object| {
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
        let address = match &self.settings.endpoint {
            Some(endpoint) => {
                format!("{}/{}/{}", endpoint.trim_end_matches('/'), self.bucket, self.prefix)
            }
            // AWS's certificate does not cover a host name with more dots in it.
            None if self.bucket.contains('.') => {
                let region = self.client().config().region().expect("a client has a region");
                format!("https://s3.{region}.amazonaws.com/{}/{}", self.bucket, self.prefix)
            }
            None => format!("https://{}.s3.amazonaws.com/{}", self.bucket, self.prefix),
        };
        Some(address.trim_end_matches('/').into())
    }

    fn delete(&self, key: &str) -> Result<()> {
        let request = self.client().delete_object().bucket(&self.bucket).key(self.name(key));
        let deleted = network::block_on(request.send()).map_err(|e| self.failed(key, &e))?;
        self.keeps_versions.fetch_or(deleted.delete_marker() == Some(true), Ordering::Relaxed);
        Ok(())
    }

    fn history_of(&self, _key: &str) -> Option<&'static str> {
        self.keeps_versions.load(Ordering::Relaxed).then_some(
            "the bucket keeps the earlier versions of what is deleted. \
             Delete those too, or have a lifecycle rule do it",
        )
    }
}
