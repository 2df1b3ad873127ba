//! The table: for each artifact, a line for each Julia, toolkit and driver, and a column for each
//! system.

use std::collections::{BTreeMap, BTreeSet};

use jlkiln_matrix::plan::Cell;
use jlkiln_matrix::system::cuda;
use jlkiln_matrix::system::os::{Os, Platform};
use jlkiln_matrix::text;
use jlkiln_matrix::version::{Driver, Version};
use serde_json::{Value, json};

use super::download::{is_unreleased, short_commit};
use super::versions::{self, VERSIONS_SHOWN};
use super::{Site, mark, page_of, words};
use crate::Result;
use crate::index::BuildEntry;
use crate::index::table::Row;

/// Keeps a page well under a megabyte.
const CELLS_PER_PAGE: usize = 1500;

fn page_name(number: usize) -> String {
    if number == 1 { "index.html".into() } else { format!("index-{number}.html") }
}

/// The distinct values of one axis, in its own order.
fn choices<T: Ord + ToString>(values: impl Iterator<Item = T>) -> Vec<String> {
    values.collect::<BTreeSet<_>>().iter().map(T::to_string).collect()
}

impl Site<'_> {
    pub(super) fn write_front_pages(&self) -> Result<()> {
        let mut rows: Vec<&Row<'_>> = self.rows.clone();
        rows.sort_by_key(|row| {
            (
                &row.cell.artifact,
                std::cmp::Reverse((&row.cell.julia, row.cell.cuda, &row.cell.driver)),
            )
        });
        let filters = filters(&rows);
        let drivers = rows.iter().filter_map(|row| row.cell.driver.as_ref()).collect();
        let count = rows.len().div_ceil(CELLS_PER_PAGE).max(1);
        for number in 1..=count {
            let rows =
                &rows[(number - 1) * CELLS_PER_PAGE..rows.len().min(number * CELLS_PER_PAGE)];
            let artifacts = rows.chunk_by(|a, b| a.cell.artifact == b.cell.artifact);
            let page = json!({
                "artifacts": artifacts.map(|rows| self.artifact(rows, &drivers)).collect::<Vec<_>>(),
                "filters": filters,
                "cells": self.rows.len(),
                "legend": words::legend(),
                "pages": (1..=count).map(page_name).collect::<Vec<_>>(),
                "number": number,
                "signed": self.index.signed.strftime("%Y-%m-%d %H:%M UTC").to_string(),
                "expires": self.index.expires.strftime("%Y-%m-%d").to_string(),
            });
            self.render(&page_name(number), "front.html", &page)?;
        }
        Ok(())
    }

    fn artifact(&self, rows: &[&Row<'_>], drivers: &BTreeSet<&Driver>) -> Value {
        let systems: BTreeSet<_> = rows.iter().map(|row| &row.cell.os).collect();
        let lines = rows.chunk_by(|a, b| {
            let [a, b] = [a.cell, b.cell];
            (&a.julia, a.cuda, &a.driver) == (&b.julia, b.cuda, &b.driver)
        });
        let foremost = foremost(rows.iter().copied()).map(|(_, build)| build);
        let platforms: BTreeSet<Platform> = systems.iter().map(|os| os.platform()).collect();
        let offers =
            platforms.into_iter().filter_map(|platform| self.platform_offer(rows, platform));
        json!({
            "name": rows[0].cell.artifact,
            "kind": rows.iter().find_map(|row| row.current.build).map(|build| build.kind),
            "version": foremost.and_then(BuildEntry::version),
            "is_unreleased": foremost.is_some_and(is_unreleased),
            "commit": foremost.and_then(short_commit),
            "lines": lines.map(|rows| line(rows, &systems, drivers, foremost)).collect::<Vec<_>>(),
            "offers": offers.collect::<Vec<_>>(),
            "systems": systems,
        })
    }

    /// What the cells of one platform have to download.
    fn platform_offer(&self, rows: &[&Row<'_>], platform: Platform) -> Option<Value> {
        let own = || rows.iter().copied().filter(|row| row.cell.os.platform() == platform);
        let (row, build) = foremost(own())?;
        let offered = own().flat_map(versions::offered).filter_map(BuildEntry::version);
        let offered: BTreeSet<&Version> = offered.collect();
        Some(json!({
            "platform": match platform {
                Platform::LinuxX64 => "Linux",
                Platform::LinuxArm64 => "Linux on Arm",
                Platform::WindowsX64 => "Windows",
            },
            "systems": choices(own().map(|row| &row.cell.os)).join(" "),
            "download": self.describe_download(row, build),
            "versions": Vec::from_iter(offered.into_iter().rev().take(VERSIONS_SHOWN)),
        }))
    }
}

/// The image that most users of `rows` get.
fn foremost<'r, 'a>(
    rows: impl Iterator<Item = &'r Row<'a>>,
) -> Option<(&'r Row<'a>, &'a BuildEntry)> {
    let offered = rows.filter_map(|row| Some((row, row.last_good?.build?)));
    offered.max_by_key(|(_, it)| (it.version(), &it.julia, it.target.cuda))
}

fn filters(rows: &[&Row<'_>]) -> Vec<Value> {
    let cells = || rows.iter().map(|row| row.cell);
    let axes = [
        ("artifact", "Image", choices(cells().map(|cell| &cell.artifact))),
        ("os", "System", choices(cells().map(|cell| &cell.os))),
        ("julia", "Julia", choices(cells().map(|cell| &cell.julia))),
        ("cuda", "CUDA", choices(cells().filter_map(|cell| cell.cuda))),
        ("driver", "Driver", choices(cells().filter_map(|cell| cell.driver.as_ref()))),
        ("status", "Status", choices(rows.iter().map(|row| row.current.status))),
    ];
    let filter =
        |(name, label, choices)| json!({ "name": name, "label": label, "choices": choices });
    axes.into_iter().map(filter).collect()
}

fn line(
    rows: &[&Row<'_>],
    systems: &BTreeSet<&Os>,
    drivers: &BTreeSet<&Driver>,
    foremost: Option<&BuildEntry>,
) -> Value {
    let cell = rows[0].cell;
    let by_system: BTreeMap<_, _> = rows.iter().map(|row| (&row.cell.os, *row)).collect();
    let squares = systems.iter().map(|os| by_system.get(os).map(|row| square(row, foremost)));
    let versions = choices(rows.iter().filter_map(|row| Some(&row.current.build?.julia)));
    json!({
        "julia": cell.julia,
        "version": if versions.len() == 1 { versions[0].clone() } else { cell.julia.to_string() },
        "cuda": cell.cuda,
        "driver": cell.driver,
        "fitting_drivers": choices(drivers.iter().filter(|driver| fits(cell, driver))).join(" "),
        "squares": squares.collect::<Vec<_>>(),
    })
}

/// Whether a visitor whose machine has `driver` wants to see `cell`.
fn fits(cell: &Cell, driver: &Driver) -> bool {
    match (&cell.driver, cell.cuda) {
        (Some(named), _) => named.covers(driver) || driver.covers(named),
        (None, Some(toolkit)) => cuda::driver_conflict(toolkit, driver).is_none(),
        (None, None) => true,
    }
}

/// It names its version and commit only if they are not those in its artifact's heading.
fn square(row: &Row<'_>, foremost: Option<&BuildEntry>) -> Value {
    let status = row.current.status;
    let is_other = |build: &&BuildEntry| {
        foremost.is_none_or(|it| (it.version(), it.commit()) != (build.version(), build.commit()))
    };
    let other = row.current.build.filter(is_other);
    json!({
        "status": status,
        "mark": mark(status),
        "title": row.cell.to_string(),
        "page": page_of(row.cell),
        "note": words::note(row).map(|note| text::clip(note, 80)),
        "version": other.and_then(BuildEntry::version),
        "is_unreleased": other.is_some_and(is_unreleased),
        "commit": other.and_then(short_commit),
    })
}
