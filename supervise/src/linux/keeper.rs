//! The keeper: a small process between jlkiln and each child.
//!
//! It adopts every orphan below it, so nothing can leave the tree by detaching. When jlkiln closes
//! the lifeline, or is killed, the keeper kills the tree. It lives in a fork of a threaded program,
//! so nothing here may allocate or take a lock.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::RawFd;

use rustix::fs::{Mode, OFlags, RawDir};

/// Splits the process between `fork` and `exec`. It returns in the half that goes on to `exec`.
///
/// The other half becomes the keeper, and writes the child's wait status to `status`.
pub(crate) fn split(lifeline: RawFd, status: RawFd) -> io::Result<()> {
    // SAFETY: these are async-signal-safe system calls on this process's own state, with valid
    // pointers.
    unsafe {
        // A session of its own keeps the terminal's Ctrl-C from reaching the tree before jlkiln
        // decides.
        libc::setsid();
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1);
        let mut exits = std::mem::zeroed();
        let mut before = std::mem::zeroed();
        libc::sigemptyset(&mut exits);
        libc::sigaddset(&mut exits, libc::SIGCHLD);
        libc::sigprocmask(libc::SIG_BLOCK, &exits, &mut before);
        match libc::fork() {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                libc::sigprocmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
                // So that a program that signals its own group does not hit the keeper.
                libc::setpgid(0, 0);
                pass_on_only_streams();
                Ok(())
            }
            child => {
                libc::prctl(libc::PR_SET_NAME, c"kiln-keeper".as_ptr());
                libc::signal(libc::SIGPIPE, libc::SIG_IGN);
                libc::dup2(lifeline, LIFELINE);
                libc::dup2(status, STATUS);
                if libc::syscall(libc::SYS_close_range, 2, u32::MAX, 0) != 0 {
                    (2..4096).for_each(|descriptor| _ = libc::close(descriptor));
                }
                keep(child, libc::signalfd(-1, &exits, 0))
            }
        }
    }
}

/// What jlkiln itself inherited is none of the child's business. It would also shift the numbers of
/// the child's own descriptors, and Julia writes one of those into an image.
fn pass_on_only_streams() {
    // SAFETY: these calls only mark descriptors. Kernels before 5.11 refuse the first.
    unsafe {
        if libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) != 0 {
            (3..4096).for_each(|descriptor| {
                _ = libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC)
            });
        }
    }
}

const LIFELINE: RawFd = 0;
const STATUS: RawFd = 1;

fn keep(child: libc::pid_t, exits: RawFd) -> ! {
    let mut killing = false;
    loop {
        if killing {
            kill_children();
        }
        // SAFETY: every pointer is to a local that outlives the call, with its true length.
        unsafe {
            let mut status = 0;
            loop {
                match libc::waitpid(-1, &mut status, libc::WNOHANG) {
                    0 => break,
                    -1 => libc::_exit(0),
                    id if id == child => {
                        _ = libc::write(STATUS, (&raw const status).cast(), size_of_val(&status))
                    }
                    _ => {}
                }
            }
            let watch = |fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
            let mut events = [watch(exits), watch(if killing { -1 } else { LIFELINE })];
            libc::poll(events.as_mut_ptr(), 2, if killing || exits < 0 { 20 } else { -1 });
            if events[0].revents != 0 {
                let mut signal = [0u8; size_of::<libc::signalfd_siginfo>()];
                libc::read(exits, signal.as_mut_ptr().cast(), signal.len());
            }
            killing |= events[1].revents != 0;
        }
    }
}

/// Kills the keeper's own children, whose children it then inherits and kills in turn.
fn kill_children() {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC;
    let Ok(processes) = rustix::fs::open(c"/proc", flags, Mode::empty()) else { return };
    let keeper = rustix::process::getpid().as_raw_pid() as u64;
    let mut buffer = [MaybeUninit::uninit(); 8192];
    let mut entries = RawDir::new(&processes, &mut buffer);
    while let Some(Ok(entry)) = entries.next() {
        let Some(id) = number(entry.file_name().to_bytes()) else { continue };
        let mut stat = [0; 512];
        let length = rustix::fs::openat(&processes, entry.file_name(), flags, Mode::empty())
            .and_then(|folder| rustix::fs::openat(folder, c"stat", flags, Mode::empty()))
            .and_then(|file| rustix::io::read(file, &mut stat));
        if length.is_ok_and(|length| {
            stat_fields(&stat[..length]).nth(1).and_then(number) == Some(keeper)
        }) {
            // SAFETY: `id` is an unreaped child of this process, so it cannot have been reused.
            unsafe { libc::kill(id as libc::pid_t, libc::SIGKILL) };
        }
    }
}

/// The fields of `/proc/ID/stat` after the name, which may itself hold spaces and brackets.
pub(crate) fn stat_fields(stat: &[u8]) -> impl Iterator<Item = &[u8]> {
    let after_name = stat.iter().rposition(|&byte| byte == b')').map_or(stat.len(), |end| end + 1);
    stat[after_name..].split(|&byte| byte == b' ').skip(1)
}

pub(crate) fn number(digits: &[u8]) -> Option<u64> {
    std::str::from_utf8(digits).ok()?.parse().ok()
}
