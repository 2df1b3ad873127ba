//! A real NATS server on loopback, set up by the config that ships in `deploy/`.

mod logins;

use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

pub use self::logins::Logins;
use crate::{Daemon, free_port, program, repository, wait_until};

/// The one repository that the submitter may queue jobs for.
pub const REPOSITORY: &str = "owner/Package.jl";

pub struct NatsServer {
    port: u16,
    daemon: Option<Daemon>,
    folder: TempDir,
}

impl NatsServer {
    /// With JetStream, passwords, and a certificate from an authority of its own.
    pub fn new() -> Self {
        Self::with(Logins::passwords())
    }

    pub fn with(logins: Logins) -> Self {
        let mut server =
            Self { port: free_port(), daemon: None, folder: TempDir::new().expect("a folder") };
        let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
        for arguments in [
            format!("req -x509 {key} -subj /CN=test -keyout ca.key -out ca.pem"),
            format!(
                "req -x509 {key} -subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
                 -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false"
            ),
        ] {
            let made = Command::new(program("openssl"))
                .args(arguments.split(' '))
                .current_dir(server.file(""))
                .output();
            assert!(made.expect("openssl starts").status.success(), "openssl {arguments}");
        }
        let shipped =
            std::fs::read_to_string(repository().join("deploy/nats.conf")).expect("it is there");
        let here = server.folder.path().display().to_string();
        let config = shipped.replace("0.0.0.0:4222", &format!("127.0.0.1:{}", server.port));
        let config = config.replace("/var/lib/nats", &here).replace("/etc/nats", &here);
        let Logins { config: own, agent, package, stranger } = logins;
        let (top, _) = config.split_once("authorization {").expect("it names its users");
        let config = own.map_or(config.clone(), |own| format!("{top}{own}\n"));
        for (name, text) in
            [("nats.conf", config), ("agent", agent), ("package", package), ("stranger", stranger)]
        {
            std::fs::write(server.file(name), text).expect("it is written");
        }
        server.start();
        server
    }

    pub fn url(&self) -> String {
        format!("tls://127.0.0.1:{}", self.port)
    }

    /// `ca.pem`, or the credentials `agent`, `package` or `stranger`.
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The options with which a submitter reaches it.
    pub fn arguments(&self) -> String {
        let ca = self.file("ca.pem");
        let credentials = self.file("package");
        format!(
            "--server {} --ca {} --credentials {} --repository {REPOSITORY}",
            self.url(),
            ca.display(),
            credentials.display()
        )
    }

    /// The config of an agent that reaches it. `settings` are more lines for its top.
    pub fn agent_config(&self, name: &str, staging: &str, settings: &str) -> String {
        let url = self.url();
        let ca = self.file("ca.pem");
        let credentials = self.file("agent");
        format!(
            "name = '{name}'\nserver = '{url}'\nca = {ca:?}\ncredentials = {credentials:?}\n{settings}\n\
             [[repository]]\nname = '{REPOSITORY}'\nstaging = '{staging}'\n"
        )
    }

    pub fn process_id(&self) -> Option<u32> {
        self.daemon.as_ref().map(|daemon| daemon.0.id())
    }

    pub fn start(&mut self) {
        let mut command = Command::new(program("nats-server"));
        command.arg("-c").arg(self.file("nats.conf"));
        command
            .envs([("AGENT_PASSWORD", "first-password"), ("PACKAGE_PASSWORD", "second-password")]);
        self.daemon = Some(Daemon::start(&mut command));
        wait_until("NATS", || TcpStream::connect(("127.0.0.1", self.port)).is_ok());
    }

    /// Starts it again with none of its streams.
    pub fn wipe(&mut self) {
        self.kill();
        std::fs::remove_dir_all(self.file("jetstream")).expect("it had streams");
        self.start();
    }

    /// Gives it no chance to tidy up.
    pub fn kill(&mut self) {
        self.daemon = None;
    }
}

impl Default for NatsServer {
    fn default() -> Self {
        Self::new()
    }
}
