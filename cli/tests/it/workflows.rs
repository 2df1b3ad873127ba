//! The workflow that `init` writes, run by act.

use std::process::Command;

use jlkiln_testkit::github::GitHub;
use jlkiln_testkit::s3::{self, BUCKET, S3Server};
use jlkiln_testkit::web::Server;
use jlkiln_testkit::{program, repository};
use tempfile::TempDir;

use crate::action::{VERSION, release};
use crate::github::Api;
use crate::harness::{QUICK, Ran, World, stop_with};

/// act looks for the machine's outward address whenever it starts, so the test runs again with
/// loopback alone.
fn is_cut_off(test: &str) -> bool {
    const MARK: &str = "TEST_HAS_OWN_NETWORK";
    if std::env::var_os(MARK).is_none() {
        World::new().julia("1.12.5");
        let mut again = Command::new(program("bwrap"));
        again
            .args(["--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"])
            .arg(std::env::current_exe().unwrap());
        Ran::of(again.args(["--exact", test, "--nocapture"]).env(MARK, "1"))
            .exits(0)
            .stdout_has("1 passed");
    }
    std::env::var_os(MARK).is_some()
}

const WORDS: &str = "0b6c1f0e-5d0a-4a53-8f3e-7a1c9e2d4b11";

/// A repository in which a maintainer has done the README's steps.
struct Repository {
    world: World,
    releases: Server,
    /// act cannot start a script from a path with a space in it.
    cache: TempDir,
}

impl Repository {
    fn new() -> Self {
        let world = World::new();
        world.copy("examples/hello");
        world.sh("mkdir source && cp -r \"$REPOSITORY\"/action* \"$REPOSITORY\"/Cargo.toml source && rm hello/jlkiln.toml");
        world.write("hello/Words/Project.toml", format!("name = 'Words'\nuuid = '{WORDS}'"));
        world.write("hello/Words/src/Words.jl", "module Words end");
        let dependency = format!("[deps]\nWords = '{WORDS}'\n[sources]\nWords.path = 'Words'");
        world.write("hello/Project.toml", world.read("hello/Project.toml") + &dependency);
        world.edit("hello/src/Hello.jl", "module Hello", "module Hello\nimport Words");
        world.sh("cd hello && git init -q -b main && git remote add origin https://github.com/owner/repo");
        world.run("init hello").exits(0);
        world.edit("hello/jlkiln.toml", "# trim", "trim");
        world.edit("hello/jlkiln.toml", "# cpu_target = \"generic\"", QUICK);
        world.run("keygen signing.key").exits(0);
        world.sh(
            "cp signing.pub hello/jlkiln.pub && cd hello && git add -A && git commit -qm first",
        );
        // act sets INPUT_* for the steps of a composite action, and GitHub does not.
        world.write("strict.sh", "echo \"${!INPUT_*}\" >> \"$DROPPED\"; unset \"${!INPUT_@}\"");
        world.write("os-release", "ID=ubuntu\nVERSION_ID=24.04\n");
        let releases = release(&world, env!("CARGO_BIN_EXE_jlkiln"));
        let cache = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        Self { world, releases, cache }
    }

    /// A push. The only runners are GitHub's own Ubuntu.
    fn act(&self, api: &str, token: &str) -> Command {
        let Self { world, releases, cache } = self;
        world.sh("rm -rf artifacts && mkdir -p caches");
        let mut act = Command::new(program("bwrap"));
        act.args(["--dev-bind", "/", "/", "--ro-bind"]).arg(world.path("os-release"));
        act.arg(std::fs::canonicalize("/etc/os-release").unwrap()).arg(program("act"));
        let plain = world.command("runner", "");
        act.envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
        act.env("HOME", cache.path()).env("XDG_CACHE_HOME", cache.path());
        act.env("ACT_DISABLE_VERSION_CHECK", "1").env("JLKILN_RELEASES", &releases.url);
        act.env("NO_PROXY", "127.0.0.1").env("no_proxy", "127.0.0.1");
        act.env("BASH_ENV", world.path("strict.sh")).env("DROPPED", world.path("dropped"));
        act.env("ARTIFACTS", world.path("artifacts")).env("CACHES", world.path("caches"));
        act.args(
            "push --action-offline-mode --no-cache-server --container-daemon-socket -".split(' '),
        );
        act.args("--artifact-server-addr 127.0.0.1 --cache-server-addr 127.0.0.1".split(' '));
        for (name, major) in [("upload-artifact", 7), ("download-artifact", 8), ("cache", 6)] {
            let folder = repository().join("cli/tests/fixtures/actions").join(name);
            act.arg(format!("--local-repository=actions/{name}@v{major}={}", folder.display()));
        }
        act.args([
            "--platform=ubuntu-24.04=-self-hosted".to_owned(),
            format!(
                "--local-repository=jlkiln/jlkiln@v{VERSION}={}",
                world.path("source").display()
            ),
            format!("--secret=JLKILN_SIGNING_KEY={}", world.read("signing.key")),
            format!("--secret=GITHUB_TOKEN={token}"),
            format!("--env=GITHUB_API_URL={api}"),
        ]);
        act.current_dir(world.path("hello"));
        act
    }
}

const CONSUMER: &str = "
on: push
jobs:
  use:
    runs-on: ubuntu-24.04
    steps:
      - id: image
        uses: jlkiln/jlkiln@vVERSION
        with: { command: fetch, name: hello@0.1.0, store: 'SITE', key: 'sha256:KEY' }
      - run: '\"$IMAGE/bin/hello\" path; hello launcher'
        env: { IMAGE: '${{ steps.image.outputs.path }}' }
";

#[test]
fn a_push_publishes_with_nothing_but_the_repository() {
    if !is_cut_off("workflows::a_push_publishes_with_nothing_but_the_repository") {
        return;
    }
    let repository = Repository::new();
    let world = &repository.world;
    let github = GitHub::start();
    github.state().has_pages = true;
    let push = || Ran::of(&mut repository.act(&github.server.url, "write")).exits(0);
    let site = github.site("jlkiln");
    push()
        .stdout_has("Built hello")
        .stdout_has("Passed hello")
        .stdout_has(&format!("Table: {site}"));
    let precompiled = || world.sh("grep -rhoE 'Precompiled (Hello|Words)' artifacts | sort -u");
    assert_eq!(precompiled(), "Precompiled Hello\nPrecompiled Words\n");
    let images = world.sh("cd artifacts && ls && find . -path '*/archives/*' | cut -d/ -f2");
    assert_eq!(
        images, "jlkiln-1\njlkiln-1.1\njlkiln-order\njlkiln-1\n",
        "an image is uploaded once"
    );
    world.run_as("user", &format!("fetch hello --store {site} --key signing.pub")).exits(0);
    assert_eq!(world.run_as("user", "exec hello -- act").exits(0).stdout, "Hello, act!\n");
    assert!(world.read("dropped").contains("INPUT_COMMAND"));
    let again = push().stdout_has("Fresh hello");
    assert!(!again.stdout.contains("[jlkiln/build"), "with nothing changed, no runner is asked");

    let caches = world.sh("ls caches");
    world.edit("hello/src/Hello.jl", "module Hello", "module Hello # edited");
    world.sh("cd hello && git commit -qam second");
    // Julia is in the cache too, since no network is there to download it from.
    push().stdout_has("Passed hello");
    assert_eq!(precompiled(), "Precompiled Hello\n");
    assert_eq!(world.sh("find artifacts -path '*/layers/*'"), "", "the store has Julia's layer");
    assert_eq!(world.sh("ls caches"), caches, "an edit saves no new cache");
    assert!(world.sh("cat caches/* | tar -tiP").contains("/layer.json"));

    let key = jlkiln_dist::signing::keys::PublicKey::load(&world.path("signing.pub")).unwrap();
    let consumer =
        CONSUMER.replace("VERSION", VERSION).replace("KEY", &key.fingerprint().to_string());
    world.write("hello/.github/workflows/jlkiln.yml", consumer.replace("SITE", &site));
    push().stdout_has("Hello, path!").stdout_has("Hello, launcher!");
}

#[test]
fn with_two_variables_the_same_workflow_publishes_to_s3() {
    if !is_cut_off("workflows::with_two_variables_the_same_workflow_publishes_to_s3") {
        return;
    }
    let repository = Repository::new();
    let world = &repository.world;
    let minio = S3Server::minio();
    let api = Api::start(Vec::new());
    let mut act = repository.act(&api.server.url, "checks");
    act.arg(format!("--var=JLKILN_STORE=s3://{BUCKET}/hello"));
    act.arg(format!("--var=JLKILN_STAGING=s3://{BUCKET}/staging"));
    Ran::of(act.envs(s3::variables(&minio.endpoint))).exits(0).stdout_has("Passed hello");
    assert!(!world.path("artifacts").exists());
    let store = format!("--store {}/{BUCKET}/hello --key signing.pub", minio.endpoint);
    world.run_as("user", &format!("exec hello {store} -- act")).exits(0).stdout_has("Hello, act!");

    let [(_, run)] = &api.accepted()[..] else { panic!("there is not one check run") };
    assert_eq!(run["head_sha"], world.sh("git -C hello rev-parse HEAD").trim());
    assert_eq!(run["conclusion"], "success");
}

#[test]
fn one_runner_publishes_to_github_and_hides_the_token_from_the_build() {
    let world = World::new();
    let github = GitHub::start();
    world.locked_package(&stop_with("token: $(get(ENV, \"GITHUB_TOKEN\", \"none\"))"));
    world.config("P", "", "kind = 'sysimage'");
    let run = |line: &str| {
        let mut command = world.command("home", line);
        Ran::of(command.env("GITHUB_API_URL", &github.server.url).env("GITHUB_TOKEN", "write"))
    };
    let ran = run("run P --store github://owner/repo").exits(1).stdout_has("token: none");
    ran.stderr_has("Pages does not serve it yet")
        .stdout_has("Table: https://owner.github.io/repo/jlkiln/");
    run("status --store github://owner/repo").exits(0).stdout_has("package-precompile-failure");
    run("stage P --staging github://owner/repo").exits(2).stderr_has("staging must be private");
}

#[test]
fn what_would_stop_the_publisher_stops_the_staging() {
    let world = World::new();
    let github = GitHub::start();
    world.locked_package("");
    world.config("P", "", "kind = 'sysimage'");
    world.sh("git init -q P");
    let stage = || {
        let mut command =
            world.command("home", "stage P --staging staging --store github://owner/repo");
        Ran::of(command.env("GITHUB_API_URL", &github.server.url).env("GITHUB_TOKEN", "read"))
    };
    github.state().is_private = true;
    stage().exits(2).stderr_has("owner/repo is private");
    github.state().is_private = false;
    world.write("P/README.md", "[![DOI](https://zenodo.org/badge/1.svg)]");
    stage().exits(2).stderr_has("gh release create jlkiln-files");
    world.write("P/README.md", "");
    world.write("P/docs/make.jl", "deploydocs(; versions = nothing)");
    world.sh("git -C P add -A");
    stage().exits(0).stderr_has("Documenter would delete the store");
}

#[test]
fn a_registry_is_added_without_its_address() {
    let world = World::new();
    world.write("lab/Registry.toml", "name = 'Lab'");
    world.sh("cd lab && git init -q && git add -A && git commit -qm first");
    let action = |registries: &str| {
        let mut command = world.command("home", "action");
        let inputs = [("COMMAND", "stage"), ("STAGING", "staging"), ("REGISTRIES", registries)];
        Ran::of(command.envs(inputs.map(|(name, value)| (format!("JLKILN_ACTION_{name}"), value))))
    };
    action("lab\n./lab").stderr_has("no Project.toml");
    assert_eq!(world.sh("ls -A user-depot/registries/Lab"), ".added-by-jlkiln\nRegistry.toml\n");
    action("missing").exits(2).stderr_has("cannot clone the registry missing");
}

/// Copies of a staging folder get new times, as a workflow's artifacts do.
#[test]
fn an_old_order_stays_old_when_its_staging_folder_is_copied() {
    let world = crate::shell_app::published("", "true");
    let old = crate::orders::stage(&world, "P --recheck");
    world.run(&format!("job 1.1 {old}")).exits(0);
    world.edit("P/src/P.jl", "module P", &format!("{}; module P", stop_with("stop here")));
    world.run("run P --store store").exits(1);
    world.sh("find staging -type f | xargs touch");
    world.run(&format!("publish P {old} --store store")).stderr_has("a newer order has published");
}
