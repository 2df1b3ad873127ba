//! All that a page needs to offer an image.

use jlkiln_matrix::pkg::lock::JuliaPin;
use jlkiln_matrix::{Blob, text};
use serde_json::{Value, json};

use super::{Site, versions};
use crate::index::BuildEntry;
use crate::index::table::Row;
use crate::store::layout;

impl Site<'_> {
    /// `None` for a build that failed. `row` is a cell in which it has passed.
    pub(super) fn describe_download(&self, row: &Row<'_>, build: &BuildEntry) -> Option<Value> {
        let download = build.download.as_ref()?;
        let archive = download.archive.sha256;
        let target = &build.target;
        let version = build.version().map(|version| format!("-{version}")).unwrap_or_default();
        let cuda = target.cuda.map(|cuda| format!(" --cuda {cuda}")).unwrap_or_default();
        let describe_part = |part: &Blob| {
            let key = layout::layer(part.sha256);
            json!({ "remote": self.remote_address(&key), "key": key, "sha256": part.sha256 })
        };
        let layers =
            download.layers.iter().map(|it| Value::from_iter(it.iter().map(describe_part)));
        Some(json!({
            "name": target.artifact,
            "kind": build.kind,
            "version": build.version(),
            "pin": versions::pin_of(row, build).map(|pin| pin.to_string()),
            "cuda": target.cuda,
            "is_unreleased": is_unreleased(build),
            "commit": short_commit(build),
            "julia": build.julia,
            "is_windows": target.platform.is_windows(),
            // It names the series, so that `update` can take a later patch release.
            "options": format!(" --julia {}{cuda}", target.julia),
            "folder": format!("{}{version}-{}", target.artifact, &archive.short()[..8]),
            "archive": layout::archive(archive),
            "remote": self.remote_address(&layout::archive(archive)),
            "layers": layers.collect::<Vec<_>>(),
            "attestation": layout::attestation(archive),
            "sha256": archive,
            "size": text::size(download.size()),
            "glibc": download.glibc,
            "reproduced": download.second_build.is_some(),
            "figures": self.histories.figures(build),
        }))
    }
}

/// What a visitor needs to get the very Julia that a sysimage was built with.
pub(super) fn describe_julia(pin: &JuliaPin) -> Value {
    let conda =
        pin.build.as_ref().map(|build| text::quoted(&format!("julia={}={build}", pin.version)));
    json!({ "version": pin.version, "conda": conda, "source": pin.source })
}

pub(super) fn short_commit(build: &BuildEntry) -> Option<&str> {
    build.commit()?.get(..7)
}

/// Whether its version has a release, and that has other code.
pub(super) fn is_unreleased(build: &BuildEntry) -> bool {
    build.is_release() == Some(false)
}
