//! Releases and their assets.

use jlkiln_dist::index;
use jlkiln_dist::store::layout;
use jlkiln_matrix::Digest;
use serde_json::{Value, json};

use super::{Call, Reply};

const MAX_ASSETS: usize = 1000;
const ASSET_SIZE_LIMIT: usize = 2 << 30;

#[derive(Default)]
pub struct Releases {
    /// A release's id is its position here.
    tags: Vec<String>,
    assets: Vec<Asset>,
    next_id: usize,
    pub are_immutable: bool,
    /// So many of the next uploads end in a `502`, and leave an empty asset.
    pub failing_uploads: usize,
}

struct Asset {
    release: usize,
    description: Value,
    content: Vec<u8>,
}

impl Releases {
    /// Fills the first release up to the limit, and returns the keys of the new files.
    pub fn fill(&mut self) -> Vec<String> {
        let numbers = self.assets.len()..MAX_ASSETS;
        let keys: Vec<String> =
            numbers.map(|number| layout::archive(Digest::of(number.to_string()))).collect();
        for key in &keys {
            self.add(0, &key.replace('/', "-"), "uploaded", Vec::new());
        }
        keys
    }

    pub(super) fn answer(&mut self, call: &Call, path: &[&str], address: &str) -> Reply {
        let number = |text: &str| text.parse::<usize>().expect("a number");
        match (call.method.as_str(), path) {
            ("GET", ["tags", tag]) => {
                let Some(id) = self.tags.iter().position(|it| it == tag) else {
                    return Reply::not_found();
                };
                Reply::json(200, self.describe(id, address))
            }
            ("POST", []) => {
                let tag = call.json()["tag_name"].as_str().expect("a tag").to_owned();
                if self.tags.contains(&tag) {
                    return Reply::error(422, "Validation Failed");
                }
                self.tags.push(tag);
                Reply::json(201, self.describe(self.tags.len() - 1, address))
            }
            ("GET", [id, "assets"]) => {
                let size = call.parameter("per_page").map_or(30, number).min(100);
                let skipped = size * (call.parameter("page").map_or(1, number) - 1);
                let assets = self.of(number(id)).map(|asset| &asset.description);
                Reply::json(200, json!(assets.skip(skipped).take(size).collect::<Vec<_>>()))
            }
            ("POST", [id, "assets"]) => self.upload(number(id), call),
            ("DELETE", ["assets", id]) => {
                let removed =
                    self.assets.extract_if(.., |asset| asset.description["id"] == number(id));
                if removed.count() == 0 {
                    Reply::not_found()
                } else {
                    Reply::bytes(204, Vec::new())
                }
            }
            _ => Reply::not_found(),
        }
    }

    pub(super) fn download(&self, tag: &str, name: &str, range: Option<String>) -> Reply {
        let release = self.tags.iter().position(|it| it == tag);
        let asset = release.and_then(|id| self.of(id).find(|it| it.description["name"] == name));
        let Some(Asset { content, .. }) = asset else { return Reply::not_found() };
        let start =
            range.and_then(|range| range.trim_matches(|c: char| !c.is_numeric()).parse().ok());
        let Some(start) = start else { return Reply::bytes(200, content.clone()) };
        let range = format!("bytes {start}-{}/{}", content.len() - 1, content.len());
        Reply::bytes(206, content[start..].into()).with("Content-Range", range)
    }

    fn of(&self, release: usize) -> impl Iterator<Item = &Asset> {
        self.assets.iter().filter(move |asset| asset.release == release)
    }

    fn describe(&self, id: usize, address: &str) -> Value {
        let upload = format!("{address}/repos/owner/repo/releases/{id}/assets{{?name,label}}");
        json!({ "id": id, "upload_url": upload, "immutable": self.are_immutable })
    }

    fn upload(&mut self, release: usize, call: &Call) -> Reply {
        let name = call.parameter("name").expect("a name");
        let is_taken = self.of(release).any(|asset| asset.description["name"] == name);
        let is_too_large = call.body.len() >= ASSET_SIZE_LIMIT;
        if is_taken || is_too_large || self.are_immutable || self.of(release).count() >= MAX_ASSETS
        {
            return Reply::error(422, "Validation Failed");
        }
        if self.failing_uploads > 0 {
            self.failing_uploads -= 1;
            self.add(release, name, "starter", Vec::new());
            return Reply::error(502, "Bad Gateway");
        }
        self.add(release, name, "uploaded", call.body.clone());
        Reply::json(201, json!({}))
    }

    fn add(&mut self, release: usize, name: &str, state: &str, content: Vec<u8>) {
        self.next_id += 1;
        let description = json!({
            "id": self.next_id,
            "name": name,
            "state": state,
            "size": content.len(),
            "digest": format!("sha256:{}", Digest::of(&content)),
            "updated_at": index::now(),
        });
        self.assets.push(Asset { release, description, content });
    }
}
