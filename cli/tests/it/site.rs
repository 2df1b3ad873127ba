//! The site, in real Chromium.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use jlkiln_dist::publish::Outcome;
use jlkiln_matrix::Finding;
use jlkiln_testkit::results::{Results, cell};
use jlkiln_testkit::web::{Server, curl};
use jlkiln_testkit::{Daemon, free_port, program, wait_until};
use serde_json::{Value, json};

use crate::harness::World;

const MARKUP: &str =
    "<img src=x onerror=\"document.title='run'\"></pre><script>document.title='run'</script>";

struct Browser {
    session: String,
    _driver: Daemon,
}

impl Browser {
    fn start(world: &World) -> Self {
        let port = free_port();
        let driver = Daemon::start(
            Command::new(program("chromedriver"))
                .arg(format!("--port={port}"))
                .env("HOME", world.path("")),
        );
        wait_until("chromedriver", || curl(&[&format!("http://127.0.0.1:{port}/status")]).is_ok());
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync --no-proxy-server";
        let mut flags: Vec<&str> = flags
            .split(' ')
            .chain(["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"])
            .collect();
        flags.extend((world.path("").metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
        let options = json!({ "args": flags, "prefs": { "download.default_directory": world.path("downloads") } });
        let mut browser =
            Self { session: format!("http://127.0.0.1:{port}/session"), _driver: driver };
        let started = browser.call(
            "",
            &json!({ "capabilities": { "alwaysMatch": { "goog:chromeOptions": options } } }),
        );
        browser.session += &format!("/{}", started["sessionId"].as_str().unwrap());
        browser
    }

    fn call(&self, path: &str, body: &Value) -> Value {
        let answer =
            curl(&["--json", &body.to_string(), &format!("{}{path}", self.session)]).unwrap();
        serde_json::from_str::<Value>(&answer).unwrap()["value"].take()
    }

    fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.call("/goog/cdp/execute", &json!({ "cmd": command, "params": parameters }))
    }

    fn click(&self, path: &str) {
        let element = self.call("/element", &json!({ "using": "xpath", "value": path }));
        self.call(
            &format!(
                "/element/{}/click",
                element.as_object().unwrap().values().next().unwrap().as_str().unwrap()
            ),
            &json!({}),
        );
    }

    fn evaluate(&self, expression: &str) -> Value {
        self.call("/execute/sync", &json!({ "script": format!("return {expression}"), "args": [] }))
    }

    fn visible_statuses(&self) -> Value {
        self.evaluate("[...document.querySelectorAll('a.status')].filter(a => a.checkVisibility({visibilityProperty: true})).map(a => a.innerText)")
    }

    /// No width makes the page scroll sideways. With JLKILN_SCREENSHOTS set, each look is saved in
    /// that folder.
    fn fits_every_screen(&self, world: &World, page: &str) {
        for (width, height, scheme) in
            [(1100, 760, "light"), (1100, 760, "dark"), (390, 900, "light"), (390, 900, "dark")]
        {
            self.devtools(
                "Emulation.setDeviceMetricsOverride",
                json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false }),
            );
            self.devtools(
                "Emulation.setEmulatedMedia",
                json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] }),
            );
            assert!(
                self.evaluate("document.documentElement.scrollWidth").as_u64().unwrap() <= width
            );
            if let Ok(folder) = std::env::var("JLKILN_SCREENSHOTS") {
                world.write(
                    "shot",
                    self.devtools("Page.captureScreenshot", json!({}))["data"].as_str().unwrap(),
                );
                world.sh(&format!("base64 -d shot > '{folder}/{page}-{width}-{scheme}.png'"));
            }
        }
        self.devtools("Emulation.clearDeviceMetricsOverride", json!({}));
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = curl(&["--request", "DELETE", &self.session]);
    }
}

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
            "550" => results.outcomes.push(Outcome::Untested {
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
        results.outcomes.push(Outcome::Unsupported {
            cell: cell(&format!("solver {os} 1.12 13.0 550")),
            reason,
        });
    }
    world.publish("store", &mut results);
    world.run("renew --store store --url https://images.example.org/solver").exits(0);
    let server = Server::folder(&world.path("store"));
    let browser = Browser::start(&world);
    let open_table =
        || browser.call("/url", &json!({ "url": format!("{}/index.html", server.url) }));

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
