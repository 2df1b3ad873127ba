use jlkiln_matrix::config::Config;
use jlkiln_matrix::plan::Plan;
use proptest::prelude::*;

const ARTIFACT: &str = "[[artifact]]\nname = \"solver\"\nkind = \"sysimage\"\n";

fn config(matrix: &str) -> Config {
    Config::parse(&format!("[matrix]\n{matrix}\n{ARTIFACT}")).unwrap()
}

fn plan(matrix: &str) -> Plan {
    Plan::new(&config(matrix), &"debian-12".parse().unwrap()).unwrap()
}

fn cells(plan: &Plan) -> Vec<String> {
    plan.checks.iter().map(|check| check.cell.to_string()).collect()
}

#[test]
fn twenty_four_cells_make_eight_builds_on_the_oldest_libc() {
    let plan = plan(
        r#"os = ["ubuntu-24.04", "debian-12", "windows-2022"]
           julia = ["1.10", "1.12.5"]
           cuda = ["12.9", "13.0"]
           driver = ["550", "580"]"#,
    );
    assert_eq!((plan.builds.len(), plan.checks.len(), plan.skipped.len()), (8, 18, 6));
    assert_eq!(plan.skipped[0].reason, "CUDA 13.0 needs driver 580 or later, not 550");
    assert!(plan.builds.iter().all(|build| build.os.to_string() != "ubuntu-24.04"));
}

#[test]
fn include_extends_matching_cells_or_adds_its_own() {
    let plan = plan(
        r#"os = ["debian-12", "windows-2022"]
           julia = ["1.10", "1.12"]
           exclude = [{ os = "windows-2022" }]
           include = [{ julia = "1.12", cuda = "12.9" }, { os = "windows-2022", julia = "1.12" }]"#,
    );
    assert_eq!(
        cells(&plan),
        [
            "solver on debian-12, Julia 1.10",
            "solver on debian-12, Julia 1.12, CUDA 12.9",
            "solver on windows-2022, Julia 1.12"
        ]
    );
    assert_eq!(plan.skipped.len(), 1);
}

#[test]
fn typed_forms_mean_the_same_as_clean_ones() {
    let clean = config(
        "os = [\"ubuntu-24.04\"]\njulia = [\"1.10\"]\ncuda = [\"12.0\"]\ndriver = [\"550\"]",
    );
    assert_eq!(config("os = \"Ubuntu-24.04\"\njulia = [1.10]\ncuda = 12.0\ndriver = [550]"), clean);
}

#[test]
fn a_mistake_is_located_and_corrected() {
    let cases = [
        ("[matrix]\njulai = [\"1.12\"]\n", 2, "Did you mean `julia`?"),
        ("[matrx]\njulia = [\"1.12\"]\n", 1, "Did you mean `matrix`?"),
        (
            "[matrix]\njulia = [\"1.12\"]\nos = [\n \"debian-12\",\n \"ubunto-24.04\"]\n",
            5,
            "Did you mean `ubuntu-24.04`?",
        ),
        ("[matrix]\njulia = [\n\"1.12\",\n1.1]\n", 4, "Did you mean `1.10`?"),
        ("[matrix]\njulia = []\n", 2, "at least one Julia"),
        (
            "[matrix]\njulia = \"1.12\"\nexclude = [{ artifact = \"solvr\" }]\n",
            3,
            "Did you mean `solver`?",
        ),
        (
            "[matrix]\njulia = \"1.12\"\n[[artifact]]\nname = \"a\"\nkind = \"sysimg\"\n",
            5,
            "Did you mean `sysimage`?",
        ),
        (
            "[matrix]\njulia = \"1.12\"\n[[artifact]]\nname = \"a\"\nkind = \"app\"\nleaks = \"repiar\"\n",
            6,
            "`repair`?",
        ),
        (
            "[matrix]\njulia = \"1.12\"\n[[artifact]]\nname = \"a\"\nkind = \"sysimage\"\ntrim = true\n",
            6,
            "only an app",
        ),
        (
            "[matrix]\njulia = \"1.12\"\n[[artifact]]\nname = \"../a\"\nkind = \"app\"\n",
            4,
            "not an artifact name",
        ),
        (
            "[matrix]\njulia = \"1.12\"\n[[artifact]]\nname = \"a\"\nkind = \"app\"\nworkload = \"../w.jl\"\n",
            6,
            "inside",
        ),
        (
            "[matrix]\njulia = \"1.12\"\n[[artifact]]\nname = \"solver\"\nkind = \"app\"\n",
            7,
            "two artifacts",
        ),
    ];
    for (text, line, hint) in cases {
        let error = Config::parse(&format!("{text}{ARTIFACT}")).unwrap_err();
        assert_eq!(error.line, line, "{error}");
        assert!(error.message.contains(hint), "{error}");
    }
}

#[test]
fn an_oversized_matrix_is_refused_before_it_is_expanded() {
    let list =
        |from: u32| format!("{:?}", (from..from + 400).map(|n| n.to_string()).collect::<Vec<_>>());
    let julias = format!("{:?}", (0..400).map(|n| format!("1.12.{n}")).collect::<Vec<_>>());
    let config = config(&format!("julia = {julias}\ndriver = {}", list(500)));
    assert!(Plan::new(&config, &"debian-12".parse().unwrap()).is_err());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn every_cell_is_checked_or_skipped_exactly_once(
        os in prop::sample::subsequence(vec!["debian-11", "ubuntu-24.04", "windows-2022"], 1..=3),
        cuda in prop::sample::subsequence(vec!["11.8", "12.9", "13.0"], 0..=3),
        driver in prop::sample::subsequence(vec!["470", "550", "580"], 0..=3),
        excluded in prop::sample::select(vec!["os = 'debian-11'", "cuda = '12.9'", "julia = '1.10', driver = 550"]),
    ) {
        let plan = plan(&format!(
            "julia = [1.10, 1.12]\nos = {os:?}\ncuda = {cuda:?}\ndriver = {driver:?}\nexclude = [{{ {excluded} }}]"
        ));
        prop_assert_eq!(plan.checks.len() + plan.skipped.len(), 2 * os.len() * cuda.len().max(1) * driver.len().max(1));
        prop_assert!(plan.checks.iter().all(|check| plan.builds[check.build].target == check.cell.target()));
        prop_assert!(plan.cells_by_build().iter().all(|cells| !cells.is_empty()));
    }

    #[test]
    fn no_text_makes_the_parser_panic(text in "(\\[matrix\\]|\\[\\[artifact\\]\\]|julia|os|name|kind| = |\\[|\\]|\\{|\\}|\"|é|1\\.10|,|\n){0,24}") {
        if let Err(error) = Config::parse(&text) {
            prop_assert!(error.line <= text.lines().count() + 1, "{}", error);
        }
    }
}

#[test]
fn systems_that_are_not_listed_are_ordered_by_their_glibc_too() {
    let oldest_first =
        "centos-7 amzn-2 almalinux-8 debian-11 rhel-9 debian-12 ubuntu-24.10 debian-14 arch";
    let mut systems: Vec<jlkiln_matrix::system::os::Os> =
        oldest_first.rsplit(' ').map(|it| it.parse().unwrap()).collect();
    systems.sort_by_key(|os| os.age());
    assert_eq!(systems.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "), oldest_first);
}

#[test]
fn only_known_series_from_1_12_on_can_trim() {
    let text = "[matrix]\njulia = ['1.11', '1.12', '1.13', '1.99']\n[[artifact]]\nname = 'a'\nkind = 'app'\ntrim = true";
    let plan = Plan::new(&Config::parse(text).unwrap(), &"debian-12".parse().unwrap()).unwrap();
    assert_eq!(plan.checks.len(), 2);
    assert!(plan.skipped[1].reason.starts_with("only Julia 1.12 and 1.13 can trim"), "{plan:?}");
}
