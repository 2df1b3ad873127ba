//! Pkg's `[compat]` bounds, as far as choosing a series of Julia needs them.

/// Whether `bound` allows some release of Julia `1.minor`.
pub(super) fn allows(bound: &str, minor: u32) -> bool {
    let numbers = |text: &str| -> Vec<u32> {
        text.trim().trim_start_matches('v').split('.').map_while(|part| part.parse().ok()).collect()
    };
    let floor = |text: &str| {
        let parts = numbers(text);
        (parts.first().copied().unwrap_or(0), parts.get(1).copied().unwrap_or(0))
    };
    let ceiling = |text: &str| (floor(text).0, numbers(text).get(1).copied().unwrap_or(u32::MAX));
    let series = (1, minor);
    bound.split(',').map(str::trim).any(|range| {
        let version = range.trim_start_matches(['^', '~', '=', '<', '>', '≥']);
        match (&range[..range.len() - version.len()], version.split_once(" - ")) {
            (_, Some((low, high))) => (floor(low)..=ceiling(high)).contains(&series),
            (">=" | "≥", _) => floor(version) <= series,
            ("<", _) => {
                series < floor(version)
                    || (series == floor(version) && numbers(version).get(2) > Some(&0))
            }
            ("~" | "=", _) => (floor(version)..=ceiling(version)).contains(&series),
            _ => floor(version).0 == 1 && floor(version) <= series,
        }
    })
}

#[cfg(test)]
#[test]
fn each_form_of_bound_allows_its_own_series() {
    for (bound, expected) in [
        ("1", "10 11 12"),
        ("0.7, 1.6", "10 11 12"),
        ("^1.11.2", "11 12"),
        ("~1.10", "10"),
        ("~1.6, =1.12.5", "12"),
        ("1.6 - 1.11", "10 11"),
        ("1.11 - 1", "11 12"),
        ("≥ 1.12", "12"),
        ("< 1.11", "10"),
        ("<1.11.1", "10 11"),
        ("0.7", ""),
    ] {
        let allowed: Vec<String> = (10..=12)
            .filter(|minor| allows(bound, *minor))
            .map(|minor| minor.to_string())
            .collect();
        assert_eq!(allowed.join(" "), expected, "{bound}");
    }
}
