//! What an image costs and what it buys, each with a small chart of the builds before it.

use std::collections::HashMap;

use jlkiln_matrix::plan::Target;
use jlkiln_matrix::text;
use serde_json::{Value, json};

use crate::index::{BuildEntry, Index};

/// The most builds in a chart.
const BARS: usize = 12;

/// The images of each target, oldest first.
pub(super) struct Histories<'a>(HashMap<&'a Target, Vec<&'a BuildEntry>>);

struct Measure {
    label: &'static str,
    of: fn(&BuildEntry) -> Option<f64>,
    show: fn(f64) -> String,
}

const STARTUP: Measure = Measure {
    label: "Start-up",
    of: |build| Some(build.details.as_ref()?.startup?.image),
    show: duration,
};
const SIZE: Measure = Measure {
    label: "Download",
    of: |build| Some(build.download.as_ref()?.size() as f64),
    show: |bytes| text::size(bytes as u64),
};
const BUILD_TIME: Measure = Measure {
    label: "Build time",
    of: |build| Some(build.details.as_ref()?.seconds),
    show: duration,
};

pub(super) fn duration(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("{seconds:.2} s"),
        ..10.0 => format!("{seconds:.1} s"),
        ..120.0 => format!("{seconds:.0} s"),
        _ => format!("{:.0} min", seconds / 60.0),
    }
}

impl<'a> Histories<'a> {
    pub fn new(index: &'a Index) -> Self {
        let mut histories: HashMap<_, Vec<_>> = HashMap::new();
        for build in index.builds.iter().filter(|build| build.download.is_some()) {
            histories.entry(&build.target).or_default().push(build);
        }
        Self(histories)
    }

    pub fn figures(&self, build: &BuildEntry) -> Vec<Value> {
        let all = self.0.get(&build.target).map_or(&[][..], Vec::as_slice);
        let end = all.iter().rposition(|it| it.record == build.record).map_or(0, |at| at + 1);
        let history = &all[end.saturating_sub(BARS)..end];
        let mut startup = STARTUP.figure(build, history);
        if let (Some(figure), Some(times)) =
            (&mut startup, build.details.as_ref().and_then(|it| it.startup))
        {
            figure["beside"] = format!("stock Julia: {}", duration(times.stock)).into();
        }
        [startup, SIZE.figure(build, history), BUILD_TIME.figure(build, history)]
            .into_iter()
            .flatten()
            .collect()
    }
}

impl Measure {
    fn figure(&self, build: &BuildEntry, history: &[&BuildEntry]) -> Option<Value> {
        let points: Vec<_> = history.iter().filter_map(|it| Some((*it, (self.of)(it)?))).collect();
        let highest = points.iter().map(|(_, value)| *value).fold(f64::MIN_POSITIVE, f64::max);
        let bar = |&(build, value): &(&BuildEntry, f64)| {
            let version = build.version().map(|version| format!("{version}: ")).unwrap_or_default();
            let percent = (100.0 * value / highest).max(4.0) as u32;
            json!({ "percent": percent, "title": version + &(self.show)(value) })
        };
        Some(json!({
            "label": self.label,
            "value": (self.show)((self.of)(build)?),
            "bars": points.iter().map(bar).collect::<Vec<_>>(),
        }))
    }
}
