//! The site's commands, copied in Chromium and pasted on a machine that has nothing.

use std::process::Command;

use jlkiln_testkit::program;
use jlkiln_testkit::results::{Results, artifact_file, cell};
use jlkiln_testkit::web::Server;

use crate::action::{VERSION, release};
use crate::browser::Browser;
use crate::harness::{Ran, World};

/// The command of jlkiln and the archive's steps, from the page of a cell on `os`.
fn copy_from_site(world: &World, os: &str) -> ([String; 2], Server) {
    let mut results = Results::default();
    results.version = "1.2.0".parse().ok();
    results.layers = vec!["toolkit".into(), "data".into()];
    for os in [&world.os(), "windows-2022"] {
        results.pass(&cell(&format!("solver {os} 1.12")), "solved");
    }
    world.publish("store", &mut results);
    let server = Server::folder(&world.path("store"));
    let browser = Browser::start(world);
    let copied = ["fetch", "steps"].map(|class| {
        browser.open(&format!("{}/index.html", server.url));
        browser.click(&format!("//td[@data-os='{os}']/a"));
        browser.copy(class)
    });
    (copied, server)
}

fn bare_user(world: &World, mut shell: Command, releases: &Server) -> Ran {
    world.sh("mkdir -p visitor");
    shell.env("HOME", world.path("visitor")).env("PATH", "/usr/bin:/bin");
    Ran::of(shell.env("JLKILN_RELEASES", &releases.url).current_dir(world.path("visitor")))
}

/// `paste` runs a command. What is installed and unpacked must be in the folder `visitor`.
fn assert_commands_work(
    world: &World,
    [command, steps]: &[String; 2],
    paste: impl Fn(&str) -> Ran,
) {
    world.sh("cp -r releases whole && echo more | tee -a releases/*/*.tar.gz");
    assert_ne!(paste(command).stderr_has("expected checksum").code, 0);
    assert_eq!(world.sh("find visitor -name 'jlkiln*' -type f"), "");
    world.sh("cp -r whole/. releases");
    paste(command).exits(0).stdout_has("solved");
    for _ in 0..2 {
        paste(steps).exits(0).stdout_has("solved");
    }
    let [toolkit, data] = ["toolkit", "data"].map(artifact_file);
    assert_eq!(
        world.sh(&format!("cd visitor/solver*/depot && cat {toolkit} {data}")),
        "toolkitdata"
    );
    let made = world.sh("ls visitor | sed 's/-[0-9a-f]\\{8\\}//'");
    assert_eq!(made, "solver-1.2.0\nsolver-1.2.0.tar.gz\n");

    for damaged in ["layers", "archives"] {
        world.sh(&format!(
            "rm -rf releases visitor/solver* && echo more | tee -a store/{damaged}/*"
        ));
        assert!(!paste(steps).stdout.contains("solved"));
    }
    world.edit("store/index.json", "\"payload\":\"", "\"payload\":\"AAAA");
    let refused = paste(command).stderr_has("signature");
    assert!(!refused.stdout.contains("solved"), "the old install is not started");
}

#[test]
fn on_linux() {
    let world = World::new();
    let (copied, _site) = copy_from_site(&world, &world.os());
    let releases = release(&world, env!("CARGO_BIN_EXE_jlkiln"));
    let paste = |text: &str| {
        let mut shell = Command::new("/bin/sh");
        shell.env_clear().args(["-c", text]);
        bare_user(&world, shell, &releases)
    };
    assert_commands_work(&world, &copied, paste);
    assert_eq!(paste("PATH=~/.local/bin:$PATH; solver echo again").stdout, "solved\nagain\n");
}

/// Real PowerShell, but on Linux, where jlkiln.exe is a script that starts this jlkiln.
#[test]
fn in_powershell() {
    let world = World::new();
    let (copied, _site) = copy_from_site(&world, "windows-2022");
    let name = format!("jlkiln-{VERSION}-x86_64-pc-windows-msvc");
    let script = format!("#!/bin/sh\nexec '{}' \"$@\"\n", env!("CARGO_BIN_EXE_jlkiln"));
    world.write(&format!("releases/v{VERSION}/{name}/jlkiln.exe"), script);
    world.sh(&format!(
        "cd releases/* && chmod +x */* && tar czf {name}.tar.gz {name} && sha256sum *.gz > {name}.sha256"
    ));
    let releases = Server::folder(&world.path("releases"));
    let powershell = || {
        let mut shell = Command::new(program("pwsh"));
        shell
            .env_clear()
            .env("POWERSHELL_TELEMETRY_OPTOUT", "1")
            .env("POWERSHELL_UPDATECHECK", "Off");
        shell.args(["-NoProfile", "-NonInteractive"]);
        shell
    };
    let mut action = powershell();
    action.arg("-File").arg(jlkiln_testkit::repository().join("action/install.ps1"));
    action.envs(["GITHUB_OUTPUT", "GITHUB_PATH"].map(|name| (name, world.path(name))));
    action.env("RUNNER_TEMP", world.path(""));
    bare_user(&world, action, &releases).exits(0);
    assert!(world.sh("\"$(cut -d= -f2 GITHUB_OUTPUT)\" --version").contains(VERSION));

    assert_commands_work(&world, &copied, |text| {
        let mut shell = powershell();
        shell.args(["-Command", text]).env("JLKILN_BIN", world.path("visitor/.bin"));
        bare_user(&world, shell, &releases)
    });
}
