//! A web server on loopback, and a client for talking to other servers there.

use std::io::{Cursor, Read};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use socket2::SockRef;
pub use tiny_http::Request;
use tiny_http::{Header, Response, StatusCode};

pub struct Server {
    pub url: String,
    inner: Arc<tiny_http::Server>,
}

impl Server {
    pub fn start(handle: impl Fn(Request) + Send + 'static) -> Self {
        let socket = TcpListener::bind("127.0.0.1:0").expect("a free port");
        // A reply is written in two parts. Otherwise the second waits 40 ms for the first one's ACK.
        SockRef::from(&socket).set_tcp_nodelay(true).expect("it is a TCP socket");
        let inner = Arc::new(tiny_http::Server::from_listener(socket, None).expect("it listens"));
        let url = format!("http://{}", inner.server_addr());
        let listener = Arc::clone(&inner);
        std::thread::spawn(move || listener.incoming_requests().for_each(handle));
        Self { url, inner }
    }

    /// Serves the files in `folder`, as any static host would.
    pub fn folder(folder: &Path) -> Self {
        let folder = folder.to_owned();
        Self::start(move |request| {
            let key = request.url().split('?').next().unwrap_or_default()[1..].to_owned();
            // Like many hosts, it names no charset.
            let content_type = jlkiln_dist::store::layout::content_type(&key).split(';').next();
            match std::fs::read(folder.join(&key)) {
                Ok(bytes) => reply(
                    request,
                    200,
                    &[("Content-Type", content_type.unwrap_or_default())],
                    bytes,
                ),
                Err(_) => reply(request, 404, &[], ""),
            }
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.inner.unblock();
    }
}

pub fn header(request: &Request, name: &'static str) -> Option<String> {
    request
        .headers()
        .iter()
        .find(|header| header.field.equiv(name))
        .map(|header| header.value.to_string())
}

pub fn body(request: &mut Request) -> Vec<u8> {
    let mut bytes = Vec::new();
    Read::read_to_end(request.as_reader(), &mut bytes).expect("the request is whole");
    bytes
}

pub fn reply(request: Request, status: u16, headers: &[(&str, &str)], body: impl Into<Vec<u8>>) {
    let body = body.into();
    let headers = headers
        .iter()
        .map(|(name, value)| Header::from_bytes(*name, *value).expect("a plain header"))
        .collect();
    let length = Some(body.len());
    let _ = request.respond(
        Response::new(StatusCode(status), headers, Cursor::new(body), length, None)
            .with_chunked_threshold(usize::MAX),
    );
}

/// Runs curl, and returns what it printed if the server answered with success.
pub fn curl(arguments: &[&str]) -> Result<String, String> {
    let mut command = Command::new(crate::program("curl"));
    let output = command
        .args(["--silent", "--fail-with-body", "--noproxy", "*", "--max-time", "60"])
        .args(arguments)
        .output();
    let output = output.expect("curl starts");
    let text = String::from_utf8_lossy(&output.stdout).into();
    if output.status.success() { Ok(text) } else { Err(text) }
}
