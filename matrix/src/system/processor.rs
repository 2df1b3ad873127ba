//! The levels of x86-64, and what they mean in a `cpu_target`.

/// The features that each level from 2 on adds, by Julia's names.
const LEVELS: [(&str, &str); 3] = [
    ("x86-64-v2", "cx16,sahf,popcnt,sse3,ssse3,sse4.1,sse4.2"),
    ("x86-64-v3", "avx,avx2,bmi,bmi2,f16c,fma,lzcnt,movbe,xsave"),
    ("x86-64-v4", "avx512f,avx512bw,avx512cd,avx512dq,avx512vl"),
];

/// `cpu_target`, with the features of each level written out. Julia passes a level's name to LLVM,
/// but takes it to have no features when it chooses among an image's clones.
pub fn spell_out_levels(cpu_target: &str) -> String {
    let spell_out = |target: &str| {
        let mut words: Vec<&str> = target.split(',').collect();
        if let Some(level) = LEVELS.iter().position(|(name, _)| *name == words[0]) {
            let features = LEVELS[..=level].iter().flat_map(|(_, added)| added.split(','));
            let is_named = |feature: &&str| {
                words.iter().any(|word| word.trim_start_matches(['+', '-']) == *feature)
            };
            let unnamed: Vec<&str> = features.filter(|feature| !is_named(feature)).collect();
            words.splice(1..1, unnamed);
        }
        words.join(",")
    };
    cpu_target.split(';').map(spell_out).collect::<Vec<_>>().join(";")
}

/// The level that a processor needs to run code for `target`, which is one entry of a `cpu_target`.
pub fn level_of(target: &str) -> u8 {
    let mut words = target.split(',');
    let of_name = match words.next().unwrap_or_default() {
        "x86-64-v2" | "nehalem" | "westmere" | "sandybridge" | "ivybridge" => 2,
        "x86-64-v3" | "haswell" | "broadwell" | "skylake" | "alderlake" | "znver1" | "znver2"
        | "znver3" => 3,
        "x86-64-v4" | "skylake-avx512" | "cascadelake" | "icelake-client" | "icelake-server"
        | "tigerlake" | "sapphirerapids" | "znver4" | "znver5" => 4,
        _ => 1,
    };
    let of_feature = |word: &str| {
        let adds_it = |added: &str| added.split(',').any(|it| it == word.trim_start_matches('+'));
        LEVELS.iter().position(|(_, added)| adds_it(added)).map(|index| index as u8 + 2)
    };
    words.filter_map(of_feature).fold(of_name, u8::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_level_gets_its_features_unless_the_target_names_them() {
        assert_eq!(spell_out_levels("generic;haswell,-rdrnd"), "generic;haswell,-rdrnd");
        assert_eq!(
            spell_out_levels("generic;x86-64-v2,-sahf,clone_all"),
            "generic;x86-64-v2,cx16,popcnt,sse3,ssse3,sse4.1,sse4.2,-sahf,clone_all"
        );
        let highest = spell_out_levels("x86-64-v4");
        assert!(highest.contains(",popcnt,") && highest.ends_with(",avx512vl"));
        assert_eq!(spell_out_levels(&highest), highest);
    }

    #[test]
    fn a_feature_raises_the_level_of_its_target() {
        let targets = ["generic", "generic,+avx2", "haswell,-avx512f", "nehalem,avx512f"];
        assert_eq!(targets.map(level_of), [1, 3, 3, 4]);
    }
}
