//! Running as a workflow step, against a loopback API that keeps the rules in GitHub's
//! documentation.

use std::collections::VecDeque;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jlkiln_testkit::web::{self, Server};
use serde_json::{Value, json};

use crate::harness::{Ran, STORE, World};
use crate::orders::stage;

const SHA: &str = "1111111111111111111111111111111111111111";

/// A status, with headers and a message.
type Fault = (u16, Vec<(&'static str, String)>, &'static str);

pub struct Api {
    pub server: Server,
    accepted: Arc<Mutex<Vec<(String, Value)>>>,
}

fn is_valid(path: &str, body: &Value) -> bool {
    let fits = |text: &Value, most: usize| {
        text.as_str().is_some_and(|text| (1..=most).contains(&text.chars().count()))
    };
    let is_note = |note: &Value| {
        let level = note["annotation_level"].as_str().unwrap_or_default();
        fits(&note["path"], 4096)
            && fits(&note["message"], 65535)
            && fits(&note["title"], 255)
            && note["start_line"].as_u64() >= Some(1)
            && note["end_line"].is_u64()
            && ["notice", "warning", "failure"].contains(&level)
    };
    let output = &body["output"];
    let notes = body["output"]["annotations"].as_array();
    let has_output = fits(&output["title"], 255)
        && fits(&output["summary"], 65535)
        && notes.is_some_and(|notes| notes.len() <= 50 && notes.iter().all(is_note));
    match path.split('/').skip(4).collect::<Vec<_>>()[..] {
        ["check-runs"] => has_output && fits(&body["name"], 255) && fits(&body["head_sha"], 40),
        ["check-runs", "7"] => has_output,
        ["statuses", _] => {
            fits(&body["description"], 140)
                && ["success", "failure"].contains(&body["state"].as_str().unwrap_or_default())
        }
        _ => false,
    }
}

impl Api {
    /// Answers its first requests with `faults`. It knows the tokens `checks`, `statuses` and
    /// `read-only`.
    pub fn start(faults: Vec<Fault>) -> Self {
        let faults = Mutex::new(VecDeque::from(faults));
        let accepted = Arc::new(Mutex::new(Vec::new()));
        let log = Arc::clone(&accepted);
        let server = Server::start(move |mut request| {
            let path = request.url().to_owned();
            let body = serde_json::from_slice(&web::body(&mut request)).unwrap_or_default();
            let needed =
                if path.contains("/statuses/") { "Bearer statuses" } else { "Bearer checks" };
            let (status, headers, message) =
                faults.lock().unwrap().pop_front().unwrap_or_else(|| match () {
                    () if web::header(&request, "User-Agent").is_none() => {
                        (403, vec![], "Missing User-Agent")
                    }
                    () if web::header(&request, "Authorization").as_deref() != Some(needed) => {
                        (403, vec![], "Resource not accessible by integration")
                    }
                    () if !is_valid(&path, &body) => (422, vec![], "Validation Failed"),
                    () => (201, vec![], ""),
                });
            if status == 201 {
                log.lock().unwrap().push((format!("{} {path}", request.method()), body));
            }
            let headers: Vec<(&str, &str)> =
                headers.iter().map(|(name, value)| (*name, value.as_str())).collect();
            web::reply(
                request,
                status,
                &headers,
                json!({ "id": 7, "message": message }).to_string(),
            );
        });
        Self { server, accepted }
    }

    /// The method and path of each request that it took, with the body.
    pub fn accepted(&self) -> Vec<(String, Value)> {
        self.accepted.lock().unwrap().clone()
    }
}

fn step(world: &World, line: &str, api: &Api, token: &str) -> Command {
    ["outputs", "summary"].iter().for_each(|file| world.write(file, ""));
    let mut command = world.command("home", &format!("{line} --github"));
    command
        .env("GITHUB_OUTPUT", "outputs")
        .env("GITHUB_STEP_SUMMARY", "summary")
        .env("GITHUB_WORKSPACE", ".");
    command
        .env("GITHUB_API_URL", &api.server.url)
        .env("GITHUB_TOKEN", token)
        .env("NO_PROXY", "127.0.0.1");
    command.env("GITHUB_REPOSITORY", "owner/repo").env("GITHUB_SHA", SHA);
    command
}

fn output(world: &World, name: &str) -> String {
    world
        .read("outputs")
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix('='))
        .unwrap()
        .into()
}

/// The lines that a runner would take for commands.
fn commands(ran: &Ran) -> Vec<&str> {
    ran.stdout
        .lines()
        .chain(ran.stderr.lines())
        .filter(|line| line.trim_start().starts_with("::") || line.contains("##["))
        .collect()
}

#[test]
fn leaks_are_noted_on_their_lines_whatever_the_api_does() {
    let world = World::new();
    let leaks: Vec<String> = (0..120)
        .map(|n| format!("f{n}() = ccall(\"llvm.nvvm.membar.cta\", llvmcall, Cvoid, ())"))
        .collect();
    world.locked_package(&leaks.join("\n"));
    world.config("P", "", "kind = 'sysimage'\nleaks = 'fail'");
    world.key();
    let order = stage(&world, "P");
    world.run(&format!("job 1 {order}")).exits(1);
    let publish = |api: &Api, token: &str| {
        world.sh("rm -rf store home/seen-stores.json");
        let ran =
            Ran::of(&mut step(&world, &format!("publish P {order} --store store"), api, token))
                .exits(1);
        world.run(&format!("status {STORE}")).exits(0).stdout_has("✗ fail");
        assert!(world.read("summary").contains("| ✗ fail | gpu-intrinsic-leak-nvptx |"));
        assert_eq!(output(&world, "conclusion"), "failure");
        ran
    };
    let in_seconds = |seconds: i64| (jiff::Timestamp::now().as_second() + seconds).to_string();
    let spent = |seconds| {
        (
            403,
            vec![("x-ratelimit-remaining", "0".into()), ("x-ratelimit-reset", in_seconds(seconds))],
            "API rate limit exceeded",
        )
    };

    let started = Instant::now();
    let api =
        Api::start(vec![spent(2), (429, vec![("retry-after", "2".into())], ""), (502, vec![], "")]);
    assert!(commands(&publish(&api, "checks")).is_empty());
    assert!(started.elapsed() > Duration::from_secs(7), "it waited as it was told to");
    let accepted = api.accepted();
    let paths: Vec<&str> = accepted.iter().map(|(path, _)| path.as_str()).collect();
    assert_eq!(
        paths,
        [
            "POST /repos/owner/repo/check-runs",
            "PATCH /repos/owner/repo/check-runs/7",
            "PATCH /repos/owner/repo/check-runs/7"
        ]
    );
    assert_eq!(
        (&accepted[0].1["head_sha"], &accepted[0].1["conclusion"]),
        (&SHA.into(), &"failure".into())
    );
    let notes: Vec<&Value> = accepted
        .iter()
        .flat_map(|(_, body)| body["output"]["annotations"].as_array().unwrap())
        .collect();
    assert!(notes.iter().all(|note| note["path"] == "P/src/P.jl"));
    assert!(notes.iter().map(|note| note["start_line"].as_u64().unwrap()).eq(2..122));

    let api = Api::start(Vec::new());
    let ran = publish(&api, "statuses");
    assert_eq!(
        (&api.accepted()[0].0, &api.accepted()[0].1["state"]),
        (&format!("POST /repos/owner/repo/statuses/{SHA}"), &"failure".into())
    );
    assert_eq!(commands(&ran).len(), 10);
    assert!(
        commands(&ran)[0]
            .starts_with("::error file=P/src/P.jl,line=2,title=gpu-intrinsic-leak-nvptx::P.f0()")
    );

    for (faults, token, warning) in [
        (Vec::new(), "read-only", "Give the job `checks: write`"),
        (vec![spent(3000)], "checks", "API rate limit exceeded"),
        (vec![(500, vec![], "Oops"); 9], "checks", "GitHub answered 500"),
        (Vec::new(), "", "GITHUB_TOKEN is not set"),
    ] {
        assert_eq!(commands(&publish(&Api::start(faults), token).stderr_has(warning)).len(), 10);
    }
}

#[test]
fn a_plan_of_any_size_fits_githubs_matrix_or_gets_a_clear_message() {
    let world = World::new();
    let api = Api::start(Vec::new());
    world.package("P", "");
    world.key();
    let staged = |matrix: &str, more: &str| {
        world.config(
            "P",
            &format!("os = ['ubuntu-24.04', 'debian-12']\n{matrix}"),
            &format!("kind = 'sysimage'\n{more}"),
        );
        Ran::of(&mut step(&world, "stage P --staging staging", &api, "checks"))
    };
    let jobs = |name: &str| serde_json::from_str::<Vec<Value>>(&output(&world, name)).unwrap();
    let publish = || {
        let line = format!(
            "publish P --staging staging --store store --order {}",
            output(&world, "order")
        );
        Ran::of(&mut step(&world, &line, &api, "checks")).exits(0);
        api.accepted().pop().unwrap().1
    };

    staged(
        "include = { os = 'debian-13', driver = 550 }",
        "[runners]\nhosted = 'Ubuntu-24.04'\nlabels = 'lab'",
    )
    .exits(0);
    let labels = |name: &str| jobs(name).iter().map(|job| job["labels"].clone()).collect::<Value>();
    assert_eq!(labels("builds"), json!([["self-hosted", "debian-12", "lab"]]));
    assert_eq!(
        labels("checks"),
        json!([
            ["self-hosted", "debian-12", "lab"],
            ["self-hosted", "debian-13", "gpu", "driver-550", "lab"],
            ["ubuntu-24.04"]
        ])
    );

    let drivers = |count: usize| format!("driver = {:?}", (500..500 + count).collect::<Vec<_>>());
    let artifacts: String =
        (1..20).map(|n| format!("[[artifact]]\nname = 'a{n}'\nkind = 'sysimage'\n")).collect();
    staged(&drivers(25), &artifacts).exits(0);
    let tasks = |name: &str| {
        jobs(name)
            .iter()
            .map(|job| job["tasks"].as_str().unwrap().split(' ').count())
            .sum::<usize>()
    };
    assert!(jobs("builds").len() + jobs("checks").len() <= 256);
    assert_eq!((tasks("builds"), tasks("checks")), (20, 1000));
    let run = publish();
    assert_eq!(
        (&run["conclusion"], &run["output"]["title"]),
        (&"neutral".into(), &"1000 untested".into())
    );
    assert!(run["output"]["summary"].as_str().unwrap().ends_with("more cells.\n"));
    staged(&drivers(150), "").exits(2).stderr_has("at most 256 in one workflow");

    staged("exclude = { artifact = 'it' }", "").exits(0).stdout_has("nothing to build or check");
    assert_eq!((output(&world, "builds"), output(&world, "checks")), ("[]".into(), "[]".into()));
    assert_eq!(publish()["output"]["title"], "no cells");
}

#[test]
fn a_project_cannot_issue_workflow_commands_and_a_fork_does_not_run() {
    let world = World::new();
    let api = Api::start(Vec::new());
    world.locked_package(r#"error("first\n::add-mask::a\r  ::stop-commands::b\n\e[0m::error::c\nsome ##[set-env]d")"#);
    world.config("P", "", "kind = 'sysimage'");
    let run =
        |options: &str| step(&world, &format!("run P --store store {options}"), &api, "checks");
    Ran::of(&mut run("-v")).exits(2).stderr_has("there is no signing key");
    world.key();
    for options in ["-v", "--json"] {
        let ran = Ran::of(&mut run(options)).exits(1).stdout_has("set-env");
        assert_eq!(commands(&ran), [""; 0]);
    }

    let from = |head: Value, runner: &str| {
        let request = json!({ "head": { "repo": head, "sha": "2".repeat(40) } });
        world.write(
            "event.json",
            json!({ "repository": { "full_name": "owner/repo" }, "pull_request": request })
                .to_string(),
        );
        Ran::of(run("-v").env("GITHUB_EVENT_PATH", "event.json").env("RUNNER_ENVIRONMENT", runner))
            .exits(1)
    };
    for fork in [json!({ "full_name": "stranger/repo" }), Value::Null] {
        assert!(
            !from(fork, "self-hosted")
                .stderr_has("code from a fork does not run")
                .stderr
                .contains("Building")
        );
    }
    from(json!({ "full_name": "stranger/repo" }), "github-hosted").stderr_has("Building");
    from(json!({ "full_name": "owner/repo" }), "self-hosted").stderr_has("Building");
    assert_eq!(api.accepted().pop().unwrap().1["head_sha"], "2".repeat(40));
}

/// One server stands for GitHub's token service, which fails at first, and for STS and S3.
#[test]
fn an_aws_role_is_assumed_with_the_workflows_identity() {
    let world = World::new();
    let signers = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&signers);
    let is_first = AtomicBool::new(true);
    let server = Server::start(move |mut request| {
        let body = String::from_utf8_lossy(&web::body(&mut request)).into_owned();
        let signer = web::header(&request, "Authorization").unwrap_or_default();
        match request.url() {
            _ if is_first.swap(false, Ordering::Relaxed) => web::reply(request, 503, &[], ""),
            "/token?v=1&audience=sts.amazonaws.com" if signer == "Bearer request" => {
                web::reply(request, 200, &[], r#"{"value": "identity"}"#)
            }
            "/" if body.contains("WebIdentityToken=identity") && body.contains("trusting") => {
                let keys = "<AccessKeyId>ASSUMED</AccessKeyId><SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken>";
                let expiry = jiff::Timestamp::now().as_second() + 5;
                let given = format!(
                    "<Credentials>{keys}<Expiration>{}</Expiration></Credentials>",
                    jiff::Timestamp::from_second(expiry).unwrap()
                );
                let name = "AssumeRoleWithWebIdentity";
                seen.lock().unwrap().push("STS".to_owned());
                web::reply(
                    request,
                    200,
                    &[],
                    format!(
                        "<{name}Response><{name}Result>{given}</{name}Result></{name}Response>"
                    ),
                )
            }
            "/" => web::reply(
                request,
                403,
                &[],
                "<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>",
            ),
            _ => {
                seen.lock().unwrap().push(if signer.contains("Credential=ASSUMED/") {
                    "S3".into()
                } else {
                    signer
                });
                web::reply(request, 200, &[], "")
            }
        }
    });
    world.locked_package("");
    world.config("P", "", "kind = 'sysimage'");
    let with_role = |role: &str, token: &str| {
        let mut command = world.command("home", "stage P --staging s3://bucket");
        command
            .env("AWS_ENDPOINT_URL", &server.url)
            .env("JLKILN_AWS_ROLE", format!("arn:aws:iam::000000000000:role/{role}"));
        command
            .env("ACTIONS_ID_TOKEN_REQUEST_URL", format!("{}/token?v=1", server.url))
            .env("NO_PROXY", "127.0.0.1");
        Ran::of(command.env("ACTIONS_ID_TOKEN_REQUEST_TOKEN", token))
    };
    with_role("trusting", "request").exits(0);
    let mut signers = signers.lock().unwrap().clone();
    signers.dedup();
    assert_eq!(
        signers[..4],
        ["STS", "S3", "STS", "S3"],
        "credentials that are about to expire are replaced"
    );
    with_role("wary", "request").exits(3).stderr_has("trust policy");
    with_role("trusting", "").exits(2).stderr_has("id-token: write");
}
