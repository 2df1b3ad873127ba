//! Files that an earlier jlkiln wrote. They are never changed: a new format adds a folder beside
//! them.

use crate::harness::World;

#[test]
fn the_files_of_format_1_open() {
    let world = World::new();
    world.sh("cp -r \"$REPOSITORY\"/cli/tests/formats/1/. .");
    let store = "--store store --key store/jlkiln.pub";
    assert_eq!(world.run("exec sample").exits(0).stdout, "sample\n");
    world.run(&format!("verify {store}")).exits(0);
    let cells = world.run(&format!("status {store} --json")).exits(0).json()["cells"].clone();
    assert_eq!(
        cells
            .as_array()
            .unwrap()
            .iter()
            .map(|cell| cell["status"].as_str().unwrap())
            .collect::<Vec<_>>(),
        ["pass", "fail", "revoked"]
    );
    assert_eq!(
        world.run("lock project --locked --json").exits(0).json()["julia"][0]["version"],
        "1.12.5"
    );
    world.run("renew --store store --signing-key test-only.key").exits(0);
}

#[test]
fn an_order_of_format_1_is_published_and_its_jobs_run() {
    let world = World::new();
    world.sh("cp -r \"$REPOSITORY\"/cli/tests/formats/1/. .");
    let order =
        format!("--staging staging --order {}", &world.sh("ls staging/staging-v1/orders")[..64]);
    let report = world
        .run(&format!("publish {order} --store store --signing-key test-only.key --json"))
        .exits(1)
        .json();
    assert_eq!(crate::harness::verdict(&report["builds"]), "fail package-precompile-failure");
    world.run_as("runner", &format!("job 1 {order}")).exits(1).stdout_has("a sample failure");
}
