//! Uploading a large file in parts, several at once.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use aws_sdk_s3::types::{CompletedMultipartUpload, CompletedPart};

use super::{S3, file_part};
use crate::Result;
use crate::store::layout;
use crate::store::network::{self, Interrupt};

pub(super) const PART_SIZE: u64 = 16 << 20;
const MAX_PARTS: u64 = 10_000;
const PARALLEL_PARTS: usize = 4;

struct Upload<'a> {
    s3: &'a S3,
    key: &'a str,
    id: String,
    file: &'a Path,
    size: u64,
    /// The index of the next part that no thread has taken.
    next_part: AtomicU64,
    interrupt: &'a Interrupt,
}

pub(super) fn put(s3: &S3, key: &str, file: &Path, size: u64, interrupt: &Interrupt) -> Result<()> {
    let create = s3
        .client()
        .create_multipart_upload()
        .bucket(&s3.bucket)
        .key(s3.name(key))
        .content_type(layout::content_type(key))
        .cache_control(layout::cache_control(key));
    let created = interrupt.block_on(create.send())?.map_err(|error| s3.failed(key, &error))?;
    let id = created.upload_id.unwrap_or_default();
    let upload = Upload { s3, key, id, file, size, next_part: AtomicU64::new(0), interrupt };
    let completed = upload.send_all().and_then(|parts| upload.complete(parts));
    completed.inspect_err(|_| upload.abort())
}

impl Upload<'_> {
    fn send_all(&self) -> Result<Vec<CompletedPart>> {
        std::thread::scope(|scope| {
            let senders = [(); PARALLEL_PARTS].map(|()| scope.spawn(|| self.send_some()));
            let mut parts = Vec::new();
            for sender in senders {
                parts.extend(sender.join().expect("a sender does not panic")?);
            }
            parts.sort_by_key(CompletedPart::part_number);
            Ok(parts)
        })
    }

    /// Sends parts until none is left.
    fn send_some(&self) -> Result<Vec<CompletedPart>> {
        let part_size = PART_SIZE.max(self.size.div_ceil(MAX_PARTS));
        let mut sent = Vec::new();
        loop {
            let index = self.next_part.fetch_add(1, Ordering::Relaxed);
            let offset = index * part_size;
            if offset >= self.size {
                return Ok(sent);
            }
            let number = index as i32 + 1;
            let request = self
                .s3
                .client()
                .upload_part()
                .bucket(&self.s3.bucket)
                .key(self.s3.name(self.key))
                .upload_id(&self.id)
                .part_number(number)
                .body(file_part(self.file, offset, part_size.min(self.size - offset))?);
            let reply = self.interrupt.block_on(request.send())?;
            let part = reply.map_err(|error| self.s3.failed(self.key, &error))?;
            sent.push(CompletedPart::builder().part_number(number).set_e_tag(part.e_tag).build());
        }
    }

    fn complete(&self, parts: Vec<CompletedPart>) -> Result<()> {
        let request = self
            .s3
            .client()
            .complete_multipart_upload()
            .bucket(&self.s3.bucket)
            .key(self.s3.name(self.key))
            .upload_id(&self.id)
            .multipart_upload(CompletedMultipartUpload::builder().set_parts(Some(parts)).build());
        let reply = self.interrupt.block_on(request.send())?;
        reply.map(drop).map_err(|error| self.s3.failed(self.key, &error))
    }

    /// An unfinished upload is billed until it is aborted.
    fn abort(&self) {
        let request = self
            .s3
            .client()
            .abort_multipart_upload()
            .bucket(&self.s3.bucket)
            .key(self.s3.name(self.key))
            .upload_id(&self.id);
        let _ = network::block_on(request.send());
    }
}
