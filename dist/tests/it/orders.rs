//! What the order behind a publication decides: its age, its matrix, and its project.

use jlkiln_dist::index::Index;
use jlkiln_dist::index::table::rows;
use jlkiln_dist::publish::OrderInfo;
use jlkiln_dist::signing::keys::SecretKey;
use jlkiln_dist::store::{Body, Store, layout};
use jlkiln_matrix::Digest;
use jlkiln_testkit::results::{Results, cell, order, publisher};
use tempfile::TempDir;

struct Scene {
    folder: TempDir,
    store: Store,
    key: SecretKey,
}

impl Scene {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        Self { store: Store::folder(folder.path()).unwrap(), folder, key: SecretKey::generate() }
    }

    /// Publishes a pass that prints `says`, for each cell of `order`.
    fn pass(&self, order: &OrderInfo, says: &str) -> jlkiln_dist::Result<(Index, String)> {
        let mut results = Results::default();
        for cell in &order.cells {
            results.pass(cell, says);
        }
        results.publish_order(&publisher(&self.store, &self.key), order, &results.outcomes)
    }

    fn files(&self) -> Vec<(String, Digest)> {
        let digest = |key: &str| Digest::of(std::fs::read(self.folder.path().join(key)).unwrap());
        let mut objects = self.store.list("").unwrap();
        objects.sort_by_key(|object| object.key.clone());
        objects.into_iter().map(|object| (object.key.clone(), digest(&object.key))).collect()
    }
}

#[test]
fn an_order_that_saw_a_result_is_newer_than_it_whatever_the_clocks_say() {
    let scene = Scene::new();
    let cells = [cell("app debian-12 1.12")];
    let (first, _) = scene.pass(&order(1000, &cells), "from a clock that is ahead").unwrap();
    let (unchanged, warning) = scene.pass(&order(10, &cells), "old").unwrap();
    assert_eq!(unchanged, first);
    assert!(warning.contains("a newer order"), "{warning}");

    let informed = OrderInfo { known_sequence: first.sequence, ..order(10, &cells) };
    let (index, warning) = scene.pass(&informed, "new").unwrap();
    assert_eq!((index.verdicts.len(), warning.as_str()), (2, ""));
}

#[test]
fn a_cell_leaves_the_site_with_its_matrix_but_each_machine_of_an_open_one_stays() {
    let scene = Scene::new();
    let open = |second, text| OrderInfo { lists_systems: false, ..order(second, &[cell(text)]) };
    scene.pass(&open(1, "old debian-12 1.12"), "x").unwrap();
    scene.pass(&open(3, "app debian-12 1.12"), "x").unwrap();
    let (index, _) = scene.pass(&open(2, "app windows-2022 1.12"), "x").unwrap();
    assert_eq!(rows(&index).len(), 2);
    let names: Vec<String> = scene.files().into_iter().map(|(key, _)| key).collect();
    assert!(!names.iter().any(|key| key.contains("/old")), "{names:?}");

    scene.pass(&order(4, &[cell("app debian-12 1.12")]), "x").unwrap();
    let badge = std::fs::read_to_string(scene.folder.path().join("badges/app.json")).unwrap();
    assert!(badge.contains("1 of 1 pass"), "{badge}");
}

#[test]
fn an_order_that_never_saw_the_store_replaces_the_matrix_of_a_run_only_once() {
    let scene = Scene::new();
    let run = |second| OrderInfo { is_local: true, ..order(second, &[cell("app debian-12 1.10")]) };
    let staged = order(1, &[cell("app debian-12 1.12")]);
    let shown = |order: &OrderInfo| -> Vec<String> {
        let (index, _) = scene.pass(order, &order.written.to_string()).unwrap();
        rows(&index).iter().map(|row| row.cell.julia.to_string()).collect()
    };
    let tables = [shown(&run(2)), shown(&staged), shown(&run(3)), shown(&staged)];
    assert_eq!(tables, [["1.10"], ["1.12"], ["1.10"], ["1.10"]]);
}

#[test]
fn another_project_takes_a_name_only_when_told_to() {
    let scene = Scene::new();
    // These results name no order, as those of the first release did not.
    let mut results = Results::default();
    results.pass(&cell("app debian-12 1.12"), "theirs");
    results.publish(&publisher(&scene.store, &scene.key)).unwrap();
    let other =
        |text| OrderInfo { project: "Other".into(), ..order(i64::from(i32::MAX), &[cell(text)]) };

    let before = scene.files();
    let refusal = scene.pass(&other("App debian-12 1.10"), "x").unwrap_err().to_string();
    assert!(refusal.contains("the project Example publishes `app`"), "{refusal}");
    assert_eq!(scene.files(), before);
    assert_eq!(rows(&scene.pass(&other("tool debian-12 1.12"), "x").unwrap().0).len(), 2);

    let told = OrderInfo { takes_over: true, ..other("app debian-12 1.12") };
    let (index, _) = scene.pass(&told, "ours").unwrap();
    assert_eq!(rows(&index)[0].history.len(), 1, "nobody falls back to the other's image");
}

#[test]
fn a_retired_key_changes_nothing_and_does_not_come_back() {
    let scene = Scene::new();
    let order = order(1, &[cell("app debian-12 1.12")]);
    scene.pass(&order, "x").unwrap();
    let next = SecretKey::generate();
    publisher(&scene.store, &scene.key).rotate(&next).unwrap();
    let before = scene.files();
    assert!(scene.pass(&order, "x").is_err());
    let refusal = publisher(&scene.store, &next).rotate(&scene.key).unwrap_err().to_string();
    assert!(refusal.contains("has signed this store before"), "{refusal}");
    assert_eq!(scene.files(), before);
}

#[test]
fn a_publisher_says_that_it_waits_for_gc_and_goes_by_the_stores_clock() {
    let scene = Scene::new();
    let marker = format!("{}0123456789abcdef.json", layout::COLLECTING);
    scene.store.put(&marker, Body::Bytes(b"{}")).unwrap();
    let file = std::fs::File::open(scene.folder.path().join(&marker)).unwrap();
    let nearly_too_old = std::time::Duration::from_secs(236);
    file.set_modified(file.metadata().unwrap().modified().unwrap() - nearly_too_old).unwrap();
    let (_, warning) = scene.pass(&order(1, &[cell("app debian-12 1.12")]), "x").unwrap();
    assert!(warning.contains("`gc` is at work"), "{warning}");
}
