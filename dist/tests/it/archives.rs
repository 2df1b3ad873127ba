use std::process::Command;

use jlkiln_dist::archive::{Content, Effort, Listing, list_folder, pack, unpack};
use proptest::prelude::*;
use tempfile::TempDir;

fn listing() -> impl Strategy<Value = Listing> {
    let content = prop_oneof![
        prop::collection::vec(any::<u8>(), 0..2000).prop_map(Content::Bytes),
        "[a-z]{0,9}".prop_map(Content::Script),
        "[a-z]{1,3}(/[a-z]{120})?".prop_map(Content::Link),
    ];
    prop::collection::btree_map("((d|d-x|dé f|[d]{110})/){0,3}(d\\.|f|g )[a-c]", content, 1..12)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn unpacking_and_packing_again_gives_the_same_bytes_and_the_hash_that_git_gives(listing in listing()) {
        let folder = TempDir::new().unwrap();
        let file = folder.path().join("a.tar.gz");
        let tree = folder.path().join("tree");
        let first = pack(Effort::Usual, &listing, &file).unwrap();
        unpack(std::fs::File::open(&file).unwrap(), &tree, first.unpacked_size).unwrap();
        let mut again = Listing::new();
        list_folder(&mut again, "", &tree).unwrap();
        prop_assert_eq!(&pack(Effort::Usual, &again, &file).unwrap(), &first);
        let git = Command::new("sh").args(["-c", "git init -q && git add -A && git write-tree"]).current_dir(&tree).output().unwrap();
        prop_assert_eq!(String::from_utf8(git.stdout).unwrap(), first.tree_sha1 + "\n");
    }

    #[test]
    fn a_damaged_archive_never_panics(listing in listing(), at in any::<prop::sample::Index>(), byte in any::<u8>()) {
        let folder = TempDir::new().unwrap();
        let file = folder.path().join("a.tar.gz");
        let size = pack(Effort::Usual, &listing, &file).unwrap().unpacked_size;
        let mut bytes = std::fs::read(&file).unwrap();
        *at.get_mut(&mut bytes) = byte;
        let _ = unpack(&bytes[..], &folder.path().join("tree"), size);
        prop_assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 2);
    }
}

#[test]
fn a_link_out_of_the_folder_is_not_packed() {
    let folder = TempDir::new().unwrap();
    let inside = folder.path().join("inside");
    std::fs::create_dir(&inside).unwrap();
    for (name, text) in [("secret", "s"), ("inside/file", "f")] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    std::os::unix::fs::symlink("../secret", inside.join("out")).unwrap();
    std::os::unix::fs::symlink(inside.join("file"), inside.join("absolute")).unwrap();
    let mut listing = Listing::new();
    list_folder(&mut listing, "p", &inside).unwrap();
    assert_eq!(listing.keys().collect::<Vec<_>>(), ["p/absolute", "p/file"]);
    assert_eq!(listing["p/absolute"], Content::Link("file".into()));
}

#[test]
fn a_full_disk_is_an_error() {
    let noise = (0..9_000_000u64).map(|n| (n.wrapping_mul(n) >> 7) as u8).collect();
    let error = pack(
        Effort::Usual,
        &Listing::from([("a".into(), Content::Bytes(noise))]),
        "/dev/full".as_ref(),
    )
    .unwrap_err();
    assert!(error.to_string().contains("No space left"), "{error}");
}
