//! Blobs, trees, commits and branches.

use std::collections::{BTreeMap, HashMap};

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use jlkiln_dist::index;
use jlkiln_matrix::Digest;
use serde_json::{Value, json};

use super::{Call, Reply};

/// The id of each file's blob, by its whole path.
type Tree = BTreeMap<String, String>;

#[derive(Default)]
pub struct Git {
    blobs: HashMap<String, Vec<u8>>,
    trees: HashMap<String, Tree>,
    commits: HashMap<String, Commit>,
    pub branches: BTreeMap<String, String>,
    pub is_protected: bool,
    /// How far the server's clock is from this machine's.
    pub clock_offset: SignedDuration,
}

struct Commit {
    tree: String,
    parent: Option<String>,
    date: Timestamp,
}

fn id(content: impl AsRef<[u8]>) -> String {
    Digest::of(content).to_string()[..40].into()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

impl Git {
    pub fn file(&self, commit: &str, path: &str) -> Option<&[u8]> {
        Some(&self.blobs[self.trees[&self.commits[commit].tree].get(path)?])
    }

    pub(super) fn answer(&mut self, call: &Call, path: &[&str]) -> Reply {
        let body = call.json();
        let created = |sha: String| Some(Reply::json(201, json!({ "sha": sha })));
        let reply = match (call.method.as_str(), path) {
            ("GET", ["git", "ref", "heads", name]) => self
                .branches
                .get(*name)
                .map(|sha| Reply::json(200, json!({ "object": { "sha": sha } }))),
            ("GET", ["git", "commits", sha]) => self.describe(sha).map(|it| Reply::json(200, it)),
            ("GET", ["git", "trees", sha]) => self.list(sha, call.parameter("recursive").is_some()),
            ("GET", ["git", "blobs", sha]) if call.accept.contains("raw") => {
                self.blobs.get(*sha).map(|bytes| Reply::bytes(200, bytes.clone()))
            }
            ("GET", ["commits"]) => self.last_change(call),
            ("POST", ["git", "blobs"]) => created(
                self.add_blob(BASE64_STANDARD.decode(text(&body["content"])).expect("base64")),
            ),
            ("POST", ["git", "trees"]) => match self.build_tree(&body) {
                Some(tree) => created(self.add_tree(tree)),
                None => Some(Reply::error(422, "GitRPC::BadObjectState")),
            },
            ("POST", ["git", "commits"]) => created(self.add_commit(&body)),
            ("POST", ["git", "refs"]) => {
                Some(self.move_branch(&text(&body["ref"]).replace("refs/heads/", ""), &body, true))
            }
            ("PATCH", ["git", "refs", "heads", name]) => Some(self.move_branch(name, &body, false)),
            _ => None,
        };
        reply.unwrap_or_else(Reply::not_found)
    }

    fn add_blob(&mut self, bytes: Vec<u8>) -> String {
        let sha = id(&bytes);
        self.blobs.insert(sha.clone(), bytes);
        sha
    }

    fn add_tree(&mut self, tree: Tree) -> String {
        let sha = id(json!(tree).to_string());
        self.trees.insert(sha.clone(), tree);
        sha
    }

    fn add_commit(&mut self, body: &Value) -> String {
        let sha = id(format!("{body}{}", self.commits.len()));
        let parent = body["parents"][0].as_str().map(String::from);
        let date = index::now() + self.clock_offset;
        self.commits.insert(sha.clone(), Commit { tree: text(&body["tree"]), parent, date });
        sha
    }

    /// `None` if it would be empty, or would delete a file that is not there.
    fn build_tree(&mut self, body: &Value) -> Option<Tree> {
        let mut tree = self.trees.get(&text(&body["base_tree"])).cloned().unwrap_or_default();
        for entry in body["tree"].as_array()? {
            let path = text(&entry["path"]);
            match (entry["content"].as_str(), entry["sha"].as_str()) {
                (Some(content), None) => _ = tree.insert(path, self.add_blob(content.into())),
                (None, Some(sha)) => _ = tree.insert(path, sha.into()),
                (None, None) => _ = tree.remove(&path)?,
                (Some(_), Some(_)) => return None,
            }
        }
        (!tree.is_empty()).then_some(tree)
    }

    fn move_branch(&mut self, name: &str, body: &Value, is_new: bool) -> Reply {
        let sha = text(&body["sha"]);
        match self.branches.get(name) {
            Some(_) if is_new => return Reply::error(422, "Reference already exists"),
            Some(_) if self.is_protected => {
                return Reply::error(422, "Protected branch update failed");
            }
            Some(head) if !self.ancestry(&sha).any(|it| it == head) => {
                return Reply::error(422, "Update is not a fast forward");
            }
            None if !is_new => return Reply::error(422, "Reference does not exist"),
            _ => {}
        }
        self.branches.insert(name.into(), sha);
        Reply::json(if is_new { 201 } else { 200 }, json!({}))
    }

    fn ancestry<'a>(&'a self, sha: &'a str) -> impl Iterator<Item = &'a str> {
        std::iter::successors(Some(sha), |sha| self.commits[*sha].parent.as_deref())
    }

    fn describe(&self, sha: &str) -> Option<Value> {
        let Commit { tree, date, .. } = self.commits.get(sha)?;
        Some(json!({ "sha": sha, "tree": { "sha": tree }, "committer": { "date": date } }))
    }

    fn list(&mut self, sha: &str, is_recursive: bool) -> Option<Reply> {
        let mut entries = Vec::new();
        let mut folders: BTreeMap<String, Tree> = BTreeMap::new();
        for (path, blob) in self.trees.get(sha)? {
            if let Some((folder, rest)) = path.split_once('/') {
                folders.entry(folder.into()).or_default().insert(rest.into(), blob.clone());
            }
            if is_recursive || !path.contains('/') {
                entries.push(json!({ "path": path, "type": "blob", "sha": blob, "size": self.blobs[blob].len() }));
            }
        }
        for (path, tree) in folders {
            entries.push(json!({ "path": path, "type": "tree", "sha": self.add_tree(tree) }));
        }
        Some(Reply::json(200, json!({ "tree": entries, "truncated": false })))
    }

    fn last_change(&self, call: &Call) -> Option<Reply> {
        let path = call.parameter("path")?;
        let newest = call.parameter("sha")?;
        let is_same = |sha: &&str| self.file(sha, path) == self.file(newest, path);
        let changed = self.ancestry(newest).take_while(is_same).last()?;
        let parents = self.commits[changed].parent.iter().map(|sha| json!({ "sha": sha }));
        let parents: Vec<Value> = parents.collect();
        let logged =
            json!({ "sha": changed, "commit": self.describe(changed), "parents": parents });
        Some(Reply::json(200, json!([logged])))
    }
}
