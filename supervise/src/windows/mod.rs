//! A process tree on Windows: a Job Object holds it together, and ends it if jlkiln dies.

mod snapshot;

use std::io;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::os::windows::process::CommandExt;
use std::process::{Child, Command};
use std::ptr::{null, null_mut};
use std::time::{Duration, Instant};

use windows_sys::Win32::Foundation::{HANDLE, INVALID_HANDLE_VALUE};
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION,
    JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE, JOBOBJECT_EXTENDED_LIMIT_INFORMATION,
    JobObjectBasicProcessIdList, JobObjectExtendedLimitInformation, QueryInformationJobObject,
    SetInformationJobObject, TerminateJobObject,
};
use windows_sys::Win32::System::Threading::{
    CREATE_NEW_PROCESS_GROUP, CREATE_SUSPENDED, OpenThread, ResumeThread, THREAD_SUSPEND_RESUME,
};

pub use self::snapshot::libraries;
use crate::{Ending, Process};

/// More than any limit on processes, so that a crowd is still seen as one.
const MAX_LISTED: usize = 8192;
/// A process that is stuck in a driver may never go.
const KILL_PATIENCE: Duration = Duration::from_secs(30);

pub(crate) struct Tree {
    /// The first process.
    pub child: Child,
    job: OwnedHandle,
}

/// Takes over a handle that a system call has just returned.
fn owned(handle: HANDLE) -> io::Result<OwnedHandle> {
    if handle.is_null() || handle == INVALID_HANDLE_VALUE {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the handle is open, and every caller passes one that nothing else owns.
    Ok(unsafe { OwnedHandle::from_raw_handle(handle) })
}

fn succeeded(result: i32) -> io::Result<()> {
    if result == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn new_job() -> io::Result<OwnedHandle> {
    // SAFETY: both arguments may be null.
    let job = owned(unsafe { CreateJobObjectW(null(), null()) })?;
    let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
    // Without the second flag, a crash waits for someone to close a dialog.
    limits.BasicLimitInformation.LimitFlags =
        JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION;
    let class = JobObjectExtendedLimitInformation;
    let size = size_of_val(&limits) as u32;
    // SAFETY: `limits` has the type that `class` names, and `size` is its size.
    succeeded(unsafe {
        SetInformationJobObject(job.as_raw_handle(), class, (&raw const limits).cast(), size)
    })?;
    Ok(job)
}

impl Tree {
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        let job = new_job()?;
        // It starts suspended, so that it has no child before it is in the job. A group of its own
        // keeps the console's Ctrl-C from reaching the tree before jlkiln decides.
        let tree = Self {
            child: command.creation_flags(CREATE_SUSPENDED | CREATE_NEW_PROCESS_GROUP).spawn()?,
            job,
        };
        // SAFETY: both handles are open.
        succeeded(unsafe {
            AssignProcessToJobObject(tree.job.as_raw_handle(), tree.child.as_raw_handle())
        })?;
        for id in snapshot::threads(tree.child.id())? {
            // SAFETY: `OpenThread` takes no pointer, and `ResumeThread` gets the handle that it
            // opened.
            if unsafe {
                ResumeThread(owned(OpenThread(THREAD_SUSPEND_RESUME, 0, id))?.as_raw_handle())
            } == u32::MAX
            {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(tree)
    }

    /// How the first process ended, once it has.
    pub fn root_ending(&mut self) -> Option<Ending> {
        let code = self.child.try_wait().ok()??.code()?;
        let is_exception =
            matches!(code as u32, 0x8000_0001..=0x8000_0004 | 0xC000_0000..=0xC000_FFFF);
        Some(if is_exception { Ending::Crashed(code) } else { Ending::Exited(code) })
    }

    pub fn is_gone(&mut self) -> bool {
        self.root_ending().is_some() && self.processes().is_empty()
    }

    fn ids(&self) -> Vec<u32> {
        #[repr(C)]
        struct List {
            assigned: u32,
            listed: u32,
            ids: [usize; MAX_LISTED],
        }
        let mut list = List { assigned: 0, listed: 0, ids: [0; MAX_LISTED] };
        let job = self.job.as_raw_handle();
        let size = size_of::<List>() as u32;
        // SAFETY: `List` is the structure that this class fills, with room for many ids, and `size`
        // is its size.
        unsafe {
            QueryInformationJobObject(
                job,
                JobObjectBasicProcessIdList,
                (&raw mut list).cast(),
                size,
                null_mut(),
            )
        };
        list.ids.iter().take(list.listed as usize).map(|id| *id as u32).collect()
    }

    /// The living processes in the job, apart from the console that Windows gives them.
    pub fn processes(&mut self) -> Vec<Process> {
        let mut processes = snapshot::processes(&self.ids());
        processes.retain(|process| process.name != "conhost");
        processes
    }

    /// Windows has no signal that asks for one.
    pub fn request_backtrace(&self, _: &Process) -> bool {
        false
    }

    /// Ends every process, and returns once they are gone.
    pub fn kill(&mut self) {
        // SAFETY: the handle is open.
        unsafe { TerminateJobObject(self.job.as_raw_handle(), 1) };
        // The first process is outside the job if it could not be assigned.
        let _ = self.child.kill();
        let started = Instant::now();
        while !self.is_gone() && started.elapsed() < KILL_PATIENCE {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        self.kill();
    }
}
