//! One suite, run against a folder, real MinIO and a GitHub on loopback.

use std::net::TcpListener;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use jlkiln_dist::client::Client;
use jlkiln_dist::index::{Index, table};
use jlkiln_dist::publish::Publisher;
use jlkiln_dist::signing::keys::SecretKey;
use jlkiln_dist::store::{Body, Condition, Store, layout};
use jlkiln_dist::{Error, files};
use jlkiln_matrix::Status;
use jlkiln_testkit::github::GitHub;
use jlkiln_testkit::results::{Results, cell, failure, publisher, reserve};
use jlkiln_testkit::s3::{self, BUCKET, S3Server};
use jlkiln_testkit::web::{self, Server, curl};
use tempfile::TempDir;

fn bucket(endpoint: &str, prefix: &str) -> Store {
    Store::open_with(&format!("s3://{BUCKET}/{prefix}"), &s3::settings(endpoint)).unwrap()
}

fn verified(store: &Store, key: &SecretKey) -> Index {
    let memory = TempDir::new().unwrap();
    let client =
        Client::open(store, &key.public(), None, &memory.path().join("seen.json")).unwrap();
    let (_, faults) = client.verify_all().unwrap();
    assert!(faults.is_empty(), "{faults:?}");
    client.index
}

fn objects_behave(store: &Store) {
    assert!(store.get("a/b", 9).unwrap().is_none());
    assert!(store.put_if("a/b", Body::Bytes(b"1"), Condition::Absent).unwrap());
    assert!(!store.put_if("a/b", Body::Bytes(b"x"), Condition::Absent).unwrap());
    let (_, first) = store.get("a/b", 9).unwrap().unwrap();
    assert!(store.put_if("a/b", Body::Bytes(b"22"), Condition::Unchanged(&first)).unwrap());
    assert!(!store.put_if("a/b", Body::Bytes(b"x"), Condition::Unchanged(&first)).unwrap());
    assert_eq!(store.get("a/b", 9).unwrap().unwrap().0, b"22");
    assert!(store.get("a/b", 1).is_err());

    let folder = TempDir::new().unwrap();
    let big = folder.path().join("big");
    let copy = folder.path().join("copy");
    let bytes = Vec::from_iter(0..251u8).repeat(160_000);
    std::fs::write(&big, &bytes).unwrap();
    store.put("archives/big", Body::File(&big)).unwrap();
    for leftover in [&bytes[..1000], b"not the start"] {
        std::fs::write(copy.with_extension("part"), leftover).unwrap();
        store.download("archives/big", files::hash_file(&big).unwrap(), &copy, &|_| {}).unwrap();
        assert!(std::fs::read(&copy).unwrap() == bytes);
    }
    let listed = |folder| {
        let objects = store.list(folder).unwrap().into_iter();
        objects.map(|object| format!("{} {}", object.key, object.size)).collect::<Vec<_>>()
    };
    store.put("a/raw", Body::Bytes(b"\xff\0")).unwrap();
    assert_eq!(store.get("a/raw", 9).unwrap().unwrap().0, b"\xff\0");
    store.delete("a/b").unwrap();
    store.delete("a/b").unwrap();
    assert_eq!([listed("a/"), listed("archives/")], [["a/raw 2"], ["archives/big 40160000"]]);
}

fn racing_publishers_lose_nothing(store: &Store) {
    race([store; 8]);
}

fn race(stores: [&Store; 8]) {
    let rounds = 3;
    let key = SecretKey::generate();
    std::thread::scope(|scope| {
        for (racer, store) in stores.into_iter().enumerate() {
            let key = &key;
            scope.spawn(move || {
                for round in 0..rounds {
                    let mut results = Results::default();
                    results.pass(&cell(&format!("app{racer} debian-12 1.12")), &format!("{round}"));
                    results.publish(&publisher(store, key)).unwrap();
                }
            });
        }
    });
    let store = stores[0];
    let index = verified(store, &key);
    assert_eq!(
        [index.sequence as usize, index.builds.len(), index.verdicts.len()],
        [8 * rounds; 3]
    );
    let table: serde_json::Value =
        serde_json::from_slice(&store.get("table.json", 1 << 20).unwrap().unwrap().0).unwrap();
    assert_eq!(table["sequence"], index.sequence, "the site shows the last index");
}

fn upkeep_keeps_what_is_needed(store: &Store) {
    let key = SecretKey::generate();
    let next = SecretKey::generate();
    let mut results = Results::default();
    let app = cell("app debian-12 1.12");
    let owner = publisher(store, &key);
    let old = results.pass(&app, "1");
    let last_pass = results.pass(&app, "2");
    let broken = results.build(&app, "3");
    results.check(&app, &broken, failure("runtime-crash"));
    let outcomes = results.outcomes.clone();
    let sequence = results.publish(&owner).unwrap().sequence;
    results.outcomes = outcomes[2..].into();
    assert_eq!(
        results.publish(&owner).unwrap().sequence,
        sequence,
        "publishing again changes nothing"
    );

    let exists = |built: &jlkiln_testkit::results::Built| {
        store.exists(&layout::archive(built.archive.blob.sha256)).unwrap()
    };
    // A publisher that was killed left the first. One that is at work has the second.
    let [orphan, claimed] = ["4", "5"].map(|says| {
        let key = layout::record(results.build(&app, says).record);
        let (bytes, _) = results.staging.get(&key, 1 << 20).unwrap().unwrap();
        store.put(&key, Body::Bytes(&bytes)).unwrap();
        key
    });
    reserve(store, std::slice::from_ref(&claimed));
    assert_eq!(owner.collect_garbage(Some(1), true).unwrap().forgotten, 1);
    assert!(exists(&old) && store.exists(&orphan).unwrap(), "a dry run deletes nothing");
    owner.collect_garbage(Some(1), false).unwrap();
    assert!(!exists(&old) && exists(&last_pass) && exists(&broken));
    assert!(!store.exists(&orphan).unwrap() && store.exists(&claimed).unwrap());

    owner.rotate(&next).unwrap();
    assert_eq!(
        table::rows(&verified(store, &key))[0].current.status,
        Status::Fail,
        "the old public key still leads here"
    );
    verified(store, &next);
    assert!(matches!(owner.renew(), Err(Error::Invalid(_))), "the old private key no longer signs");
}

const SUITE: [fn(&Store); 3] =
    [objects_behave, racing_publishers_lose_nothing, upkeep_keeps_what_is_needed];

#[test]
fn a_folder_passes_the_suite() {
    for test in SUITE {
        let folder = TempDir::new().unwrap();
        test(&Store::folder(folder.path()).unwrap());
    }
}

#[test]
fn minio_passes_the_suite_and_serves_the_right_headers() {
    let minio = S3Server::minio();
    for (number, test) in SUITE.iter().enumerate() {
        let store = bucket(&minio.endpoint, &format!("suite {number}"));
        publisher(&store, &SecretKey::generate()).check_store().unwrap();
        test(&store);
    }
    let headers = |key: &str| {
        curl(&["--head", &format!("{}/{BUCKET}/suite%202/{key}", minio.endpoint)])
            .unwrap()
            .to_lowercase()
    };
    assert!(
        headers("index.html").contains("text/html")
            && headers("index.json").contains("cache-control: no-cache")
    );
    let archives = bucket(&minio.endpoint, "suite 2").list("archives/").unwrap();
    assert!(headers(&archives[0].key).contains("immutable"));
}

#[test]
fn github_passes_the_suite() {
    let github = GitHub::start();
    github.state().calls_left = 100_000;
    publisher(&github.store("objects", "write"), &SecretKey::generate()).check_store().unwrap();
    objects_behave(&github.store("objects", "write"));
    upkeep_keeps_what_is_needed(&github.store("upkeep", "write"));
    // Each has a connection of its own, so that they race for the branch too.
    race([(); 8].map(|()| github.store("race", "write")).each_ref());
}

#[test]
fn garage_is_found_to_ignore_write_conditions() {
    let garage = S3Server::garage();
    let key = SecretKey::generate();
    let mut results = Results::default();
    let store = bucket(&garage.endpoint, "store");
    assert!(
        publisher(&store, &key)
            .check_store()
            .unwrap_err()
            .to_string()
            .contains("--single-publisher")
    );
    let alone = Publisher { alone: true, ..publisher(&store, &key) };
    alone.check_store().unwrap();
    results.pass(&cell("app debian-12 1.12"), "1");
    results.publish(&alone).unwrap();
    assert_eq!(verified(&store, &key).verdicts.len(), 1);
}

#[test]
fn the_answers_that_only_aws_gives_are_understood() {
    let aws = Server::start(|mut request| {
        web::body(&mut request);
        let (status, code) = match request.url().split(['/', '?']).nth(3) {
            Some("present") => return web::reply(request, 200, &[("ETag", "\"1\"")], "x"),
            Some("contended") => (409, "ConditionalRequestConflict"),
            Some("vanished") => (404, "NoSuchKey"),
            Some("unlisted") => (403, "AccessDenied"),
            _ => (403, "InvalidAccessKeyId"),
        };
        web::reply(
            request,
            status,
            &[],
            format!("<Error><Code>{code}</Code><Message>no</Message></Error>"),
        );
    });
    let store = bucket(&aws.url, "store");
    let (_, revision) = store.get("present", 9).unwrap().unwrap();
    for key in ["contended", "vanished"] {
        assert!(
            !store.put_if(key, Body::Bytes(b"x"), Condition::Unchanged(&revision)).unwrap(),
            "{key}"
        );
    }
    assert!(store.get("unlisted", 9).unwrap().is_none());
    let memory = TempDir::new().unwrap();
    let key = SecretKey::generate().public();
    let closed = Store::open(&format!("{}/{BUCKET}/store/unlisted", aws.url)).unwrap();
    for store in [bucket(&aws.url, "store/unlisted"), closed] {
        let opened = Client::open(&store, &key, None, &memory.path().join("seen.json"));
        assert!(matches!(opened, Err(Error::Denied(_))), "a closed store is not an empty one");
    }
    assert!(matches!(store.put("unlisted", Body::Bytes(b"x")), Err(Error::Denied(_))));
    assert!(
        matches!(store.get("other", 9), Err(Error::Denied(_))),
        "a wrong key is not a missing object"
    );
}

#[test]
fn a_bucket_with_dots_is_linked_under_a_name_that_aws_has_a_certificate_for() {
    let mut settings = s3::settings("");
    settings.s3.endpoint = None;
    let address = |store| Store::open_with(store, &settings).unwrap().public_address();
    assert_eq!(address("s3://images/a"), "https://images.s3.amazonaws.com/a");
    assert_eq!(address("s3://example.org/a"), "https://s3.us-east-1.amazonaws.com/example.org/a");
}

/// A publisher that is killed does nothing more. Here a proxy refuses every write from some step
/// on.
#[test]
fn a_publisher_stopped_at_any_step_leaves_a_store_that_verifies() {
    use std::sync::Arc;
    use std::sync::atomic::AtomicIsize;
    use std::sync::atomic::Ordering::SeqCst;
    let folder = TempDir::new().unwrap();
    let key = SecretKey::generate();
    let app = cell("app debian-12 1.12");
    let direct = Store::folder(folder.path()).unwrap();
    let behind = Store::folder(folder.path()).unwrap();
    let writes_left = Arc::new(AtomicIsize::new(0));
    let budget = Arc::clone(&writes_left);
    let proxy = Server::start(move |mut request| {
        let body = web::body(&mut request);
        let key = request
            .url()
            .split('?')
            .next()
            .unwrap()
            .splitn(4, '/')
            .nth(3)
            .unwrap_or_default()
            .replace("%7E", "~");
        match request.method().as_str() {
            "GET" if key.is_empty() => {
                web::reply(request, 200, &[], "<ListBucketResult></ListBucketResult>")
            }
            "GET" => match behind.get(&key, 1 << 30).unwrap() {
                Some((bytes, _)) => web::reply(request, 200, &[("ETag", "\"1\"")], bytes),
                None => web::reply(request, 404, &[], "<Error><Code>NoSuchKey</Code></Error>"),
            },
            _ if budget.fetch_sub(1, SeqCst) <= 0 => web::reply(request, 400, &[], ""),
            method => {
                if method == "PUT" {
                    behind.put(&key, Body::Bytes(&body))
                } else {
                    behind.delete(&key)
                }
                .unwrap();
                web::reply(request, 200, &[], "");
            }
        }
    });
    let mut results = Results::default();
    results.pass(&app, "first");
    results.publish(&publisher(&direct, &key)).unwrap();
    let through_proxy = bucket(&proxy.url, "store");
    let finished = (0..100).find(|&steps| {
        writes_left.store(steps, SeqCst);
        results.pass(&app, &format!("{steps}"));
        let finished = results.publish(&publisher(&through_proxy, &key)).is_ok();
        verified(&direct, &key);
        finished
    });
    assert!(finished.unwrap() > 8, "every step was tried");
}

#[test]
fn a_transfer_to_or_from_a_silent_server_ends_when_it_is_interrupted() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", silent.local_addr().unwrap());
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("file");
    std::fs::write(&file, "x").unwrap();
    let blob = files::hash_file(&file).unwrap();
    let download =
        |store: &Store| store.download("a", blob, &folder.path().join("copy"), &|_| {}).map(drop);
    let upload = |store: &Store| store.put("a", Body::File(&file));
    type Transfer<'a> = &'a dyn Fn(&Store) -> jlkiln_dist::Result<()>;
    let cases: [(&str, Transfer<'_>); 3] =
        [(&endpoint, &download), ("s3://images", &download), ("s3://images", &upload)];
    for (location, transfer) in cases {
        let settings = s3::settings(&endpoint);
        let store = Store::open_with(location, &settings).unwrap();
        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_millis(300));
            settings.interrupt.0.store(true, Ordering::Relaxed);
        });
        let started = Instant::now();
        assert!(matches!(transfer(&store), Err(Error::Cancelled)), "{location}");
        assert!(started.elapsed() < Duration::from_secs(10), "it did not wait for a timeout");
    }
}
