//! Where a job's time went.

use std::time::Instant;

use super::duration;

/// How many of the longest phases are named.
const NAMED: usize = 5;

/// Each phase so far, with its start.
#[derive(Default)]
pub(super) struct PhaseTimes(Vec<(String, Instant)>);

impl PhaseTimes {
    pub fn begin(&mut self, phase: &str) {
        self.0.push((phase.into(), Instant::now()));
    }

    /// Empty for a job that ran on another machine.
    pub fn describe(&self) -> String {
        self.describe_until(Instant::now())
    }

    fn describe_until(&self, end: Instant) -> String {
        let ends = self.0.iter().skip(1).map(|(_, start)| *start).chain([end]);
        let mut totals: Vec<(&str, f64)> = Vec::new();
        for ((phase, start), end) in self.0.iter().zip(ends) {
            let seconds = end.duration_since(*start).as_secs_f64();
            match totals.iter_mut().find(|(known, _)| known == phase) {
                Some((_, total)) => *total += seconds,
                None => totals.push((phase, seconds)),
            }
        }
        totals.sort_by(|(_, one), (_, other)| other.total_cmp(one));
        if totals.len() > NAMED + 1 {
            let rest = totals.drain(NAMED..).map(|(_, seconds)| seconds).sum();
            totals.push(("the rest", rest));
        }
        let parts = totals.iter().map(|(phase, seconds)| format!("{phase} {}", duration(*seconds)));
        Vec::from_iter(parts).join(", ")
    }
}

#[cfg(test)]
#[test]
fn the_longest_phases_come_first_and_one_that_ran_twice_counts_once() {
    let zero = Instant::now();
    let at = |seconds| zero + std::time::Duration::from_secs(seconds);
    let starts =
        [("a", 0), ("b", 70), ("a", 79), ("c", 84), ("d", 92), ("e", 99), ("f", 105), ("g", 107)];
    let times = PhaseTimes(starts.map(|(phase, start)| (phase.into(), at(start))).into());
    assert_eq!(
        times.describe_until(at(108)),
        "a 1m 15s, b 9.0s, c 8.0s, d 7.0s, e 6.0s, the rest 3.0s"
    );
}
