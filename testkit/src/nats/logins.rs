//! The ways in which a NATS server can know its clients.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use nkeys::KeyPair;
use serde_json::{Value, json};

pub struct Logins {
    /// What stands in for the `authorization` block of the config that ships.
    pub(super) config: Option<String>,
    pub(super) agent: String,
    pub(super) package: String,
    /// Credentials of the same kind, which the server does not know.
    pub(super) stranger: String,
}

fn seed(user: &KeyPair) -> String {
    user.seed().expect("a new key has its seed")
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, kind: &str, mut grants: Value) -> String {
    (grants["type"], grants["version"]) = (kind.into(), 2.into());
    let claims = json!({ "iss": issuer.public_key(), "sub": subject.public_key(), "nats": grants });
    let parts = [json!({ "typ": "JWT", "alg": "ed25519-nkey" }), claims];
    let signed = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!(
        "{signed}.{}",
        URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).expect("a new key can sign"))
    )
}

fn unlimited(names: &str) -> Value {
    names.split(' ').map(|name| (name, -1)).collect()
}

fn creds_file(account: &KeyPair) -> String {
    let block = |name: &str, text: String| {
        format!("-----BEGIN {name}-----\n{text}\n------END {name}------\n")
    };
    let user = KeyPair::new_user();
    let token = jwt(account, &user, "user", unlimited("subs data payload"));
    [block("NATS USER JWT", token), block("USER NKEY SEED", seed(&user))].join("\n")
}

impl Logins {
    /// The users of the config that ships.
    pub fn passwords() -> Self {
        let [agent, package, stranger] =
            ["agent:first-password", "package:second-password", "agent:not-the-password"]
                .map(String::from);
        Self { config: None, agent, package, stranger }
    }

    pub fn token() -> Self {
        let [agent, package, stranger] =
            ["the-token", "the-token", "another-token"].map(String::from);
        Self {
            config: Some(format!("authorization {{ token: \"{agent}\" }}")),
            agent,
            package,
            stranger,
        }
    }

    /// An account that demands a size for each stream, and has room for `bytes`.
    pub fn with_storage(bytes: u64) -> Self {
        let limits = format!("max_bytes_required: true, max_file: {bytes}");
        let account = format!("jetstream: {{ {limits} }}, users: [{{ user: a, password: b }}]");
        let [agent, package, stranger] = ["a:b", "a:b", "a:c"].map(String::from);
        Self {
            config: Some(format!("accounts {{ farm {{ {account} }} }}")),
            agent,
            package,
            stranger,
        }
    }

    pub fn seeds() -> Self {
        let users = [(); 3].map(|()| KeyPair::new_user());
        let known: Vec<Value> =
            users[..2].iter().map(|user| json!({ "nkey": user.public_key() })).collect();
        let [agent, package, stranger] = users.each_ref().map(seed);
        Self {
            config: Some(format!("authorization {{ users: {:#} }}", json!(known))),
            agent,
            package,
            stranger,
        }
    }

    /// An operator signs an account, which signs the `.creds` file of each user.
    pub fn creds_files() -> Self {
        let operator = KeyPair::new_operator();
        let system = KeyPair::new_account();
        let farm = KeyPair::new_account();
        let limits = unlimited("subs data payload conn mem_storage disk_storage streams consumer");
        let accounts = [(&system, json!({})), (&farm, json!({ "limits": limits }))].map(
            |(account, grants)| (account.public_key(), jwt(&operator, account, "account", grants)),
        );
        let config = format!(
            "operator: \"{}\"\nsystem_account: {}\nresolver: MEMORY\nresolver_preload: {:#}",
            jwt(&operator, &operator, "operator", json!({})),
            system.public_key(),
            Value::from_iter(accounts)
        );
        let [agent, package, stranger] = [&farm, &farm, &KeyPair::new_account()].map(creds_file);
        Self { config: Some(config), agent, package, stranger }
    }
}
