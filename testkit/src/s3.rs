//! Real S3 servers on loopback.

use std::process::Command;

use jlkiln_dist::store::{S3Credentials, S3Settings, Settings};
use tempfile::TempDir;

use crate::web::curl;
use crate::{Daemon, free_port, program, wait_until};

pub const BUCKET: &str = "images";
/// Garage takes only keys of this form.
const ACCESS: &str = "GK000000000000000000000001";
const SECRET: &str = "0101010101010101010101010101010101010101010101010101010101010101";

/// The variables that point a client at `endpoint`, and at nothing else.
pub fn variables(endpoint: &str) -> [(&'static str, String); 7] {
    [
        ("AWS_ENDPOINT_URL", endpoint),
        ("AWS_ACCESS_KEY_ID", ACCESS),
        ("AWS_SECRET_ACCESS_KEY", SECRET),
        ("AWS_REGION", "us-east-1"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_CONFIG_FILE", "/dev/null"),
        ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
    ]
    .map(|(name, value)| (name, value.into()))
}

/// The same as [`variables`], for a store that a test opens itself.
pub fn settings(endpoint: &str) -> Settings {
    let s3 = S3Settings {
        endpoint: Some(endpoint.into()),
        region: Some("us-east-1".into()),
        credentials: Some(S3Credentials::Key { id: ACCESS.into(), secret: SECRET.into() }),
    };
    Settings { s3, ..Settings::default() }
}

pub struct S3Server {
    pub endpoint: String,
    /// How it is started, and started again.
    command: Command,
    daemon: Option<Daemon>,
    _data: TempDir,
}

fn signed_put(endpoint: &str, path: &str, body: &str) -> Result<String, String> {
    let user = format!("{ACCESS}:{SECRET}");
    let digest = format!("x-amz-content-sha256: {}", jlkiln_matrix::Digest::of(body));
    let signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", &user, "--header", &digest];
    let request = ["--request", "PUT", "--data", body, &format!("{endpoint}/{path}")];
    curl(&[&signing[..], &request].concat())
}

impl S3Server {
    pub fn kill(&mut self) {
        self.daemon = None;
    }

    /// Starts it again at the same address, with the same data.
    pub fn start(&mut self) {
        self.daemon = Some(Daemon::start(&mut self.command));
    }

    pub fn wait_until_up(&self) {
        let health = format!("{}/minio/health/cluster", self.endpoint);
        wait_until("MinIO", || curl(&[&health]).is_ok());
    }

    /// From now on, MinIO keeps what is deleted from its bucket as an earlier version.
    pub fn keep_versions(&self) {
        let setting = "<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>";
        signed_put(&self.endpoint, &format!("{BUCKET}?versioning="), setting)
            .expect("MinIO agrees");
    }

    /// MinIO, with a bucket that anyone may read.
    pub fn minio() -> Self {
        let data = TempDir::new().expect("a folder");
        let address = format!("127.0.0.1:{}", free_port());
        let mut command = Command::new(program("minio"));
        command
            .args(["server", "--quiet", "--address", &address])
            .arg(data.path().join("data"))
            .env("HOME", data.path())
            .envs(
                ["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"]
                    .map(|name| (name, "off")),
            )
            .envs([
                ("MINIO_ROOT_USER", ACCESS),
                ("MINIO_ROOT_PASSWORD", SECRET),
                ("MINIO_CI_CD", "on"),
            ]);
        let daemon = Daemon::start(&mut command);
        let endpoint = format!("http://{address}");
        let put = |path: &str, body: &str| signed_put(&endpoint, path, body);
        wait_until("MinIO", || put(BUCKET, "").is_ok());
        let policy = serde_json::json!({ "Version": "2012-10-17", "Statement": [{
            "Effect": "Allow",
            "Principal": "*",
            "Action": "s3:GetObject",
            "Resource": format!("arn:aws:s3:::{BUCKET}/*"),
        }]});
        put(&format!("{BUCKET}?policy="), &policy.to_string()).expect("MinIO takes the policy");
        Self { endpoint, command, daemon: Some(daemon), _data: data }
    }

    /// Garage, which ignores write conditions without saying so.
    pub fn garage() -> Self {
        let data = TempDir::new().expect("a folder");
        let port = free_port();
        let rpc = free_port();
        let folder = data.path().display();
        let config = data.path().join("garage.toml");
        let settings = format!(
            "metadata_dir = '{folder}/meta'\ndata_dir = '{folder}/data'\ndb_engine = 'sqlite'\nreplication_factor = 1\n\
             rpc_bind_addr = '127.0.0.1:{rpc}'\nrpc_public_addr = '127.0.0.1:{rpc}'\nrpc_secret = '{SECRET}'\n\
             [s3_api]\ns3_region = 'us-east-1'\napi_bind_addr = '127.0.0.1:{port}'\n"
        );
        std::fs::write(&config, settings).expect("the config is written");
        let command = |line: &str| {
            let mut command = Command::new(program("garage"));
            command.arg("-c").arg(&config).args(line.split(' '));
            command
        };
        let daemon = Daemon::start(&mut command("server"));
        let run = |line: &str| command(line).output().expect("garage starts");
        wait_until("Garage", || run("status").status.success());
        let node = String::from_utf8_lossy(&run("node id -q").stdout[..16]).into_owned();
        for line in [
            format!("layout assign -z a -c 1G {node}"),
            "layout apply --version 1".into(),
            format!("key import --yes {ACCESS} {SECRET}"),
            format!("bucket create {BUCKET}"),
            format!("bucket allow --read --write {BUCKET} --key {ACCESS}"),
        ] {
            let output = run(&line);
            assert!(
                output.status.success(),
                "garage {line}: {}",
                String::from_utf8_lossy(&output.stderr)
            );
        }
        Self {
            endpoint: format!("http://127.0.0.1:{port}"),
            command: command("server"),
            daemon: Some(daemon),
            _data: data,
        }
    }
}
