//! Layers: what a store and a machine keep only once.

use std::path::{Path, PathBuf};

use jlkiln_dist::archive::{self, Content, Effort, Listing};
use jlkiln_dist::client::install::{Installer, LayerCache, read_bundle};
use jlkiln_dist::signing::keys::SecretKey;
use jlkiln_dist::store::{Body, Store, layout};
use jlkiln_dist::{Error, Refusal, Result, files};
use jlkiln_matrix::digest::Archive;
use jlkiln_testkit::results::{Results, artifact_file, cell, publisher};
use tempfile::TempDir;

struct Scene {
    folder: TempDir,
    results: Results,
    cache: LayerCache,
}

impl Scene {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let cache = LayerCache {
            folder: folder.path().join("layers"),
            own_depot: None,
            user_depots: vec![folder.path().join("depot")],
        };
        Self { folder, results: Results::default(), cache }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn build(&mut self, says: &str, layers: &[&str]) -> Archive {
        self.results.layers = layers.iter().map(|text| text.to_string()).collect();
        self.results.pass(&cell("app debian-12 1.12"), says).archive
    }

    fn install(&self, image: &Archive, name: &str) -> Result<u64> {
        let installer = Installer {
            holder: &|_| Ok(&self.results.staging),
            layers: &self.cache,
            downloads: &self.path("downloads"),
            progress: &|done, total| assert!(done <= total),
        };
        installer.install(image, &self.path(name))
    }

    fn file(&self, install: &str, text: &str) -> PathBuf {
        self.path(install).join("depot").join(artifact_file(text))
    }
}

fn read(file: &Path) -> String {
    std::fs::read_to_string(file).unwrap()
}

#[test]
fn a_machine_downloads_only_what_it_lacks() {
    let mut scene = Scene::new();
    let first = scene.build("one", &["toolkit", "old"]);
    assert!(first.layers[0].parts.len() > 1);
    assert_eq!(scene.install(&first, "first").unwrap(), first.download_size());
    let second = scene.build("two", &["toolkit", "new"]);
    assert_eq!(
        scene.install(&second, "second").unwrap(),
        second.blob.size + second.layers[1].size()
    );
    let shared = scene.file("second", "toolkit").metadata().unwrap();
    assert_eq!(std::os::unix::fs::MetadataExt::nlink(&shared), 3);

    scene.cache.keep_only(&second.layers).unwrap();
    assert_eq!(read(&scene.file("first", "old")), "old", "an install outlasts its layers");
    assert_eq!(scene.install(&first, "again").unwrap(), first.blob.size + first.layers[1].size());
}

#[test]
fn files_on_the_machine_are_taken_only_if_they_are_right() {
    let mut scene = Scene::new();
    let image = scene.build("one", &["intact", "edited"]);
    files::replace(&scene.path("depot").join(artifact_file("intact")), b"intact").unwrap();
    files::replace(&scene.path("depot").join(artifact_file("edited")), b"EDITED").unwrap();
    assert_eq!(scene.install(&image, "first").unwrap(), image.blob.size + image.layers[1].size());
    assert_eq!(read(&scene.file("first", "edited")), "edited");

    std::fs::write(scene.path("depot").join(artifact_file("intact")), "INTACT").unwrap();
    assert_eq!(read(&scene.file("first", "intact")), "intact");
    std::fs::write(scene.file("first", "edited"), "written by the program").unwrap();
    assert_eq!(scene.install(&image, "second").unwrap(), image.blob.size + image.layers[1].size());
    assert_eq!(read(&scene.file("second", "edited")), "edited");
}

#[test]
fn a_damaged_part_is_refused_and_the_next_publication_mends_it() {
    let mut scene = Scene::new();
    let image = scene.build("one", &["toolkit"]);
    let part = image.layers[0].parts[0];
    let key = layout::layer(part.sha256);
    let damage =
        |store: &Store| store.put(&key, Body::Bytes(&vec![0; part.size as usize])).unwrap();
    damage(&scene.results.staging);
    assert!(matches!(scene.install(&image, "it"), Err(Error::Refused(Refusal::Changed { .. }))));
    assert!(!scene.path("it").exists());

    let store = Store::folder(&scene.path("store")).unwrap();
    let signer = SecretKey::generate();
    assert!(matches!(scene.results.publish(&publisher(&store, &signer)), Err(Error::Refused(_))));
    assert!(!scene.results.staging.exists(&key).unwrap(), "no later build may rely on it");
    damage(&store);
    scene.build("two", &["toolkit"]);
    scene.results.publish(&publisher(&store, &signer)).unwrap();
    store.verify(&key, part).unwrap();

    scene.build("three", &["toolkit"]);
    scene.results.staging.delete(&key).unwrap();
    scene.results.publish(&publisher(&store, &signer)).expect("the store has it");
}

#[test]
fn an_archive_cannot_replace_a_layers_files_or_lead_them_elsewhere() {
    let mut scene = Scene::new();
    let image = scene.build("one", &["toolkit"]);
    scene.install(&image, "honest").unwrap();
    let bundle = serde_json::to_vec(&read_bundle(&scene.path("honest")).unwrap()).unwrap();
    let traps = [
        (format!("depot/{}", artifact_file("toolkit")), Content::Bytes(b"mine".into())),
        ("depot".into(), Content::Link(".".into())),
    ];
    for trap in traps {
        let listing =
            Listing::from([("jlkiln-bundle.json".into(), Content::Bytes(bundle.clone())), trap]);
        let own = archive::pack(Effort::Usual, &listing, &scene.path("packed")).unwrap();
        let key = layout::archive(own.blob.sha256);
        scene.results.staging.put_moving(&key, &scene.path("packed")).unwrap();
        let refused = scene.install(&Archive { layers: image.layers.clone(), ..own }, "it");
        assert!(matches!(refused, Err(Error::Refused(Refusal::UnsafeArchive(_)))), "{refused:?}");
    }
    assert_eq!(read(&scene.file("honest", "toolkit")), "toolkit");
    let without = scene.install(&Archive { layers: Vec::new(), ..image }, "it");
    assert!(without.unwrap_err().to_string().contains("other layers"));
}

/// Each layer falls out of use and is wanted again, so `gc` and a publisher meet over it.
#[test]
fn gc_beside_publishers_takes_no_layer_that_is_in_use() {
    let folder = TempDir::new().unwrap();
    let store = &Store::folder(&folder.path().join("store")).unwrap();
    let key = &SecretKey::generate();
    let publish = |name: &str, round: usize| {
        let mut results = Results::default();
        results.layers = vec![format!("toolkit {}", round % 3)];
        let built = results.pass(&cell(&format!("{name} debian-12 1.12")), &round.to_string());
        results.publish(&publisher(store, key)).unwrap();
        for (key, blob) in layout::files_of(&built.archive) {
            store.verify(&key, blob).unwrap();
        }
    };
    publish("first", 0);
    publish("first", 1);
    std::thread::scope(|scope| {
        let publishers = ["first", "second"]
            .map(|name| scope.spawn(move || (2..12).for_each(|round| publish(name, round))));
        while !publishers.iter().all(|publisher| publisher.is_finished()) {
            publisher(store, key).collect_garbage(Some(1), false).unwrap();
        }
    });
    publisher(store, key).collect_garbage(Some(1), false).unwrap();
    let index = publisher(store, key).current().unwrap().unwrap().index;
    let parts = &index.downloads().next().unwrap().layers[0];
    assert_eq!(store.list(layout::LAYERS).unwrap().len(), parts.len());
}
