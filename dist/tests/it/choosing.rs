//! A cell's status, and which download a machine is offered.

use jlkiln_dist::index::choose::{ImageRequest, choose};
use jlkiln_dist::index::table::rows;
use jlkiln_dist::index::{Index, Revocation};
use jlkiln_dist::publish::CellResult;
use jlkiln_dist::signing::keys::SecretKey;
use jlkiln_dist::store::Store;
use jlkiln_matrix::Status;
use jlkiln_matrix::record::machine::Machine;
use jlkiln_matrix::version::Glibc;
use jlkiln_testkit::results::{Results, cell, failure, machine, publisher};

fn publish(mut results: Results) -> jlkiln_dist::Result<Index> {
    let folder = tempfile::TempDir::new().unwrap();
    results.publish(&publisher(&Store::folder(folder.path()).unwrap(), &SecretKey::generate()))
}

/// The chosen cell and whether it is exact, or why there is none.
fn offer(index: &Index, on: &str, earlier: bool) -> String {
    let request = ImageRequest { name: "app".into(), earlier, ..ImageRequest::default() };
    match choose(&rows(index), &machine(&cell(&format!("app {on}"))), &request) {
        Ok(choice) => format!(
            "{} ({}){}",
            choice.cell,
            if choice.difference.is_none() { "exact" } else { "compatible" },
            choice.newer.map(|newer| format!(", since the newest is {newer}")).unwrap_or_default()
        ),
        Err(refusal) => refusal.to_string(),
    }
}

#[test]
fn a_machine_gets_the_newest_toolkit_that_its_driver_runs() {
    let mut results = Results::default();
    results.glibc = Glibc(2, 34);
    for text in
        ["app debian-12 1.12 12.9 550", "app debian-12 1.12 13.0 580", "app windows-2022 1.12"]
    {
        results.pass(&cell(text), "x");
    }
    let index = publish(results).unwrap();
    assert_eq!(
        offer(&index, "debian-12 1.12 - 580.95.05", false),
        "app on debian-12, Julia 1.12, CUDA 13.0, driver 580 (exact)"
    );
    assert_eq!(
        offer(&index, "ubuntu-24.04 1.12 - 570.26", false),
        "app on debian-12, Julia 1.12, CUDA 12.9, driver 550 (compatible)"
    );
    assert!(offer(&index, "debian-12 1.12", false).contains("no NVIDIA GPU"));
    assert!(
        offer(&index, "debian-11 1.12 - 580", false)
            .contains("needs glibc 2.34, and this machine has 2.31")
    );
}

#[test]
fn a_pass_elsewhere_does_not_outweigh_a_failure_here() {
    let mut results = Results::default();
    let here = cell("app debian-13 1.12");
    results.pass(&here, "old");
    let new = results.pass(&cell("app debian-12 1.12"), "new");
    results.check(&here, &new, failure("glibc-execstack"));
    let index = publish(results).unwrap();
    for earlier in [false, true] {
        assert_eq!(
            offer(&index, "debian-13 1.12", earlier),
            "app on debian-13, Julia 1.12 (exact), since the newest is fail (glibc-execstack)"
        );
    }
}

#[test]
fn a_newer_image_that_is_untested_does_not_inherit_a_failure() {
    let mut results = Results::default();
    let app = cell("app debian-12 1.12");
    let old = results.build(&app, "old");
    results.check(&app, &old, failure("runtime-crash"));
    let build = Some(results.build(&app, "new").record);
    results.outcomes.push(CellResult::Untested { cell: app, reason: "no machine".into(), build });
    assert_eq!(rows(&publish(results).unwrap())[0].current.status, Status::Untested);
}

#[test]
fn untested_replaces_no_verdict_and_mixed_results_are_flaky() {
    let mut results = Results::default();
    let steady = cell("app debian-12 1.10");
    let shaky = cell("app debian-12 1.12");
    results.pass(&steady, "x");
    results.outcomes.push(CellResult::Untested {
        cell: steady,
        reason: "no machine".into(),
        build: None,
    });
    let built = results.build(&shaky, "y");
    results.check(&shaky, &built, failure("runtime-crash"));
    results.check(&shaky, &built, None);
    let index = publish(results).unwrap();
    assert_eq!(
        rows(&index).iter().map(|row| row.current.status).collect::<Vec<_>>(),
        [Status::Pass, Status::Flaky]
    );
    assert_eq!(offer(&index, "debian-12 1.12", false), "app on debian-12, Julia 1.10 (exact)");
}

#[test]
fn a_check_of_other_bytes_is_not_published() {
    let mut results = Results::default();
    let app = cell("app debian-12 1.12");
    let mut built = results.build(&app, "published");
    built.archive = results.build(&app, "checked").archive;
    results.check(&app, &built, None);
    assert!(publish(results).unwrap_err().to_string().contains("other bytes"));
}

#[test]
fn an_untested_image_is_offered_only_on_request_and_never_once_revoked() {
    let mut results = Results::default();
    let app = cell("app debian-12 1.12");
    let old = results.pass(&app, "old");
    let new = results.build(&app, "new");
    let build = Some(new.record);
    results.outcomes.push(CellResult::Untested { cell: app.clone(), reason: "none".into(), build });
    let mut index = publish(results).unwrap();
    let chosen = |index: &Index, untested| {
        let request = ImageRequest { name: "app".into(), untested, ..ImageRequest::default() };
        choose(&rows(index), &machine(&app), &request).unwrap().build.record
    };
    assert_eq!([chosen(&index, false), chosen(&index, true)], [old.record, new.record]);
    let archive = new.archive.blob.sha256;
    index.revoked.push(Revocation {
        archive,
        reason: "bad".into(),
        time: None,
        sequence: 1,
        scope: Default::default(),
    });
    assert_eq!(chosen(&index, true), old.record);
}

#[test]
fn an_app_needs_the_processor_that_its_libraries_need() {
    let mut results = Results::default();
    results.cpu_level = Some(3);
    let app = cell("app debian-12 1.12");
    results.pass(&app, "x");
    let index = publish(results).unwrap();
    let request = ImageRequest { name: "app".into(), ..ImageRequest::default() };
    let on_level = |level| {
        let machine = Machine { cpu_level: Some(level), ..machine(&app) };
        choose(&rows(&index), &machine, &request).err().map(|refusal| refusal.to_string())
    };
    assert!(on_level(2).unwrap().contains("it needs a x86-64-v3 processor"));
    assert_eq!(on_level(3), None);
}
