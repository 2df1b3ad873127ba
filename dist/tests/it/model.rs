//! Random histories of a store, beside a plain model of which image users should get.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use jlkiln_dist::Refusal;
use jlkiln_dist::client::Client;
use jlkiln_dist::client::install::{Installer, LayerCache};
use jlkiln_dist::files::random_id;
use jlkiln_dist::index::choose::{ImageRequest, choose, choose_update};
use jlkiln_dist::index::table;
use jlkiln_dist::publish::garbage::Leftover;
use jlkiln_dist::publish::revoke::Reach;
use jlkiln_dist::publish::{CellResult, OrderInfo};
use jlkiln_dist::signing::keys::{PublicKey, SecretKey};
use jlkiln_dist::store::{Body, Listed, Store, layout};
use jlkiln_matrix::Digest;
use jlkiln_matrix::digest::Archive;
use jlkiln_matrix::plan::Cell;
use jlkiln_matrix::version::Version;
use jlkiln_testkit::results::{Results, cell, failure, machine, order, publisher};
use proptest::prelude::*;
use proptest::sample::Index as Pick;
use tempfile::TempDir;

const CELLS: [&str; 3] = ["app debian-12 1.10", "app debian-12 1.11", "app debian-12 1.12"];

const LEAK: &str = "data/patients.csv";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    Pass,
    FailedCheck,
    FailedBuild,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Publication {
    AtOnce,
    Later,
    /// The publisher is killed once it has uploaded everything.
    Killed,
}

#[derive(Clone, Debug)]
enum Step {
    /// A new order, in which a cell may be out of the matrix. A lower version is a backport.
    Run {
        cells: [Option<Outcome>; 3],
        version: u32,
        leaks: bool,
        publication: Publication,
    },
    PublishEarlierOrder(Pick),
    Revoke,
    /// The manual's remedy for a leak.
    RemoveLeak,
    Rotate,
    Gc {
        keep: Option<usize>,
    },
    DamageLayer(Pick),
}

fn any_step() -> impl Strategy<Value = Step> {
    use self::Outcome::*;
    use self::Publication::*;
    let outcome = prop::sample::select(&[Pass, Pass, FailedCheck, FailedBuild][..]);
    let cells = prop::array::uniform3(prop::option::weighted(0.75, outcome))
        .prop_filter("a matrix has a cell", |cells| cells.iter().any(Option::is_some));
    let publication = prop::sample::select(&[AtOnce, AtOnce, AtOnce, Later, Killed][..]);
    prop_oneof![
        6 => (cells, 1..4u32, prop::bool::weighted(0.3), publication)
            .prop_map(|(cells, version, leaks, publication)| Step::Run { cells, version, leaks, publication }),
        3 => any::<Pick>().prop_map(Step::PublishEarlierOrder),
        1 => Just(Step::Revoke),
        2 => Just(Step::RemoveLeak),
        1 => Just(Step::Rotate),
        1 => any::<Pick>().prop_map(Step::DamageLayer),
        2 => prop::option::of(0..3usize).prop_map(|keep| Step::Gc { keep }),
    ]
}

#[derive(Clone, Copy, Debug)]
struct Image {
    order: usize,
    /// `None` if the build failed.
    archive: Option<Digest>,
    passed: bool,
    leaks: bool,
}

struct Order {
    info: OrderInfo,
    outcomes: Vec<CellResult>,
    images: BTreeMap<Cell, Image>,
}

#[derive(Default)]
struct Model {
    /// Oldest first.
    histories: BTreeMap<Cell, Vec<Image>>,
    revoked: BTreeSet<Digest>,
    newest_order: usize,
    matrix: BTreeSet<Cell>,
}

impl Model {
    fn publish(&mut self, number: usize, order: &Order) {
        if number >= self.newest_order {
            self.newest_order = number;
            self.matrix = order.info.cells.clone();
        }
        for (cell, image) in &order.images {
            let history = self.histories.entry(cell.clone()).or_default();
            let is_newest = history.last().is_none_or(|last| last.order < image.order);
            if is_newest && !image.archive.is_some_and(|it| self.revoked.contains(&it)) {
                history.push(*image);
            }
        }
    }

    fn is_revoked(&self, image: &Image) -> bool {
        image.archive.is_some_and(|archive| self.revoked.contains(&archive))
    }

    fn last_good(&self, cell: &Cell) -> Option<Digest> {
        let newest_first = self.histories.get(cell)?.iter().rev();
        newest_first.take_while(|image| !self.is_revoked(image)).find(|image| image.passed)?.archive
    }

    fn revoke(&mut self) {
        let newest =
            self.histories.values().filter_map(|it| it.iter().rev().find_map(|it| it.archive));
        let offered = self.histories.keys().filter_map(|cell| self.last_good(cell));
        let archives: Vec<Digest> = newest.chain(offered).collect();
        self.revoked.extend(archives);
    }

    /// `kept` has the images that the index still names. What a cell offers must be among them.
    fn forget(&mut self, kept: &BTreeSet<Digest>) {
        for cell in self.matrix.iter() {
            assert!(self.last_good(cell).is_none_or(|archive| kept.contains(&archive)));
        }
        for (cell, history) in &mut self.histories {
            let is_shown = self.matrix.contains(cell);
            history.retain(|image| image.archive.map_or(is_shown, |it| kept.contains(&it)));
        }
    }
}

struct World {
    folder: TempDir,
    store: Store,
    key: SecretKey,
    first_key: PublicKey,
    results: Results,
    orders: Vec<Order>,
    archives: BTreeMap<Digest, Archive>,
    model: Model,
    /// The version of each cell's user, who updates after every step.
    installed: BTreeMap<Cell, Version>,
}

impl World {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let key = SecretKey::generate();
        Self {
            store: Store::folder(&folder.path().join("store")).unwrap(),
            folder,
            first_key: key.public(),
            key,
            results: Results::default(),
            orders: Vec::new(),
            archives: BTreeMap::new(),
            model: Model::default(),
            installed: BTreeMap::new(),
        }
    }

    fn take(&mut self, step: &Step) {
        let owner = publisher(&self.store, &self.key);
        match *step {
            Step::Run { cells, version, leaks, publication } => {
                self.write_order(cells, version, leaks);
                match publication {
                    Publication::AtOnce => self.publish(self.orders.len() - 1),
                    Publication::Later => {}
                    Publication::Killed => self.kill_a_publisher(),
                }
            }
            Step::PublishEarlierOrder(pick) => self.publish(pick.index(self.orders.len())),
            Step::Revoke => {
                // `gc` may have left no image at all.
                if owner.revoke("app", Reach::Named, "it is wrong").is_ok() {
                    self.model.revoke();
                }
            }
            Step::RemoveLeak => self.remove_leak(),
            Step::Rotate => {
                let next = SecretKey::generate();
                owner.rotate(&next).unwrap();
                self.key = next;
            }
            Step::Gc { keep } => {
                owner.collect_garbage(keep, false).unwrap();
                let index = owner.current().unwrap().unwrap().index;
                let builds = index.verdicts.iter().filter_map(|it| index.build(it.build?));
                self.model.forget(&builds.filter_map(|build| build.archive()).collect());
                for archive in &self.model.revoked {
                    assert!(!self.store.exists(&layout::archive(*archive)).unwrap());
                }
                self.assert_no_layer_is_left_over();
            }
            Step::DamageLayer(pick) => self.damage_layer(pick),
        }
    }

    /// The keys of the layers of each image whose archive is in the store.
    fn layers_in_use(&self) -> BTreeSet<String> {
        let is_stored =
            |it: &&Archive| self.store.exists(&layout::archive(it.blob.sha256)).unwrap();
        let parts = self.archives.values().filter(is_stored).flat_map(Archive::parts);
        parts.map(|part| layout::layer(part.sha256)).collect()
    }

    fn assert_no_layer_is_left_over(&self) {
        if self.store.list(layout::PENDING).unwrap().is_empty() {
            let stored = self.store.list(layout::LAYERS).unwrap().into_iter().map(|it| it.key);
            assert_eq!(BTreeSet::from_iter(stored), self.layers_in_use());
        }
    }

    /// `verify` names the part, and no image that has it can be installed. Then it is mended.
    fn damage_layer(&self, pick: Pick) {
        let client = self.client();
        let images = Vec::from_iter(client.index.downloads());
        if images.is_empty() {
            return;
        }
        let image = &self.archives[&pick.get(&images).archive.sha256];
        let key = layout::layer(pick.get(&Vec::from_iter(image.parts())).sha256);
        let (whole, _) = self.store.get(&key, 1 << 20).unwrap().unwrap();
        self.store.put(&key, Body::Bytes(&Vec::from_iter(whole.iter().map(|byte| !byte)))).unwrap();
        let (_, faults) = client.verify_all().unwrap();
        assert!(matches!(&faults[..], [Refusal::Changed { key: named, .. }] if *named == key));
        assert!(self.install(image).is_err());
        self.store.put(&key, Body::Bytes(&whole)).unwrap();
        assert_eq!(self.install(image).unwrap(), image.download_size());
    }

    /// On a machine that has nothing.
    fn install(&self, image: &Archive) -> jlkiln_dist::Result<u64> {
        let machine = TempDir::new().unwrap();
        let folder = machine.path().join("layers");
        let installer = Installer {
            holder: &|_| Ok(&self.store),
            layers: &LayerCache { folder, own_depot: None, user_depots: Vec::new() },
            downloads: machine.path(),
            progress: &|_, _| {},
        };
        installer.install(image, &machine.path().join("install"))
    }

    fn client(&self) -> Client<'_> {
        let memory = self.folder.path().join("seen.json");
        Client::open(&self.store, &self.first_key, None, &memory).unwrap()
    }

    fn remove_leak(&mut self) {
        let owner = publisher(&self.store, &self.key);
        let Ok(revoked) = owner.revoke("app", Reach::File(LEAK), "it is private") else {
            let has_images = !owner
                .current()
                .unwrap()
                .unwrap()
                .index
                .builds
                .iter()
                .all(|it| it.download.is_none());
            return assert!(!has_images || !self.has_leak());
        };
        assert_eq!(
            owner
                .collect_garbage(None, false)
                .unwrap()
                .leftovers
                .iter()
                .filter(|it| !matches!(it, Leftover::Reserved(_) | Leftover::Images(_)))
                .count(),
            0
        );
        assert!(!self.has_leak());
        for image in self.orders.iter().flat_map(|order| order.images.values()) {
            assert!(image.leaks || image.archive.is_none_or(|it| !revoked.archives.contains(&it)));
        }
        self.model.revoked.extend(revoked.archives);
    }

    /// Whether any archive or source in the store is one that has the private file.
    fn has_leak(&self) -> bool {
        let leaking = self.orders.iter().flat_map(|it| it.images.values()).filter(|it| it.leaks);
        let mut archives = leaking.filter_map(|image| image.archive).map(layout::archive);
        let has_file = |source: &Listed| {
            let mut tar = String::new();
            let bytes = self.store.get(&source.key, 1 << 20).unwrap().unwrap().0;
            flate2::read::MultiGzDecoder::new(&bytes[..]).read_to_string(&mut tar).unwrap();
            tar.contains(LEAK)
        };
        let layers = self.archives.values().flat_map(|archive| &archive.layers);
        // The last part of a small layer may be only what ends any of them.
        let mut parts = layers.filter(|layer| layer.name == LEAK).map(|layer| layer.parts[0]);
        archives.any(|key| self.store.exists(&key).unwrap())
            || parts.any(|part| self.store.exists(&layout::layer(part.sha256)).unwrap())
            || self.store.list("sources/").unwrap().iter().any(has_file)
    }

    /// The publisher cannot write the index, and its reservation stays as a killed one's would.
    fn kill_a_publisher(&mut self) {
        let order = self.orders.last().unwrap();
        let keys = |store: &Store| -> BTreeSet<String> {
            let objects = layout::OBJECT_FOLDERS.iter().flat_map(|it| store.list(it).unwrap());
            objects.map(|object| object.key).collect()
        };
        let empty = TempDir::new().unwrap();
        let empty = Store::folder(empty.path()).unwrap();
        self.results
            .publish_order(&publisher(&empty, &self.key), &order.info, &order.outcomes)
            .unwrap();

        let lock = self.folder.path().join("store/.lock");
        std::fs::remove_file(&lock).and_then(|()| std::fs::create_dir(&lock)).unwrap();
        self.results
            .publish_order(&publisher(&self.store, &self.key), &order.info, &order.outcomes)
            .unwrap_err();
        std::fs::remove_dir(&lock).and_then(|()| std::fs::write(&lock, "")).unwrap();
        let reservation = format!("{}{}.json", layout::PENDING, random_id());
        self.store
            .put(&reservation, Body::Bytes(&serde_json::to_vec(&keys(&empty)).unwrap()))
            .unwrap();
    }

    fn write_order(&mut self, cells: [Option<Outcome>; 3], version: u32, leaks: bool) {
        let number = self.orders.len();
        self.results.version = Some(Version::new(version, 0, 0));
        self.results.files = if leaks { vec![LEAK] } else { Vec::new() };
        // A layer comes back with its version, perhaps long after `gc` has taken it.
        self.results.layers = vec!["toolkit".into(), format!("data {version}")];
        self.results.layers.extend(leaks.then(|| LEAK.into()));
        let mut images = BTreeMap::new();
        for (cell, outcome) in CELLS.map(cell).into_iter().zip(cells) {
            let Some(outcome) = outcome else { continue };
            let (code, passed) = (format!("{number}-{}", cell.julia), outcome == Outcome::Pass);
            let mut image = Image { order: number, archive: None, passed, leaks };
            if outcome == Outcome::FailedBuild {
                self.results.fail_build(&cell, &code);
            } else {
                let built = self.results.build(&cell, &code);
                self.results.check(&cell, &built, failure("runtime-crash").filter(|_| !passed));
                image.archive = Some(built.archive.blob.sha256);
                self.archives.insert(built.archive.blob.sha256, built.archive);
            }
            images.insert(cell, image);
        }
        let info = order(number as i64, &Vec::from_iter(images.keys().cloned()));
        let outcomes = std::mem::take(&mut self.results.outcomes);
        self.orders.push(Order { info, outcomes, images });
    }

    fn publish(&mut self, number: usize) {
        let order = &self.orders[number];
        let owner = publisher(&self.store, &self.key);
        self.results.publish_order(&owner, &order.info, &order.outcomes).unwrap();
        self.model.publish(number, order);
    }

    /// As a user who has had the first key from the start.
    fn compare_with_model(&mut self) {
        let memory = self.folder.path().join("seen.json");
        let client = Client::open(&self.store, &self.first_key, None, &memory).unwrap();
        let (_, faults) = client.verify_all().unwrap();
        assert!(faults.is_empty(), "{faults:?}");
        let shown: BTreeSet<Cell> =
            table::rows(&client.index).iter().map(|row| row.cell.clone()).collect();
        assert_eq!(shown, self.model.matrix);

        let rows = table::all_rows(&client.index);
        let for_pkg =
            std::fs::read_to_string(self.folder.path().join("store/Artifacts.toml")).unwrap();
        for cell in CELLS.map(cell) {
            let fetch = |earlier| {
                let julia = Some(cell.julia.clone());
                let request =
                    ImageRequest { name: "app".into(), julia, earlier, ..ImageRequest::default() };
                choose(&rows, &machine(&cell), &request).ok().map(|it| it.download.archive.sha256)
            };
            let expected =
                self.model.last_good(&cell).filter(|_| self.model.matrix.contains(&cell));
            assert_eq!(fetch(false), expected, "{cell}");
            assert!(fetch(true).is_none_or(|archive| !self.model.revoked.contains(&archive)));
            assert_eq!(for_pkg.contains(&format!("julia-{}.4", cell.julia)), expected.is_some());
            assert!(expected.is_none_or(|archive| for_pkg.contains(&archive.to_string())));

            let julia = Some(cell.julia.clone());
            let request = ImageRequest { name: "app".into(), julia, ..ImageRequest::default() };
            let installed = self.installed.entry(cell.clone()).or_insert(Version::new(0, 0, 0));
            if let Ok(update) = choose_update(&rows, &machine(&cell), &request, installed) {
                assert!(update.build.version() >= Some(installed));
                assert!(!self.model.revoked.contains(&update.download.archive.sha256));
                *installed = update.build.version().unwrap().clone();
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: prop::test_runner::RngSeed::Fixed(1), max_shrink_iters: 200, ..Default::default() })]

    #[test]
    fn users_get_the_newest_image_that_passed_and_was_not_revoked(steps in prop::collection::vec(any_step(), 1..16)) {
        let mut world = World::new();
        world.take(&Step::Run { cells: [Some(Outcome::Pass); 3], version: 2, leaks: false, publication: Publication::AtOnce });
        for step in &steps {
            world.take(step);
            world.compare_with_model();
        }
    }
}
