//! What a visitor of the site does beyond taking the newest image, in real Chromium.

use jlkiln_matrix::Finding;
use jlkiln_testkit::results::{Results, cell, failure};
use jlkiln_testkit::wait_until;
use serde_json::json;

use crate::browser::Browser;
use crate::harness::World;
use crate::site::{assert_has, open_cell, visit};

/// Runs the `jlkiln fetch` in the text of the element `selector`, and returns what the app prints.
fn fetch_and_start(world: &World, browser: &Browser, selector: &str) -> String {
    let script = format!("document.querySelector({}).textContent", json!(selector));
    let text = browser.evaluate(&script).as_str().unwrap().to_owned();
    let name = text.split_once("jlkiln fetch ").unwrap().1.split(' ').next().unwrap();
    world.run_as("user", &format!("fetch {name} --store store --key store/jlkiln.pub")).exits(0);
    world.run_as("user", "exec solver").exits(0).stdout
}

fn pass_versions(results: &mut Results, name: &str, versions: &[&str]) -> Vec<String> {
    let pass = |version: &&str| {
        results.version = version.parse().ok();
        results.pass(&cell(name), version).archive.blob.sha256.to_string()
    };
    versions.iter().map(pass).collect()
}

#[test]
fn each_command_installs_the_version_that_its_heading_names() {
    let world = World::new();
    let mut results = Results::default();
    let [here, behind] = [&world.os(), "debian-11"].map(|os| format!("solver {os} 1.12"));
    for version in ["1.0.0", "1.1.0", "1.2.0"] {
        results.version = version.parse().ok();
        let built = results.pass(&cell(&here), version);
        let fault = if version == "1.2.0" { failure("runtime-crash") } else { None };
        results.check(&cell(&behind), &built, fault);
    }
    let (browser, server) = visit(&world, &mut results);
    browser.click("//summary[contains(., 'Pin a version')]");
    assert_has(&browser.text(".versions"), &["NAME@VERSION", "solver@1.2.0", "solver@1.0.0"]);
    assert_eq!(fetch_and_start(&world, &browser, ".versions .command:last-child"), "1.0.0\n");

    open_cell(&browser, &server, &behind);
    assert_has(&browser.text("#get h2"), &["Get solver", "1.1.0"]);
    assert_eq!(fetch_and_start(&world, &browser, "pre.fetch"), "1.1.0\n");
    assert!(!browser.text("#versions").contains("1.2.0"), "it has failed here");
    assert_eq!(fetch_and_start(&world, &browser, "#versions pre"), "1.0.0\n");
    browser.fits_every_screen(&world, "versions");
    browser.click("//section[@id='versions']//a[.='archive']");
    let listing = "ls downloads/solver-1.0.0-*.tar.gz 2>/dev/null || true";
    wait_until("the download", || !world.sh(listing).is_empty());
    assert!(world.sh("tar xzOf downloads/*.tar.gz bin/solver").contains("echo 1.0.0"));
}

#[test]
fn an_older_image_that_was_revoked_has_a_notice_and_no_command() {
    let world = World::new();
    let mut results = Results::default();
    let name = "solver debian-12 1.12";
    let images = pass_versions(&mut results, name, &["1.0.0", "1.1.0", "1.2.0"]);
    let (browser, server) = visit(&world, &mut results);
    world.run(&format!("revoke {} --store store --reason miscompiled", images[1])).exits(0);

    let page = open_cell(&browser, &server, name);
    assert_has(
        &browser.text("#revoked"),
        &["1.1.0", &images[1], "miscompiled", "use solver 1.2.0"],
    );
    assert_eq!(browser.text("#history").matches("✓ pass").count(), 2);
    assert_has(&browser.text("#history"), &["⊘ revoked", "miscompiled"]);
    assert!(page.contains("solver@1.0.0") && !page.contains("solver@1.1.0"), "{page}");
    browser.fits_every_screen(&world, "older-revoked");
}

#[test]
fn the_table_always_shows_what_its_address_names() {
    let world = World::new();
    let mut results = Results::default();
    for name in ["solver debian-12 1.12", "solver debian-12 1.10"] {
        results.pass(&cell(name), name);
    }
    let (browser, server) = visit(&world, &mut results);
    let shown = || browser.visible_statuses().as_array().unwrap().len();
    // The table has a choice of Julias, and none of systems.
    for (axis, value) in [("julia", "1.11"), ("os", "debian-13")] {
        browser.open(&format!("{}/index.html?{axis}={value}", server.url));
        assert_eq!(shown(), 0);
        assert_has(&browser.text("#filters"), &[&format!("{value} (not in this table)")]);
        assert_has(&browser.text("#matches"), &["No cell matches"]);
    }
    browser.fits_every_screen(&world, "nothing");
    browser.click("//button[@id='clear']");
    assert_eq!((shown(), browser.evaluate("location.search")), (2, json!("")));

    browser.click("//header//a[@href='#about']");
    browser.click("//select[@name='julia']/option[.='1.10']");
    assert_has(&browser.text("#matches"), &["Matching cells: 1 of 2."]);
    browser.go_back();
    assert_eq!(browser.evaluate("location.search"), "");
    wait_until("the whole table", || shown() == 2);
    assert_eq!(browser.evaluate("document.forms.filters.julia.value"), "");
}

#[test]
fn a_failure_comes_first_and_its_log_keeps_its_context() {
    let world = World::new();
    let mut results = Results::default();
    let name = "solver debian-12 1.12";
    pass_versions(&mut results, name, &["1.0.0"]);
    results.version = "1.1.0".parse().ok();
    let built = results.build(&cell(name), "1.1.0");
    let finding = Finding {
        file: Some("/home/ci/.local/share/jlkiln/tmp/3fa9/run/files/test/smoke.jl".into()),
        line: Some(7),
        evidence: Some("ERROR: it broke".into()),
        ..failure("smoke-test-failed").unwrap()
    };
    results.check(&cell(name), &built, Some(finding));
    let (browser, server) = visit(&world, &mut results);

    let page = open_cell(&browser, &server, name);
    assert!(page.find("Mend it.").unwrap() < page.find("Get solver").unwrap());
    assert!(page.contains("\ntest/smoke.jl:7") && !page.contains("/home/ci"), "{page}");
    let changes = browser.text("#changes");
    assert_has(&changes, &["Example 1.0.0 → 1.1.0", "the source of Example changed"]);
    assert!(!changes.contains("list of packages") && !changes.contains("manifest"), "{changes}");

    let other_log = browser.evaluate("document.querySelector('a[data-job=build]').hash");
    browser.click("//a[@data-job='check']");
    let shows =
        |selector: &str, words: &str| wait_until(words, || browser.text(selector).contains(words));
    shows("#whole-log", "it broke");
    shows("#log-of", "The check of solver on debian-12, Julia 1.12");
    browser.fits_every_screen(&world, "log");
    browser.evaluate(&format!("location.hash = {other_log}"));
    shows("#whole-log", "fine");
    shows("#log-of", "The build of");

    browser.evaluate(&format!("location.hash = 'logs/{}.txt'", "0".repeat(64)));
    shows("#log-fault", "not in the store");
    let block = |urls: &[&str]| browser.devtools("Network.setBlockedURLs", json!({ "urls": urls }));
    browser.devtools("Network.enable", json!({}));
    block(&["*.txt"]);
    browser.evaluate(&format!("location.hash = {other_log}"));
    shows("#log-fault", "cannot be reached");
    block(&[]);
    browser.click("//button[.='Try again']");
    shows("#whole-log", "fine");
    shows("#back", "solver on debian-12");
    browser.click("//a[@id='back']");
    assert_eq!(browser.text("h1"), "solver on debian-12, Julia 1.12");
}

#[test]
fn the_steps_of_a_sysimage_say_how_to_get_its_julia() {
    let world = World::new();
    let mut results = Results::default();
    results.conda_build = Some("h212faf0_0".into());
    results.pass(&cell("solver debian-12 1.12"), "");
    let (browser, server) = visit(&world, &mut results);
    open_cell(&browser, &server, "solver debian-12 1.12");
    assert_has(
        &browser.copy("julia"),
        &["micromamba create", "julia=1.12.4=h212faf0_0", "export PATH"],
    );
    browser.fits_every_screen(&world, "sysimage");
}

#[test]
fn the_front_page_offers_the_platform_in_view_and_hides_no_focused_cell() {
    let world = World::new();
    let mut results = Results::default();
    for driver in 560..590 {
        results.pass(&cell(&format!("solver debian-12 1.12 12.9 {driver}")), "");
    }
    results.version = "2.0.0".parse().ok();
    let noise = world.path("noise");
    world.sh("head -c 2000000 /dev/urandom > noise");
    let on_windows = cell("solver windows-2022 1.12");
    let built = results.build_with(&on_windows, "", Some(&noise));
    results.check(&on_windows, &built, None);
    let (browser, _server) = visit(&world, &mut results);

    for (os, own, other) in
        [("debian-12", "Linux", "Windows"), ("windows-2022", "Windows", "Linux")]
    {
        browser.click(&format!("//select[@name='os']/option[.='{os}']"));
        let section = browser.text("section");
        assert!(
            section.contains(&format!("run on {own}")) && !section.contains(other),
            "{section}"
        );
        assert_eq!(section.contains("2.0 MB"), own == "Windows", "{section}");
    }

    browser.click("//button[@id='clear']");
    let is_clear_of_heading = "(link => {
        scrollBy(0, link.getBoundingClientRect().top - 2), link.focus();
        const { left, top } = link.getBoundingClientRect();
        return document.elementFromPoint(left + 10, top + 5) === link;
    })(document.querySelectorAll('a.status')[NUMBER])";
    for (width, number) in [(1100, "5"), (390, "6")] {
        browser.resize(width);
        assert_eq!(
            browser.evaluate(&is_clear_of_heading.replace("NUMBER", number)),
            true,
            "{width}"
        );
    }
}
