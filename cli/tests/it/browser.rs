//! Real Chromium, through its WebDriver.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use jlkiln_testkit::web::curl;
use jlkiln_testkit::{Daemon, free_port, program, wait_until};
use serde_json::{Value, json};

use crate::harness::World;

pub struct Browser {
    session: String,
    _driver: Daemon,
}

impl Browser {
    pub fn start(world: &World) -> Self {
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
        browser.resize(1100);
        browser
    }

    fn call(&self, path: &str, body: &Value) -> Value {
        let answer =
            curl(&["--json", &body.to_string(), &format!("{}{path}", self.session)]).unwrap();
        serde_json::from_str::<Value>(&answer).unwrap()["value"].take()
    }

    pub fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.call("/goog/cdp/execute", &json!({ "cmd": command, "params": parameters }))
    }

    pub fn open(&self, url: &str) {
        self.call("/url", &json!({ "url": url }));
    }

    pub fn go_back(&self) {
        self.call("/back", &json!({}));
    }

    /// The text that a visitor sees in the first element that `selector` matches.
    pub fn text(&self, selector: &str) -> String {
        let text = self.evaluate(&format!("document.querySelector({}).innerText", json!(selector)));
        text.as_str().unwrap().into()
    }

    /// Clicks the button beside the command of this class, and returns what is on the clipboard.
    pub fn copy(&self, class: &str) -> String {
        self.devtools(
            "Browser.grantPermissions",
            json!({ "permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"] }),
        );
        let button = format!("//pre[@class='{class}']/preceding-sibling::button");
        self.click(&button);
        wait_until("the copy", || {
            self.evaluate("document.body.innerText.includes('Copied')") == true
        });
        self.evaluate("navigator.clipboard.readText()").as_str().unwrap().into()
    }

    pub fn resize(&self, width: u64) {
        let metrics =
            json!({ "width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false });
        self.devtools("Emulation.setDeviceMetricsOverride", metrics);
    }

    pub fn click(&self, path: &str) {
        let element = self.call("/element", &json!({ "using": "xpath", "value": path }));
        self.call(
            &format!(
                "/element/{}/click",
                element.as_object().unwrap().values().next().unwrap().as_str().unwrap()
            ),
            &json!({}),
        );
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.call("/execute/sync", &json!({ "script": format!("return {expression}"), "args": [] }))
    }

    pub fn visible_statuses(&self) -> Value {
        self.evaluate("[...document.querySelectorAll('a.status')].filter(a => a.checkVisibility({visibilityProperty: true})).map(a => a.innerText)")
    }

    /// No width makes the page scroll sideways. With JLKILN_SCREENSHOTS set, each look is saved in
    /// that folder.
    pub fn fits_every_screen(&self, world: &World, page: &str) {
        for (width, scheme) in [(1100, "light"), (1100, "dark"), (390, "light"), (390, "dark")] {
            self.resize(width);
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
                    self.devtools(
                        "Page.captureScreenshot",
                        json!({ "captureBeyondViewport": true }),
                    )["data"]
                        .as_str()
                        .unwrap(),
                );
                world.sh(&format!("base64 -d shot > '{folder}/{page}-{width}-{scheme}.png'"));
            }
        }
        self.resize(1100);
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = curl(&["--request", "DELETE", &self.session]);
    }
}
