//! SLSA provenance for an archive, as an in-toto statement in a DSSE envelope.

use jlkiln_matrix::record::Record;
use jlkiln_matrix::{Blob, Digest};
use serde_json::{Value, json};

use super::dsse::Envelope;
use super::keys::{PublicKey, SecretKey};
use crate::store::{Body, Changes, Store, layout};
use crate::{Refusal, Result};

const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";
/// The one release whose records do not name it.
const FIRST_RELEASE: &str = "0.1.0";

/// Signs and stores the provenance of a passed build. Other records have none. `second` is the
/// record of another machine's build of the same bytes, with its digest.
pub(crate) fn publish(
    changes: &Changes<'_>,
    record: &Record,
    second: Option<(Digest, &Record)>,
    key: &SecretKey,
) -> Result<()> {
    let (Some(job), Some(image)) = (record.build_job(), &record.image) else { return Ok(()) };
    let origin = &job.origin;
    let mut inputs = vec![
        json!({
            "name": "source",
            "digest": { "sha256": job.source.blob.sha256, "gitTree": job.source.tree_sha1 },
        }),
        json!({
            "name": "julia",
            "digest": { "sha256": job.julia.sha256.unwrap_or(job.julia.runtime) },
            "annotations": job.julia,
        }),
    ];
    if let Some(trace) = image.trace() {
        inputs.push(json!({
            "name": "trace",
            "digest": { "sha256": trace.blob.sha256 },
            "annotations": { "gpu": image.gpu_trace.as_ref().map(|trace| &trace.gpu) },
        }));
    }
    // An agent of the first release copied this digest from its submitter.
    if let Some(digest) = record.job.jlkiln_digest().filter(|_| record.jlkiln.is_some()) {
        inputs.push(json!({ "name": "jlkiln", "digest": { "sha256": digest } }));
    }
    if let Some(lock) = origin.lock {
        inputs.push(json!({ "name": "jlkiln.lock", "digest": { "sha256": lock } }));
    }
    if let Some(commit) = &origin.commit {
        let mut input = json!({
            "name": "commit",
            "digest": { "gitCommit": commit },
            "annotations": { "dirty": origin.dirty },
        });
        if let Some(repository) = &origin.repository {
            input["uri"] = format!("git+{repository}").into();
        }
        inputs.push(input);
    }
    let byproducts = Vec::from_iter(second.map(|(digest, second)| {
        json!({
            "name": "second-build",
            "digest": { "sha256": digest },
            "annotations": { "builder": second.builder(), "machine": second.machine },
        })
    }));
    let subject =
        |name: String, blob: Blob| json!({ "name": name, "digest": { "sha256": blob.sha256 } });
    let mut subjects = vec![subject(format!("{}.tar.gz", job.target.artifact), image.archive.blob)];
    subjects.extend(image.archive.parts().map(|part| subject(layout::layer(part.sha256), part)));
    let statement = json!({
        "_type": "https://in-toto.io/Statement/v1",
        "subject": subjects,
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {
            "buildDefinition": {
                "buildType": "urn:jlkiln:build:1",
                "externalParameters": {
                    "project": origin.project,
                    "target": job.target,
                    "options": job.options,
                },
                "internalParameters": {
                    "machine": record.machine,
                    "isolation": record.isolation,
                    "builder": record.builder(),
                    "recipe": image.recipe,
                },
                "resolvedDependencies": inputs,
            },
            "runDetails": {
                "builder": {
                    "id": format!("urn:jlkiln:builder:{}", record.machine.os),
                    "version": { "jlkiln": record.jlkiln.as_deref().unwrap_or(FIRST_RELEASE) },
                },
                "metadata": { "invocationId": record.job.id(), "finishedOn": record.finished },
                "byproducts": byproducts,
            },
        },
    });
    let envelope = Envelope::sign(PAYLOAD_TYPE, &statement, key);
    changes.put(&layout::attestation(image.archive.blob.sha256), Body::Bytes(&envelope.to_bytes()))
}

pub(crate) fn verify(store: &Store, archive: Digest, key: &PublicKey) -> Result<()> {
    let what = layout::attestation(archive);
    let (bytes, _) =
        store.get(&what, 16 << 20)?.ok_or_else(|| Refusal::Missing { key: what.clone() })?;
    let body = Envelope::parse(&what, &bytes)?.open(&what, PAYLOAD_TYPE, key)?;
    let statement: Value = serde_json::from_slice(&body).unwrap_or_default();
    if statement["subject"][0]["digest"]["sha256"] == archive.to_string() {
        Ok(())
    } else {
        Err(Refusal::Malformed { what, reason: "it is about another archive".into() }.into())
    }
}
