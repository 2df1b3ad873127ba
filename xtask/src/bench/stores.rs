//! Stores at scale.

use std::io::Read;

use anyhow::Result;
use jlkiln_dist::signing::keys::SecretKey;
use jlkiln_dist::store::Store;
use jlkiln_testkit::results::{Results, cell, publisher};
use jlkiln_testkit::s3::{self, S3Server};

use super::measure::{Bench, median, once, peak_megabytes, timed};

/// 10,000 records in 2,500 cells, then one more.
pub fn index(bench: &Bench) -> Result<()> {
    let store = Store::folder(&bench.path("store"))?;
    let key = SecretKey::generate();
    let mut results = Results::default();
    for round in 0..4 {
        for artifact in 0..25 {
            let built = results
                .build(&cell(&format!("app{artifact} debian-12 1.12 12.9")), &format!("{round}"));
            for (os, driver) in ["debian-12", "debian-13", "ubuntu-22.04", "ubuntu-24.04"]
                .iter()
                .flat_map(|os| (570..595).map(move |d| (os, d)))
            {
                results.check(
                    &cell(&format!("app{artifact} {os} 1.12 12.9 {driver}")),
                    &built,
                    None,
                );
            }
        }
    }
    let index = results.publish(&publisher(&store, &key))?;
    let seconds = median(5, || {
        results.pass(&cell("app0 debian-12 1.12 12.9 580"), &jlkiln_dist::files::random_id());
        timed(|| results.publish(&publisher(&store, &key)))
    })?;
    let front = std::fs::metadata(bench.path("store/index.html"))?.len() as f64 / 1e6;
    println!(
        "  one more record after {}: {seconds:.2} s (target: under 2 s)",
        index.builds.len() + index.verdicts.len()
    );
    println!("  front page: {front:.2} MB (target: under 1 MB)");
    Ok(())
}

/// A 2 GB artifact to MinIO through the publisher's own code, and back through `jlkiln fetch`.
pub fn transfer(bench: &Bench) -> Result<()> {
    let minio = S3Server::minio();
    let big = bench.path("big");
    std::io::copy(
        &mut std::fs::File::open("/dev/urandom")?.take(2_000_000_000),
        &mut std::fs::File::create(&big)?,
    )?;
    let store =
        Store::open_with(&format!("s3://{}/big", s3::BUCKET), &s3::settings(&minio.endpoint))?;
    let key = SecretKey::generate();
    let mut results = Results::default();
    key.save(&bench.path("bench.key"))?;
    // Starts the peak anew, after the benchmarks that ran before.
    std::fs::write("/proc/self/clear_refs", "5")?;
    let cell = cell("big debian-12 1.12");
    let built = results.build_with(&cell, "big", Some(&big));
    results.check(&cell, &built, None);
    let up = timed(|| results.publish(&publisher(&store, &key)))?;
    println!(
        "  2 GB packed and sent: {up:.0} s to send, in {:.0} MB (target: under 200 MB)",
        peak_megabytes("self").unwrap_or(f64::NAN)
    );
    let mut fetch = bench.jlkiln("home", &format!("fetch big --store {store} --key bench.pub"));
    let down = once(fetch.envs(s3::variables(&minio.endpoint)))?;
    println!(
        "  2 GB fetched and installed: {:.0} s, in {:.0} MB (target: under 200 MB)",
        down.seconds, down.megabytes
    );
    Ok(())
}
