//! A program for the supervisor's tests. Whatever it is asked to do, it ends within 30 seconds and
//! 400 MB.

use std::io::Write;
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const LIFE: Duration = Duration::from_secs(30);

fn copy(arguments: &[&str]) -> Command {
    let mut command = Command::new(std::env::current_exe().expect("a path"));
    command.args(arguments);
    command
}

fn start(arguments: &[&str]) -> Child {
    copy(arguments).spawn().expect("a copy starts")
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let number = || arguments[1].parse::<u32>().expect("a number");
    let mut stdout = std::io::stdout();
    match arguments[0].as_str() {
        "exit" => std::process::exit(number() as i32),
        "abort" => std::process::abort(),
        "sleep" => std::thread::sleep(LIFE),
        "spin" => {
            let started = Instant::now();
            while started.elapsed() < LIFE {}
        }
        "hog" => {
            let _held = std::hint::black_box(vec![1u8; 400 << 20]);
            std::thread::sleep(LIFE);
        }
        "flood" => (0..5000).for_each(|_| _ = stdout.write_all(&[b'y'; 10_000])),
        "crowd" => {
            let crowd: Vec<Child> = (0..12).map(|_| start(&["sleep"])).collect();
            crowd.into_iter().for_each(|mut child| _ = child.wait());
        }
        "nest" => {
            std::thread::sleep(Duration::from_millis(200));
            if number() > 0 {
                let _ = start(&["nest", &(number() - 1).min(8).to_string()]).wait();
            }
        }
        // The port shows whether this process lives, on any system.
        "listen" => {
            let socket = TcpListener::bind("127.0.0.1:0").expect("a port");
            let _ = writeln!(stdout, "{}", socket.local_addr().expect("an address"));
            std::thread::sleep(LIFE);
        }
        "abandon" => {
            drop(start(&["listen"]));
            std::thread::sleep(Duration::from_secs(1));
        }
        "supervise" => {
            struct Relay;
            impl jlkiln_supervise::Watcher for Relay {
                fn output(&mut self, _: jlkiln_supervise::Stream, bytes: &[u8]) {
                    let _ = std::io::stdout().write_all(bytes);
                }
            }
            let mut command = copy(&["listen"]);
            command.stdin(Stdio::null());
            let _ = jlkiln_supervise::run(
                command,
                &jlkiln_supervise::Limits::generous(LIFE),
                &Default::default(),
                &mut Relay,
            );
        }
        other => panic!("unknown request {other}"),
    }
}
