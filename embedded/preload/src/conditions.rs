//! The file that `JLKILN_CONDITIONS` names. It holds the seed and the clock's readings.
//!
//! A process that finds no seed there *records*: it draws one, reads the real clock, and adds both
//! to the file. A process that finds a seed *replays* the file.
//!
//! ```text
//! seed 64 HEXADECIMAL DIGITS
//! clock NUMBER-OF-THE-READ NANOSECONDS-SINCE-1970
//! ```

use core::ffi::CStr;
use core::fmt::{self, Write};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::kernel::{self, OPEN_TO_APPEND, OPEN_TO_READ, number};
use crate::{date, process, random};

static IS_RECORDING: AtomicBool = AtomicBool::new(false);

pub fn is_recording() -> bool {
    IS_RECORDING.load(Relaxed)
}

/// One line of the file.
struct Line {
    bytes: [u8; 80],
    length: usize,
}

impl Line {
    const EMPTY: Self = Self { bytes: [0; 80], length: 0 };

    fn text(&self) -> &str {
        str::from_utf8(&self.bytes[..self.length]).unwrap_or_default()
    }

    /// What does not fit is dropped.
    fn push(&mut self, byte: u8) {
        if let Some(place) = self.bytes.get_mut(self.length) {
            *place = byte;
            self.length += 1;
        }
    }
}

impl Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.bytes().for_each(|byte| self.push(byte));
        Ok(())
    }
}

fn with_file(access: usize, work: impl FnOnce(usize)) {
    let path = process::variable(b"JLKILN_CONDITIONS=").unwrap_or(b"\0");
    // SAFETY: the value of a variable is followed by a zero.
    let path = unsafe { CStr::from_ptr(path.as_ptr().cast()) };
    if kernel::with_file(path, access, work).is_none() {
        crate::stop("this process cannot open the file of its conditions");
    }
}

fn for_each_line(mut visit: impl FnMut(&str)) {
    with_file(OPEN_TO_READ, |file| {
        let mut buffer = [0; 4096];
        let mut line = Line::EMPTY;
        while let bytes @ [_, ..] = kernel::read(file, &mut buffer) {
            for byte in bytes {
                match byte {
                    b'\n' => visit(core::mem::replace(&mut line, Line::EMPTY).text()),
                    _ => line.push(*byte),
                }
            }
        }
    });
}

pub fn record(words: fmt::Arguments<'_>) {
    let mut line = Line::EMPTY;
    let _ = writeln!(line, "{words}");
    with_file(OPEN_TO_APPEND, |file| kernel::write(file, line.text().as_bytes()));
}

/// Seeds the random numbers, and gives the clock the readings that it is to replay.
pub fn load() {
    let mut has_seed = false;
    for_each_line(|line| match line.split_once(' ') {
        Some(("seed", digits)) => {
            random::absorb(digits.as_bytes());
            has_seed = true;
        }
        Some(("clock", numbers)) => {
            let mut numbers = numbers.split(' ').map(|digits| digits.parse().unwrap_or(0));
            date::add_reading(numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
        }
        _ => {}
    });
    if !has_seed {
        IS_RECORDING.store(true, Relaxed);
        draw_seed();
    }
}

fn draw_seed() {
    let mut seed = [0_u128; 2];
    // SAFETY: the buffer has this size.
    let drawn =
        unsafe { kernel::call(number::GETRANDOM, &[&raw mut seed as usize, size_of_val(&seed)]) };
    if drawn as usize != size_of_val(&seed) {
        crate::stop("this kernel gives no random numbers");
    }
    let mut digits = Line::EMPTY;
    let _ = write!(digits, "{:032x}{:032x}", seed[0], seed[1]);
    random::absorb(digits.text().as_bytes());
    record(format_args!("seed {}", digits.text()));
}
