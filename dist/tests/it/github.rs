//! What is particular to a store on GitHub: where its files go, and GitHub's limits and errors.

use jiff::SignedDuration;
use jlkiln_dist::client::Client;
use jlkiln_dist::signing::keys::SecretKey;
use jlkiln_dist::store::{Body, Store, layout};
use jlkiln_dist::{Error, Refusal, Result};
use jlkiln_matrix::Digest;
use jlkiln_testkit::github::GitHub;
use jlkiln_testkit::results::{Results, cell, publisher, reserve};
use jlkiln_testkit::web::curl;
use tempfile::TempDir;

fn publish(store: &Store, key: &SecretKey, says: &str) -> Result<()> {
    let mut results = Results::default();
    results.pass(&cell("app debian-12 1.12"), says);
    let publisher = publisher(store, key);
    publisher.check_store()?;
    results.publish(&publisher).map(drop)
}

#[track_caller]
fn assert_fails(result: Result<()>, words: &str) {
    let error = result.unwrap_err();
    assert!(error.to_string().contains(words) && !error.is_transient(), "{error}");
}

#[test]
fn a_matrix_is_published_within_the_limits_and_read_through_pages() {
    let github = GitHub::start();
    github.state().has_pages = true;
    github.store("manual", "write").put("index.html", Body::Bytes(b"The manual")).unwrap();
    let store = github.store("jlkiln", "write");
    let key = SecretKey::generate();
    let mut results = Results::default();
    for target in ["1.10 12.9", "1.10 13.0", "1.11 12.9", "1.11 13.0", "1.12 12.9", "1.12 13.0"] {
        let built = results.build(&cell(&format!("app debian-12 {target}")), target);
        for os in ["debian-12", "debian-13", "ubuntu-22.04", "ubuntu-24.04"] {
            results.check(&cell(&format!("app {os} {target}")), &built, None);
        }
    }
    publisher(&store, &key).check_store().unwrap();
    let index = results.publish(&publisher(&store, &key)).unwrap();
    store.deploy().unwrap();
    let (calls, writes) = {
        let state = github.state();
        (1000 - state.calls_left, state.writes)
    };
    assert!(calls < 200 && writes < 50, "24 cells took {calls} calls, of which {writes} wrote");

    assert_eq!(index.store.url, github.site("jlkiln"));
    let site = Store::open(&index.store.url).unwrap();
    let memory = TempDir::new().unwrap();
    let client = Client::open(&site, &key.public(), None, &memory.path().join("seen")).unwrap();
    assert!(client.verify_all().unwrap().1.is_empty());
    assert_eq!(curl(&[&format!("{}/index.html", github.site("manual"))]).unwrap(), "The manual");
    let archive = layout::archive(index.builds[0].download.as_ref().unwrap().archive.sha256);
    assert!(curl(&[&format!("{site}/{archive}")]).is_err(), "no archive is in the branch");
    let asset = format!("/releases/download/jlkiln-files/{}", archive.replace('/', "-"));
    assert!(curl(&[&format!("{site}/Artifacts.toml")]).unwrap().contains(&asset));

    publisher(&store, &key)
        .revoke("app", jlkiln_dist::publish::revoke::Reach::Named, "wrong")
        .unwrap();
    publisher(&store, &key).collect_garbage(None, false).unwrap();
    assert!(!site.exists(&archive).unwrap(), "a revoked image is really gone");
}

#[test]
fn what_cannot_be_kept_is_refused_before_anything_is_built() {
    let github = GitHub::start();
    let key = SecretKey::generate();
    let check = |token| publisher(&github.store("jlkiln", token), &key).check_store();
    assert_fails(check("read"), "`contents: write`");
    github.state().is_private = true;
    assert_fails(check("write"), "is private");
    github.state().is_private = false;

    let store = github.store("jlkiln", "write");
    publish(&store, &key, "one").unwrap();
    assert_eq!(store.public_address(), "https://owner.github.io/repo/jlkiln");
    assert_fails(store.deploy(), "/owner/repo/settings/pages");
    github.state().git.is_protected = true;
    assert_fails(check("write"), "no rule protects the branch");
    github.state().releases.are_immutable = true;
    assert_fails(check("write"), "is immutable");
    for address in
        ["github://owner", "github://owner/repo/a/b", "github://owner/..", "github://a:b@c/d"]
    {
        assert_fails(Store::open(address).map(drop), "github://OWNER/REPOSITORY");
    }
}

#[test]
fn each_limit_is_named_and_loses_nothing() {
    let github = GitHub::start();
    let key = SecretKey::generate();
    let store = github.store("jlkiln", "write");
    github.state().releases.failing_uploads = 1;
    publish(&store, &key, "one").unwrap();

    let folder = TempDir::new().unwrap();
    let huge = folder.path().join("huge");
    std::fs::File::create(&huge).unwrap().set_len(2 << 30).unwrap();
    let refused = store.put("archives/huge", Body::File(&huge));
    assert!(matches!(refused, Err(Error::Refused(Refusal::TooLarge(_)))));

    github.state().calls_left = 10_000;
    // A publisher that was killed days ago filled the release.
    let keys = github.state().releases.fill();
    github.state().git.clock_offset = SignedDuration::from_hours(-100);
    reserve(&store, &keys);
    github.state().git.clock_offset = SignedDuration::ZERO;
    assert_fails(publish(&store, &key, "two"), "jlkiln gc");
    publisher(&store, &key).collect_garbage(None, false).unwrap();
    publish(&store, &key, "two").unwrap();
    let client = Client::open(&store, &key.public(), None, &folder.path().join("seen")).unwrap();
    assert!(client.verify_all().unwrap().1.is_empty() && client.index.builds.len() == 2);
}

#[test]
fn a_publisher_that_meets_the_hourly_limit_at_any_step_leaves_a_store_that_verifies() {
    let github = GitHub::start();
    let key = SecretKey::generate();
    let store = github.store("jlkiln", "write");
    let memory = TempDir::new().unwrap();
    publish(&store, &key, "first").unwrap();
    let finished = (0..200).step_by(2).find(|&calls| {
        github.state().calls_left = calls;
        let result = publish(&store, &key, &format!("{calls}"));
        github.state().calls_left = 1000;
        let client =
            Client::open(&store, &key.public(), None, &memory.path().join("seen")).unwrap();
        assert!(client.verify_all().unwrap().1.is_empty());
        result.map_err(|error| assert_fails(Err(error), "again in 30 minutes")).is_ok()
    });
    assert!(finished.unwrap() > 30, "every step was tried");
}

#[test]
fn a_reservation_ages_by_githubs_clock() {
    let github = GitHub::start();
    let key = SecretKey::generate();
    let store = github.store("jlkiln", "write");
    github.state().git.clock_offset = SignedDuration::from_hours(-100);
    publish(&store, &key, "one").unwrap();
    let claimed = layout::archive(Digest::of("x"));
    store.put(&claimed, Body::Bytes(b"x")).unwrap();
    reserve(&store, std::slice::from_ref(&claimed));
    let survives = || {
        publisher(&store, &key).collect_garbage(None, false).unwrap();
        store.exists(&claimed).unwrap()
    };
    assert!(survives());
    github.state().git.clock_offset = SignedDuration::from_hours(-75);
    assert!(!survives());
}

#[test]
fn a_domain_of_ones_own_is_given_out_with_https() {
    let github = GitHub::start();
    github.state().has_pages = true;
    github.state().pages_domain = Some("http://images.example.org/");
    let store = github.store("jlkiln", "write");
    let key = SecretKey::generate();
    publish(&store, &key, "one").unwrap();
    let index = publisher(&store, &key).current().unwrap().unwrap().index;
    assert_eq!(index.store.url, "https://images.example.org/jlkiln");
}

#[test]
fn publications_succeed_though_reads_trail_writes() {
    for stale_reads in [1, 5] {
        let github = GitHub::start();
        github.state().stale_reads = stale_reads;
        let key = SecretKey::generate();
        // Each is another process, which knows nothing of the writes before it.
        for says in ["one", "two"] {
            publish(&github.store("jlkiln", "write"), &key, says).unwrap();
        }
        github.state().stale_reads = 0;
        let state = github.state();
        let head = &state.git.branches["gh-pages"];
        assert!(state.git.file(head, "jlkiln/index.html").is_some());
        drop(state);
        let store = github.store("jlkiln", "write");
        assert_eq!(store.list("archives/").unwrap().len(), 2);
        assert_eq!(store.list("records/").unwrap().len(), 4);
    }
}

#[test]
fn a_store_that_a_commit_has_deleted_is_not_started_anew() {
    let github = GitHub::start();
    let key = SecretKey::generate();
    let store = github.store("jlkiln", "write");
    assert_eq!(store.release_to_create().unwrap().as_deref(), Some("jlkiln-files"));
    // A first publisher that was killed leaves a release, and no index.
    store.put(&layout::archive(Digest::of("left")), Body::Bytes(b"left")).unwrap();
    publish(&store, &key, "one").unwrap();
    assert_eq!(store.release_to_create().unwrap(), None);
    store.delete(layout::INDEX).unwrap();
    assert_fails(github.store("jlkiln", "read").check_ready(), "~ -- jlkiln`, commit and push");
}
