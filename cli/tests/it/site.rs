//! The site, in real Chromium.

use jlkiln_dist::publish::CellResult;
use jlkiln_matrix::Finding;
use jlkiln_matrix::record::Startup;
use jlkiln_testkit::results::{Results, cell, failure};
use jlkiln_testkit::wait_until;
use jlkiln_testkit::web::Server;
use serde_json::json;

use crate::browser::Browser;
use crate::harness::World;

const MARKUP: &str =
    "<img src=x onerror=\"document.title='run'\"></pre><script>document.title='run'</script>";

#[test]
fn a_visitor_filters_opens_a_failure_and_downloads() {
    let world = World::new();
    let mut results = Results::default();
    let broken = cell("solver debian-13 1.10 12.9 580");
    results.pass(&broken, "before");
    for (julia, cuda, driver) in [
        ("1.12", "13.0", "580"),
        ("1.12", "12.9", "580"),
        ("1.12", "12.9", "550"),
        ("1.10", "12.9", "580"),
    ] {
        let on = |os: &str| cell(&format!("solver {os} {julia} {cuda} {driver}"));
        let built = results.pass(&on("debian-12"), "now");
        results.check(&on("ubuntu-24.04"), &built, None);
        let failure = Finding {
            package: Some(MARKUP.into()),
            evidence: Some(MARKUP.into()),
            ..jlkiln_triage::finding("glibc-execstack")
        };
        match driver {
            "550" => results.outcomes.push(CellResult::Untested {
                cell: on("debian-13"),
                reason: "no machine has driver 550".into(),
                build: None,
            }),
            _ => results.check(
                &on("debian-13"),
                &built,
                (on("debian-13") == broken).then_some(failure),
            ),
        }
    }
    for os in ["debian-12", "debian-13", "ubuntu-24.04"] {
        let reason = "CUDA 13.0 needs driver 580 or later, not 550".into();
        results.outcomes.push(CellResult::Unsupported {
            cell: cell(&format!("solver {os} 1.12 13.0 550")),
            reason,
        });
    }
    world.publish("store", &mut results);
    world.run("renew --store store --url https://images.example.org/solver").exits(0);
    let server = Server::folder(&world.path("store"));
    let browser = Browser::start(&world);
    let open_table = || browser.open(&format!("{}/index.html", server.url));

    open_table();
    browser.fits_every_screen(&world, "table");
    assert_eq!(
        browser.evaluate(
            "performance.getEntriesByType('resource').filter(r => !r.name.startsWith(location.origin)).length"
        ),
        0
    );
    browser.click("//select[@name='julia']/option[.='1.10']");
    assert_eq!(browser.visible_statuses(), json!(["✓ pass", "✗ fail", "✓ pass"]));
    browser.click("//select[@name='os']/option[.='debian-13']");
    assert_eq!(browser.visible_statuses(), json!(["✗ fail"]));

    browser.click("//a[contains(@class, 'fail')]");
    let text = browser.evaluate("document.body.innerText").as_str().unwrap().to_owned();
    assert_eq!(text.matches(MARKUP).count(), 3, "the package, the evidence and the log stay text");
    assert!(
        ["execstack -c", "Example GPU", "the source of Example changed"]
            .iter()
            .all(|part| text.contains(part)),
        "{text}"
    );
    assert_eq!(browser.evaluate("document.images.length + document.scripts.length"), 1);
    browser.fits_every_screen(&world, "failure");

    browser.devtools("Emulation.setScriptExecutionDisabled", json!({ "value": true }));
    open_table();
    browser.click("//a[contains(@class, 'pass')]");
    browser.fits_every_screen(&world, "pass");
    browser.click("//a[@id='download']");
    wait_until("the download", || {
        world.sh("ls downloads/*.tar.gz 2>/dev/null || true").lines().count() == 1
    });
    assert!(world.sh("tar tzf downloads/*.tar.gz").contains("bin/solver"));
}

/// Publishes `results`, and opens the table.
pub fn visit(world: &World, results: &mut Results) -> (Browser, Server) {
    world.publish("store", results);
    let server = Server::folder(&world.path("store"));
    let browser = Browser::start(world);
    browser.open(&format!("{}/index.html", server.url));
    (browser, server)
}

pub fn open_cell(browser: &Browser, server: &Server, name: &str) -> String {
    browser.open(&format!("{}/cells/{}.html", server.url, cell(name).slug()));
    browser.text("body")
}

fn untested(results: &mut Results, name: &str, reason: &str) {
    results.outcomes.push(CellResult::Untested {
        cell: cell(name),
        reason: reason.into(),
        build: None,
    });
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in\n{text}");
    }
}

const NAMES: &str = "[...document.querySelectorAll('a.status')]
    .filter(a => a.checkVisibility({ visibilityProperty: true })).map(a => a.ariaLabel)";

#[test]
fn a_newcomer_is_told_what_it_is_what_it_buys_and_whether_it_is_current() {
    let world = World::new();
    let mut results = Results::default();
    for (version, image) in [("1.0.0", 0.9), ("1.1.0", 0.6), ("1.2.0", 0.25)] {
        results.version = version.parse().ok();
        results.startup = Some(Startup { image, stock: 4.0 });
        results.pass(&cell("solver debian-12 1.12"), version);
    }
    let (browser, server) = visit(&world, &mut results);
    assert_has(&browser.text("#about"), &["jlkiln is a free tool", "sysimage", "app"]);
    assert_has(
        &browser.text(".legend"),
        &["pass", "fail", "flaky", "inconclusive", "untested", "unsupported", "revoked"],
    );
    let figures = ["1.2.0 0123456", "0.25 s", "stock Julia: 4.0 s", "Download", "Build time"];
    assert_has(&browser.text("section"), &figures);
    assert_eq!(
        browser.evaluate("document.querySelector('svg').ariaLabel"),
        "The last builds: 1.0.0: 0.90 s, 1.1.0: 0.60 s, 1.2.0: 0.25 s"
    );
    assert_eq!(browser.evaluate(NAMES), json!(["solver on debian-12, Julia 1.12: pass"]));
    browser.fits_every_screen(&world, "charts");

    let page = open_cell(&browser, &server, "solver debian-12 1.12");
    assert_has(&page, &[&format!("site='{}'", server.url), "Peak memory", "jlkiln is a free tool"]);
    assert!(!page.contains("expired"));
    assert_eq!(world.sh("grep -rl wörld store --include '*.html' || true"), "");
    let later = json!({ "source": "Date.now = () => new Date().getTime() + 91 * 86400e3" });
    browser.devtools("Page.addScriptToEvaluateOnNewDocument", later);
    assert_has(
        &open_cell(&browser, &server, "solver debian-12 1.12"),
        &["This table expired on 2"],
    );
    world.run("renew --store store --expires-days 100").exits(0);
    assert!(!open_cell(&browser, &server, "solver debian-12 1.12").contains("expired"));
}

#[test]
fn filters_live_in_the_address_cover_every_page_and_keep_what_fits() {
    let world = World::new();
    let mut results = Results::default();
    for number in 0..300 {
        for julia in 10..15 {
            untested(&mut results, &format!("a{number} debian-13 1.{julia}"), "");
        }
    }
    for gpu in ["", " 12.9", " 13.0", " 12.9 550", " 12.9 580"] {
        results.pass(&cell(&format!("solver debian-12 1.12{gpu}")), gpu);
    }
    let (browser, server) = visit(&world, &mut results);
    browser.click("//select[@name='os']/option[.='debian-12']");
    browser.click("//select[@name='driver']/option[.='550']");
    let fitting = [", CUDA 12.9, driver 550", ", CUDA 12.9", ""];
    let fitting = json!(fitting.map(|gpu| format!("solver on debian-12, Julia 1.12{gpu}: pass")));
    let shows_what_fits = || wait_until("the filters", || browser.evaluate(NAMES) == fitting);
    shows_what_fits();
    let address = format!("{}/index.html?os=debian-12&driver=550", server.url);
    assert_eq!(browser.evaluate("location.href"), address);
    browser.open(&address);
    shows_what_fits();
    browser.click("//tr[not(@hidden)]//a");
    browser.click("//a[@id='back']");
    shows_what_fits();
}

#[test]
fn every_matching_cell_is_in_view_and_named() {
    let world = World::new();
    let mut results = Results::default();
    let systems =
        ["debian-11", "debian-12", "debian-13", "ubuntu-22.04", "ubuntu-24.04", "windows-2022"];
    for os in systems {
        for driver in 560..580 {
            untested(&mut results, &format!("solver {os} 1.12 12.9 {driver}"), "");
        }
    }
    results.pass(&cell("solver ubuntu-24.04 1.12"), "");
    let (browser, _server) = visit(&world, &mut results);
    let in_view = "[...document.querySelectorAll('a.status')].filter(a => a.checkVisibility()
        && a.getBoundingClientRect().right <= a.closest('td').getBoundingClientRect().right
        && a.getBoundingClientRect().right <= innerWidth).length";
    for width in [390, 800, 1100] {
        browser.resize(width);
        assert_eq!(browser.evaluate(in_view), 121, "{width}");
    }
    let header_top =
        "scrollTo(0, 1000), document.querySelector('thead th').getBoundingClientRect().top";
    assert_eq!(browser.evaluate(header_top), 0);

    browser.resize(390);
    browser.click("//select[@name='status']/option[.='pass']");
    let squares = "[...document.querySelectorAll('tbody td')].filter(td => td.checkVisibility())
        .map(td => getComputedStyle(td, '::before').content + td.parentNode.firstChild.innerText)";
    assert_eq!(browser.evaluate(squares), json!(["\"ubuntu-24.04\"Julia 1.12.4 no GPU needed"]));
}

#[test]
fn a_cell_that_does_not_pass_tells_a_visitor_why_and_what_to_take() {
    let world = World::new();
    let mut results = Results::default();
    let finding = Finding {
        advice: "Set `relocate`.".into(),
        evidence: Some("größe → ✓".into()),
        ..failure("runtime-crash").unwrap()
    };
    let changed = cell("changed debian-12 1.12 12.9");
    let built = results.pass(&changed, "");
    results.arguments = vec!["--size".into(), "two words".into()];
    results.driver = "590.10".parse().ok();
    results.check(&changed, &built, Some(finding.clone()));
    let flaky = cell("flaky debian-12 1.12");
    let built = results.build(&flaky, "");
    results.check(&flaky, &built, Some(finding));
    results.check(&flaky, &built, None);
    results.pass(&cell("solver debian-12 1.10"), "good");
    let bad = results.pass(&cell("solver debian-12 1.12"), "bad").archive.blob.sha256.to_string();
    untested(&mut results, "solver debian-13 1.12 12.9", "this machine has no NVIDIA GPU");
    untested(&mut results, "solver windows-2022 1.12", "Correct that runner's labels");
    let (browser, server) = visit(&world, &mut results);
    world.run(&format!("revoke {bad} --store store --reason miscompiled")).exits(0);

    let page = open_cell(&browser, &server, "changed debian-12 1.12 12.9");
    let changes = ["args: [] → [\"--size\",\"two words\"]", "driver 580.65.06 → 590.10"];
    assert_has(&browser.text("#changes"), &changes);
    assert_has(&browser.text("#ran"), &["changed --size 'two words'"]);
    assert!(page.contains("Set relocate.") && !page.contains('`'), "{page}");

    assert_has(
        &open_cell(&browser, &server, "flaky debian-12 1.12"),
        &["~ flaky", "Cause: runtime-crash", "größe"],
    );
    browser.click("//dd/a[.='log']");
    wait_until("the log", || browser.text("pre").contains("größe → ✓"));

    open_cell(&browser, &server, "solver debian-12 1.12");
    assert_has(&browser.text("#revoked"), &[&bad, "revoked on 2", "miscompiled"]);
    assert_has(&browser.text("#history"), &["⊘ revoked", "miscompiled"]);
    assert_has(&browser.text("#nearest"), &["solver on debian-12, Julia 1.10"]);
    browser.fits_every_screen(&world, "revoked");

    let page = open_cell(&browser, &server, "solver debian-13 1.12 12.9");
    assert_has(
        &page,
        &["Not built yet", "solver on debian-12, Julia 1.10", " --julia 1.10 --store"],
    );
    assert_has(
        &open_cell(&browser, &server, "solver windows-2022 1.12"),
        &["No image here is known to work"],
    );
    assert_eq!(
        world.sh(
            "grep -rl -e 'this machine has' -e 'Correct that' store --include '*.html' || true"
        ),
        ""
    );
}
