//! Every folder and bucket that a user names may hold their own files, with names like jlkiln's.

use jlkiln_dist::store::{Body, Store};
use jlkiln_testkit::s3::{self, BUCKET, S3Server};

use crate::harness::{Ran, World};
use crate::orders::stage;
use crate::shell_app;

const ID: &str = "0123456789abcdef";
const MINE: &str = "a stranger's";

/// What a store or staging may hold beside its own files.
fn like_objects() -> Vec<String> {
    let digest = ID.repeat(4);
    let mut keys = Vec::new();
    for (folder, ending) in [
        ("archives", "tar.gz"),
        ("sources", "tar.gz"),
        ("attestations", "json"),
        ("records", "json"),
        ("logs", "txt"),
        ("orders", "json"),
        ("answers", "json"),
        ("pending", "json"),
        ("collecting", "txt"),
        ("cells", "html"),
        ("keys", "pub"),
    ] {
        keys.extend(
            [&digest, ID, "thesis/one", ".tmp-AbC123"].map(|it| format!("{folder}/{it}.{ending}")),
        );
    }
    keys.extend(["badges/it.svg", "old"].map(String::from));
    keys
}

fn like_a_home() -> Vec<String> {
    let folders = [
        "tmp",
        "installs/it",
        "installs/it/downloads",
        "outbox-v1",
        "cache-v1/work",
        "current/it",
        "keys",
        "bin",
    ];
    let names = [
        format!("{ID}/notes.txt"),
        "results/notes.txt".into(),
        "results.old/a".into(),
        "notes.txt".into(),
    ];
    folders
        .iter()
        .flat_map(|folder| names.iter().map(move |name| format!("{folder}/{name}")))
        .collect()
}

#[test]
fn no_command_changes_a_strangers_files() {
    let world = shell_app::published("", "true");
    let server = S3Server::minio();
    let address = format!("s3://{BUCKET}/shared");
    let bucket = Store::open_with(&address, &s3::settings(&server.endpoint)).unwrap();
    let mut files = vec!["launchers/it".to_owned(), "launchers/other".into(), "mine.pub".into()];
    for key in like_objects() {
        bucket.put(&key, Body::Bytes(MINE.as_bytes())).unwrap();
        let folders = ["store", "www", "staging", "staging/staging-v1", "results/staging-v1"];
        files.extend(folders.map(|folder| format!("{folder}/{key}")));
    }
    files.extend(like_a_home().iter().map(|path| format!("home/{path}")));
    // The owner of a store that exists has put up a page of their own.
    files.push("store/index.html".into());
    for file in &files {
        world.write(file, MINE);
    }
    world.sh("find store www staging results home -not -type l -exec touch -d '40 days ago' {} +");

    let run = |line: &str| {
        let mut command = world.command("home", line);
        command.envs(s3::variables(&server.endpoint)).env("JLKILN_CACHE_GB", "0");
        Ran::of(command.env("JLKILN_BIN", world.path("launchers")))
    };
    run("keygen mine.key").exits(2).stderr_has("mine.pub exists already");
    run("fetch it --store store").exits(0);
    world.edit("P/src/P.jl", "module P", "module P # edited");
    let order = stage(&world, "P");
    run(&format!("job 1 1.1 {order} --results results")).exits(0);
    run(&format!("publish P {order} --store store")).exits(0).stderr_has("index.html in");
    run("update").exits(0).stdout_has("is installed");
    run("run P --store store --recheck").exits(0);
    for store in ["www", &address] {
        run(&format!("publish P {order} --store {store}")).exits(0);
    }
    for store in ["store", "www", &address] {
        run(&format!("renew --store {store}")).exits(0);
        run(&format!("revoke it --all --store {store}")).exits(0);
        run(&format!("gc --keep 0 --store {store}")).exits(0).stdout_has("archives/");
    }
    run("update").exits(1).stderr_has("revoked");
    run("uninstall it").exits(0);

    for file in &files {
        assert!(world.path(file).exists() && world.read(file) == MINE, "{file}");
    }
    for key in like_objects() {
        assert_eq!(bucket.get(&key, 100).unwrap().map(|it| it.0), Some(MINE.into()), "{key}");
    }
}

#[test]
fn a_new_store_does_not_take_the_place_of_a_site() {
    let world = World::new();
    shell_app::write_project(&world, "", "true");
    for name in
        ["index.html", "index.json", "install.sh", "Artifacts.toml", "jlkiln.pub", "site.json"]
    {
        world.write(&format!("{name}.www/{name}"), MINE);
        let refused = world.run(&format!("run P --store {name}.www")).exits(2);
        refused.stderr_has(&format!("would replace them: {name}.")).stderr_lacks("Building");
        assert_eq!(
            world.sh(&format!("ls -A {name}.www; cat {name}.www/*")),
            format!("{name}\n{MINE}")
        );
    }
}
