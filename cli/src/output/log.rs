//! The diagnostic log on stderr. An agent always has one, and `JLKILN_LOG` sets its detail.

use std::io;

use jlkiln_runner::inspect::secrets::Redactor;
use jlkiln_runner::{Error, Event, Result};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

use super::Output;
use super::progress::{Progress, describe_record, inert};

const VARIABLE: &str = "JLKILN_LOG";
/// The names of all of jlkiln's crates start with this.
const OWN_CRATES: &str = "jlkiln";

pub fn start(output: &Output, is_agent: bool) -> Result<()> {
    let asked = std::env::var(VARIABLE).unwrap_or_default();
    let filter = match asked.trim() {
        "" if is_agent => Targets::new().with_target(OWN_CRATES, LevelFilter::INFO),
        "" => return Ok(()),
        text => parse_filter(text).ok_or_else(|| {
            Error::Usage(format!(
                "{VARIABLE} cannot be `{text}`. Set it to error, warn, info or debug, \
                 or to a list such as `jlkiln=debug,async_nats=debug`."
            ))
        })?,
    };
    let progress = output.progress.clone();
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(LevelFilter::TRACE)
        .with_target(false)
        .with_writer(move || LineWriter(progress.clone()))
        .finish()
        .with(filter);
    tracing::subscriber::set_global_default(subscriber).expect("the log is started once");
    Ok(())
}

/// A bare level is for jlkiln's own crates, since the libraries under them say far more.
fn parse_filter(text: &str) -> Option<Targets> {
    if text.contains('=') {
        return text.parse().ok();
    }
    Some(Targets::new().with_target(OWN_CRATES, text.parse::<LevelFilter>().ok()?))
}

/// An agent runs several jobs at once and unattended, so its progress goes to the log, where each
/// line has its time and its job. With `verbose`, so does the output of Julia.
pub fn record(event: Event<'_>, verbose: bool) {
    match event {
        Event::Started { verb, subject } => tracing::info!("{verb} {subject}"),
        Event::Finished(record) => {
            let (verb, cost) = describe_record(record);
            tracing::info!("{verb} {cost}");
        }
        Event::Warning(message) => tracing::warn!("{message}"),
        Event::Output(line) if verbose => tracing::info!("| {line}"),
        Event::Output(_) | Event::Phase(_) | Event::Count { .. } => {}
        Event::Memory(_) | Event::Transfer { .. } => {}
    }
}

/// It is given one whole entry at a time.
struct LineWriter(Progress);

impl io::Write for LineWriter {
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        let text = Redactor::default().clean(&String::from_utf8_lossy(entry));
        self.0.raw(inert(&text).trim_end());
        Ok(entry.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
