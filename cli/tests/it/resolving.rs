//! What resolving keeps, what it runs, and what it lets out.

use base64::Engine;
use jlkiln_matrix::Digest;
use jlkiln_testkit::web::{self, Server};
use serde_json::json;

use crate::harness::{QUICK, Ran, World};
use crate::registry::{Registry, uuid};

fn project(world: &World, dependencies: &[&str], more: &str, code: &str) {
    world.package("P", code);
    let lines: String = dependencies.iter().map(|it| format!("{it} = '{}'\n", uuid(it))).collect();
    world.write("P/Project.toml", format!("{}[deps]\n{lines}{more}", world.read("P/Project.toml")));
}

#[test]
fn only_the_pins_that_do_not_fit_move_and_they_are_listed() {
    let world = World::new();
    let mut registry = Registry::new(&world);
    let mut manifest = String::from("julia_version = '1.10.4'\nmanifest_format = '2.0'\n");
    for (name, needs) in [("Bound", "Below"), ("Below", ""), ("Steady", "Gone_jll")] {
        let tree = registry.add(name, "1.0.0", if name == "Bound" { &["Below"] } else { &[] }, &[]);
        registry.add(name, "2.0.0", if name == "Bound" { &["Below"] } else { &[] }, &[]);
        let deps: Vec<_> = needs.split_terminator(' ').collect();
        manifest += &format!(
            "[[deps.{name}]]\nuuid = '{}'\nversion = '1.0.0'\ngit-tree-sha1 = '{tree}'\ndeps = {deps:?}\n",
            uuid(name)
        );
    }
    // A standard library of the Julia that wrote the manifest, as MbedTLS_jll is of 1.10.
    manifest +=
        &format!("[[deps.Gone_jll]]\nuuid = '{}'\nversion = '2.28.2+1'\n", uuid("Gone_jll"));
    project(&world, &["Bound", "Steady"], "[compat]\nBound = '2'", "");
    world.write("P/Manifest.toml", manifest);
    world.config("P", "julia = ['1.10.4', '1.12.5']", "kind = 'sysimage'");

    let locked = registry.run("home", "lock P").exits(0);
    assert_eq!(
        locked.stderr.matches("moved: Bound 1.0.0 → 2.0.0\n").count(),
        2,
        "{}",
        locked.stderr
    );
    let lock = world.read("P/jlkiln.lock");
    assert_eq!(lock.matches("version = \"2.0.0\"").count(), 2, "{lock}");
    assert_eq!(lock.matches("version = \"1.0.0\"").count(), 4, "{lock}");
    assert!(!lock.contains("Gone_jll"));
}

/// Serves the repositories in `repositories/` to one user, by git's own CGI program.
fn git_server(world: &World, login: &str) -> Server {
    let root = world.path("repositories");
    let expected = format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(login));
    Server::start(move |mut request| {
        if web::header(&request, "Authorization").as_ref() != Some(&expected) {
            return web::reply(request, 401, &[("WWW-Authenticate", "Basic realm=git")], "");
        }
        std::fs::write(root.join("request"), web::body(&mut request)).unwrap();
        let (path, query) = request.url().split_once('?').unwrap_or((request.url(), ""));
        let mut git = std::process::Command::new("git");
        git.arg("http-backend").stdin(std::fs::File::open(root.join("request")).unwrap());
        git.env("GIT_PROJECT_ROOT", &root).env("GIT_HTTP_EXPORT_ALL", "");
        git.env("REQUEST_METHOD", request.method().as_str());
        git.env("CONTENT_TYPE", web::header(&request, "Content-Type").unwrap_or_default());
        let output = git.env("PATH_INFO", path).env("QUERY_STRING", query).output().unwrap().stdout;
        let split = memchr::memmem::find(&output, b"\r\n\r\n").unwrap();
        let head = String::from_utf8_lossy(&output[..split]).into_owned();
        let headers: Vec<_> = head.lines().filter_map(|line| line.split_once(": ")).collect();
        web::reply(request, 200, &headers, &output[split + 4..]);
    })
}

/// `Tool`'s script needs its own dependency, and what that one's script has made. `Private` is behind
/// a password, which the machine that builds does not have.
#[test]
fn scripts_run_in_the_build_alone_and_a_password_stays_with_the_project() {
    let world = World::new();
    let mut registry = Registry::new(&world);
    let unused = "[big]\ngit-tree-sha1 = '0000000000000000000000000000000000000001'\n";
    let writes = "write(\"deps.jl\", \"const N = 20\")";
    let reads = "include(\"../deps/deps.jl\")";
    registry.add("Zed", "1.0.0", &[], &[("deps/build.jl", writes), ("src/more.jl", reads)]);
    let script = "import Zed; write(\"deps.jl\", \"const N = $(Zed.N + 1)\")";
    registry.add("Tool", "1.0.0", &["Zed"], &[("deps/build.jl", script), ("src/more.jl", reads)]);
    let selector = "touch(joinpath(first(DEPOT_PATH), \"selected\"))";
    let files = [("Artifacts.toml", unused), (".pkg/select_artifacts.jl", selector)];
    registry.add("Toolkit", "1.0.0", &[], &files);

    let login = "me:canary-0123456789";
    world.write(
        "repositories/a/Project.toml",
        format!("name = 'Private'\nuuid = '{}'", uuid("Private")),
    );
    world.write("repositories/a/src/Private.jl", "module Private const N = 2 end");
    world.write("repositories/a/.env", "canary-of-the-repository");
    world.write("repositories/a/test/patients.csv", "canary-of-the-repository");
    world.sh("cd repositories/a && git init -q -b main && git add -A && git commit -qm first");
    let git = git_server(&world, login);
    let url = git.url.replace("://", &format!("://{login}@"));
    let sources = format!("[sources]\nPrivate = {{ url = '{url}/a' }}\n");
    let code =
        "import Private, Tool\njulia_main()::Cint = (println(Core.stdout, Private.N * Tool.N); 0)";
    project(&world, &["Private", "Tool", "Toolkit"], &sources, code);
    world.write("P/scripts/Project.toml", &sources);
    let options = format!("kind = 'app'\ntrim = true\nexpect = '42'\n{QUICK}");
    world.config("P", "", &options);

    let mut said = vec![registry.run("home", "lock P").exits(0)];
    assert_eq!(world.sh("find home/cache-v1 -name deps.jl -o -name selected"), "");
    let stage = "stage P --staging staging --store store";
    said.push(registry.run("home", stage).exits(2).stderr_has("private_packages = [\"Private\"]"));
    assert!(!world.path("staging/staging-v1/sources").exists());
    said.push(registry.run("home", "files P").exits(0).stdout_has("Private/src/Private.jl"));
    world.config("P", "", &format!("{options}\n[files]\nprivate_packages = ['Private']"));
    world.write("event.json", r#"{"repository": {"private": false}}"#);
    let mut in_public = registry.command("home", &format!("{stage} --github"));
    Ran::of(in_public.env("GITHUB_EVENT_PATH", "event.json"))
        .exits(2)
        .stderr_has("workflow artifacts");
    // The lock as version 0.1.0 wrote it.
    let digest =
        |url: &str| Digest::of_json(&json!({ "name": "Private", "url": format!("{url}/a") }));
    world.edit("P/jlkiln.lock", &digest(&git.url).short(), &digest(&url).short());
    world.edit("P/jlkiln.lock", &git.url, &url);
    said.push(
        registry.run("fresh", "stage P --locked --staging staging --store store --json").exits(0),
    );
    let order = said.last().unwrap().json()["order"].as_str().unwrap().to_owned();
    drop(git);
    said.push(registry.run("home", "lock P").exits(0).stderr_lacks("Resolving"));
    let farm = format!("--staging staging --order {order}");
    said.push(registry.run("builder", &format!("job 1 1.1 {farm}")).exits(0));
    world.key();
    said.push(world.run(&format!("publish P {farm} --store store --require-all")).exits(0));
    said.push(registry.run("late", "lock P --update"));

    assert!(
        said.iter()
            .all(|Ran { stdout, stderr, .. }| !format!("{stdout}{stderr}").contains("canary"))
    );
    let search = "for f in $(find store staging P/jlkiln.lock -type f); do zcat -f $f; done | grep -ac canary- || true";
    assert_eq!(world.sh(search), "0\n");
}

/// The password is in no URL here: the depot has the package already.
#[test]
fn a_package_of_ones_own_registry_is_private_if_its_server_wants_a_login() {
    let world = World::new();
    let git = git_server(&world, "me:secret");
    let head = format!("name = 'Inner'\nuuid = '{}'\n", uuid("Inner"));
    world.write("repositories/a/Project.toml", format!("{head}version = '1.0.0'"));
    world.write("repositories/a/src/Inner.jl", "module Inner end");
    let tree = world.sh("cd repositories/a && git init -q && git add -A && git commit -qm first && git rev-parse HEAD:");
    let registry = "user-depot/registries/Own";
    let packages = format!("[packages]\n{} = {{ name = 'Inner', path = 'I' }}", uuid("Inner"));
    world.write(
        &format!("{registry}/Registry.toml"),
        format!("name = 'Own'\nuuid = '{}'\n{packages}", uuid("Own")),
    );
    world.write(
        &format!("{registry}/I/Versions.toml"),
        format!("['1.0.0']\ngit-tree-sha1 = '{}'", tree.trim()),
    );
    project(&world, &["Inner"], "", "");
    world.config("P", "", "kind = 'sysimage'");
    let stage = |repository: &str| {
        world.write(&format!("{registry}/I/Package.toml"), format!("{head}repo = '{repository}'"));
        Ran::of(
            world
                .command("home", "stage P --staging staging --store store")
                .env_remove("JULIA_PKG_OFFLINE"),
        )
    };
    stage(world.path("repositories/a").to_str().unwrap()).exits(0);
    stage(&format!("{}/a", git.url)).exits(2).stderr_has("the repository of Inner is private");
}
