//! Made-up results, for tests of stores and clients. The "app" in each is a shell script.

use std::path::Path;

use jlkiln_dist::archive::{self, Content, Listing};
use jlkiln_dist::index::{self, Index};
use jlkiln_dist::publish::{CellResult, OrderInfo, Publication, Publisher};
use jlkiln_dist::signing::keys::SecretKey;
use jlkiln_dist::store::{Body, Store, layout};
use jlkiln_matrix::config::{Artifact, CheckOptions, Kind};
use jlkiln_matrix::digest::{Archive, Layer};
use jlkiln_matrix::pkg::lock::{JuliaPin, JuliaSource};
use jlkiln_matrix::pkg::manifest::Package;
use jlkiln_matrix::plan::Cell;
use jlkiln_matrix::record::input::BuildInput;
use jlkiln_matrix::record::job::{BuildJob, CheckJob, Job, Origin};
use jlkiln_matrix::record::machine::{Gpu, Machine};
use jlkiln_matrix::record::{self, Bundle, Image, Isolation, Record, Startup};
use jlkiln_matrix::version::{Capability, Driver, Glibc, Version};
use jlkiln_matrix::{Blob, Digest, Finding, Status};
use tempfile::TempDir;

/// `"NAME OS JULIA [CUDA [DRIVER]]"`.
pub fn cell(text: &str) -> Cell {
    let words: Vec<&str> = text.split(' ').collect();
    Cell {
        artifact: words[0].into(),
        os: words[1].parse().expect("a system"),
        julia: words[2].parse().expect("a Julia"),
        cuda: words.get(3).and_then(|word| word.parse().ok()),
        driver: words.get(4).and_then(|word| word.parse().ok()),
    }
}

/// A machine that serves `cell`.
pub fn machine(cell: &Cell) -> Machine {
    let gpu = Gpu { name: "Example GPU".into(), capability: Capability(9, 0), memory: 80 << 30 };
    Machine {
        os: cell.os.clone(),
        glibc: cell.os.glibc(),
        kernel: "6.8.0".into(),
        cpu: "Example CPU".into(),
        cpu_level: Some(3),
        cores: 8,
        memory: 32 << 30,
        gpus: cell.needs_gpu().then_some(gpu).into_iter().collect(),
        driver: match &cell.driver {
            None if cell.needs_gpu() => "580.65.06".parse().ok(),
            named => named.clone(),
        },
        root_on: None,
    }
}

pub fn publisher<'a>(store: &'a Store, key: &'a SecretKey) -> Publisher<'a> {
    Publisher {
        store,
        key,
        name: "Example",
        url: None,
        valid_days: None,
        alone: false,
        warn: &|_| {},
    }
}

#[derive(Clone, Debug)]
pub struct Built {
    pub record: Digest,
    pub archive: Archive,
}

pub struct Results {
    folder: TempDir,
    pub staging: Store,
    pub outcomes: Vec<CellResult>,
    /// The glibc that the next images need.
    pub glibc: Glibc,
    /// The level of x86-64 that their libraries need.
    pub cpu_level: Option<u8>,
    /// The isolation that the next jobs run under.
    pub isolation: Isolation,
    /// The project's version in the next builds, and how quickly they start.
    pub version: Option<Version>,
    pub startup: Option<Startup>,
    /// With this, the next builds call themselves sysimages for this build of conda's Julia.
    pub conda_build: Option<String>,
    /// The names of the next builds' source files.
    pub files: Vec<&'static str>,
    /// The next images get a layer for each, in several parts. See [`artifact_file`].
    pub layers: Vec<String>,
    /// What the next checks run the app with.
    pub arguments: Vec<String>,
    /// The driver of the next jobs' machines, in the place of the cell's own.
    pub driver: Option<Driver>,
}

impl Default for Results {
    fn default() -> Self {
        let folder = TempDir::new().expect("a folder");
        Self {
            staging: Store::folder(folder.path()).expect("a store"),
            folder,
            outcomes: Vec::new(),
            glibc: Glibc(2, 17),
            cpu_level: None,
            isolation: Isolation::Bubblewrap,
            version: None,
            startup: None,
            conda_build: None,
            files: Vec::new(),
            layers: Vec::new(),
            arguments: Vec::new(),
            driver: None,
        }
    }
}

/// The one file of the layer that holds `text`, by its place in a depot.
pub fn artifact_file(text: &str) -> String {
    format!("artifacts/{}/text", Digest::of(text).short())
}

fn pin(cell: &Cell) -> JuliaPin {
    let version = Version::new(1, cell.julia.series().map_or(12, |series| series.minor()), 4);
    JuliaPin {
        version,
        platform: cell.os.platform(),
        source: JuliaSource::Official,
        build: None,
        sha256: None,
        runtime: Digest::of(""),
        libraries: Default::default(),
    }
}

impl Results {
    fn pack(&self, listing: &Listing, key_of: fn(Digest) -> String) -> Archive {
        let file = self.folder.path().join("packed");
        let archive = archive::pack(archive::Effort::Usual, listing, &file).expect("it packs");
        self.staging.put_moving(&key_of(archive.blob.sha256), &file).expect("it is staged");
        archive
    }

    fn pack_layer(&self, text: &str) -> Layer {
        const PART_SIZE: u64 = 100;
        let content = Content::Bytes(text.as_bytes().into());
        let listing = Listing::from([(format!("depot/{}", artifact_file(text)), content)]);
        let folder = self.folder.path().join(layout::LAYERS);
        std::fs::create_dir_all(&folder).expect("a folder");
        let layer = archive::pack_layer(text, archive::Effort::Usual, &listing, &folder, PART_SIZE);
        Layer { artifact: Some(Digest::of(text).short()), ..layer.expect("it packs") }
    }

    fn stage(
        &self,
        cell: &Cell,
        job: Job,
        failure: Option<Finding>,
        image: Option<Image>,
    ) -> Digest {
        let log = format!(
            "== run\n{}\n",
            failure.as_ref().and_then(|found| found.evidence.as_deref()).unwrap_or("fine")
        );
        let record = Record {
            format: record::FORMAT,
            job,
            status: if failure.is_some() { Status::Fail } else { Status::Pass },
            findings: failure.into_iter().collect(),
            machine: Machine {
                driver: self.driver.clone().or(machine(cell).driver),
                ..machine(cell)
            },
            isolation: self.isolation,
            jlkiln: Some(env!("CARGO_PKG_VERSION").into()),
            finished: index::now(),
            seconds: 1.5,
            peak_memory: 300 << 20,
            log: Blob::of(log.as_bytes()),
            image,
            observed: None,
            seal: None,
        };
        let bytes = record.to_bytes();
        for (key, bytes) in [
            (layout::log(record.log.sha256), log.as_bytes()),
            (layout::record(Digest::of(&bytes)), &bytes),
        ] {
            self.staging.put(&key, Body::Bytes(bytes)).expect("it is staged");
        }
        Digest::of(&bytes)
    }

    pub fn record(&self, digest: Digest) -> Record {
        jlkiln_dist::store::records::read_record(&self.staging, digest).expect("it is staged")
    }

    /// An app that prints `says`, then runs its arguments as a command. `extra` is packed with it.
    pub fn build_with(&self, cell: &Cell, says: &str, extra: Option<&Path>) -> Built {
        let name = &cell.artifact;
        let layers: Vec<Layer> = self.layers.iter().map(|text| self.pack_layer(text)).collect();
        let bundle = Bundle {
            jlkiln: None,
            borrowed_image: None,
            layers: layers.clone(),
            format: Bundle::FORMAT,
            name: name.clone(),
            kind: Kind::App,
            executables: Default::default(),
            trim: false,
            julia: pin(cell),
            cuda: cell.cuda,
            roots: Vec::new(),
            build_root: "/nowhere".into(),
        };
        let mut listing = Listing::from([
            (
                format!("bin/{name}{}", if cell.os.platform().is_windows() { ".cmd" } else { "" }),
                Content::Script(format!("#!/bin/sh\necho {says}\nexec \"$@\"\n")),
            ),
            (
                Bundle::FILE_NAME.into(),
                Content::Bytes(serde_json::to_vec(&bundle).expect("plain data")),
            ),
        ]);
        listing.extend(extra.map(|file| ("extra".into(), Content::File(file.into()))));
        self.build_of(cell, Archive { layers, ..self.pack(&listing, layout::archive) })
    }

    pub fn build(&self, cell: &Cell, says: &str) -> Built {
        self.build_with(cell, says, None)
    }

    /// The job of a build whose code has the digest `code`.
    fn build_job(&self, cell: &Cell, code: Digest) -> Job {
        let sources =
            self.files.iter().map(|it| (it.to_string(), Content::Bytes(it.as_bytes().into())));
        let digests = self.files.iter().map(|it| (it.to_string(), Digest::of(it))).collect();
        let packages = Vec::from_iter(self.version.clone().map(|version| Package {
            version: Some(version),
            path: Some("../dev/Example".into()),
            ..Package::named("Example", "6f1d3c52-8a0e-4b57-9c44-2d7e5a1b9f04")
        }));
        let inputs = [
            (BuildInput::Source("Example"), code),
            (BuildInput::Manifest, Digest::of_json(&packages)),
            (BuildInput::Roots, Digest::of_json(&packages)),
        ];
        let kind = if self.conda_build.is_some() { Kind::Sysimage } else { Kind::App };
        let job = BuildJob {
            target: cell.target(),
            origin: Origin {
                project: "Example".into(),
                commit: Some("0123456789".repeat(4)),
                ..Origin::default()
            },
            julia: JuliaPin { build: self.conda_build.clone(), ..pin(cell) },
            options: Artifact::new(&cell.artifact, kind).build_options(cell.os.platform()),
            timeout: 60,
            source: self.pack(&sources.collect(), layout::source),
            inputs: inputs.map(|(input, digest)| (input.key(), digest)).into(),
            fresh: false,
            roots: packages.clone(),
            packages,
            code: [("Example".into(), digests)].into(),
            private_code: Default::default(),
            gpu_cells: Vec::new(),
            earlier_trace: None,
            repairs: Vec::new(),
            salt: None,
            pinned: None,
            repeats: None,
        };
        Job::Build(Box::new(job))
    }

    pub fn fail_build(&mut self, cell: &Cell, code: &str) {
        let job = self.build_job(cell, Digest::of(code));
        let build = self.stage(cell, job, failure("package-precompile-failure"), None);
        self.outcomes.push(CellResult::BuildFailed { cell: cell.clone(), build });
    }

    /// A build of an archive that is in staging already.
    pub fn build_of(&self, cell: &Cell, archive: Archive) -> Built {
        let job = self.build_job(cell, archive.blob.sha256);
        let image = Image {
            archive: archive.clone(),
            glibc: Some(self.glibc),
            cpu_level: self.cpu_level,
            packages: Vec::new(),
            repaired: Vec::new(),
            backend: None,
            fallback_reason: None,
            recipe: None,
            irreproducible_reason: None,
            gpu_trace: None,
            startup: self.startup,
            largest: Vec::new(),
            kernels: None,
        };
        Built { record: self.stage(cell, job, None, Some(image)), archive }
    }

    pub fn check(&mut self, cell: &Cell, built: &Built, failure: Option<Finding>) {
        let job = CheckJob {
            cell: cell.clone(),
            build: built.record,
            archive: built.archive.clone(),
            options: CheckOptions {
                args: self.arguments.clone(),
                ..Artifact::new(&cell.artifact, Kind::App).check_options()
            },
            files: built.archive.clone(),
            checker: Digest::of(""),
        };
        self.outcomes.push(CellResult::Checked {
            check: self.stage(cell, Job::Check(Box::new(job)), failure, None),
        });
    }

    /// A build, and a check of it that passes.
    pub fn pass(&mut self, cell: &Cell, says: &str) -> Built {
        let built = self.build(cell, says);
        self.check(cell, &built, None);
        built
    }

    pub fn publish(&mut self, publisher: &Publisher<'_>) -> jlkiln_dist::Result<Index> {
        publisher.publish(Publication {
            second_builds: &[],
            staging: &self.staging,
            results: &std::mem::take(&mut self.outcomes),
            scratch: &self.folder.path().join("copies"),
            order: None,
        })
    }

    /// Publishes `outcomes` as the answers to `order`. Returns the index, and the last warning.
    pub fn publish_order(
        &self,
        publisher: &Publisher<'_>,
        order: &OrderInfo,
        outcomes: &[CellResult],
    ) -> jlkiln_dist::Result<(Index, String)> {
        let warning = std::sync::Mutex::new(String::new());
        let warn = |text: &str| *warning.lock().expect("no panic") = text.into();
        let index = Publisher { warn: &warn, ..*publisher }.publish(Publication {
            second_builds: &[],
            staging: &self.staging,
            results: outcomes,
            scratch: &self.folder.path().join("copies"),
            order: Some(order),
        })?;
        Ok((index, warning.into_inner().expect("no panic")))
    }
}

/// An order of the project `Example`, written at `second` without sight of the store.
pub fn order(second: i64, cells: &[Cell]) -> OrderInfo {
    OrderInfo {
        project: "Example".into(),
        written: jiff::Timestamp::from_second(second).expect("a time"),
        is_local: false,
        known_sequence: 0,
        cells: cells.iter().cloned().collect(),
        lists_systems: true,
        takes_over: false,
        tree: None,
        releases: Default::default(),
    }
}

pub fn failure(cause: &str) -> Option<Finding> {
    Some(Finding {
        cause: cause.into(),
        message: "It failed.".into(),
        advice: "Mend it.".into(),
        ..Finding::default()
    })
}

/// Writes the reservation that a publisher of `keys` has in the store while it is at work.
pub fn reserve(store: &Store, keys: &[String]) {
    let listed = serde_json::to_vec(keys).expect("plain data");
    let marker = format!("{}{}.json", layout::PENDING, &Digest::of(&listed).to_string()[..16]);
    store.put(&marker, Body::Bytes(&listed)).expect("it is written");
}
