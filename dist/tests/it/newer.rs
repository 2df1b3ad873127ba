//! An index that a later release wrote.

use jlkiln_dist::index::Index;
use jlkiln_dist::signing::dsse::Envelope;
use jlkiln_dist::signing::keys::SecretKey;
use jlkiln_dist::store::{Body, Store, layout};
use jlkiln_testkit::results::{Results, cell, publisher};
use serde_json::{Value, json};

#[test]
fn what_this_release_does_not_know_is_never_dropped_or_called_damage() {
    let folder = tempfile::tempdir().unwrap();
    let (store, key) = (Store::folder(folder.path()).unwrap(), SecretKey::generate());
    let mut results = Results::default();
    results.pass(&cell("app debian-12 1.12"), "one");
    let index = serde_json::to_value(results.publish(&publisher(&store, &key)).unwrap()).unwrap();

    for (pointer, field, value, is_readable) in [
        ("", "mirrors", json!([]), true),
        ("/builds/0/download", "parts", json!(["parts/1"]), true),
        ("/verdicts/0/cell", "rocm", json!("6"), true),
        ("/builds/0", "kind", json!("container"), false),
        ("/builds/0/target", "platform", json!("riscv64-linux-gnu"), false),
        ("", "format", json!(3), false),
    ] {
        let mut newer: Value = index.clone();
        newer.pointer_mut(pointer).unwrap()[field] = value;
        let signed = Envelope::sign("application/vnd.jlkiln.index+json", &newer, &key).to_bytes();
        store.put(layout::INDEX, Body::Bytes(&signed)).unwrap();

        let owner = publisher(&store, &key);
        assert_eq!(Index::read(&store, &key.public()).is_ok(), is_readable, "{field}");
        for refusal in [owner.renew().unwrap_err(), owner.collect_garbage(None, false).unwrap_err()]
        {
            assert!(refusal.to_string().ends_with("Upgrade jlkiln."), "{field}: {refusal}");
        }
        assert_eq!(store.get(layout::INDEX, 1 << 20).unwrap().unwrap().0, signed);
    }
}
