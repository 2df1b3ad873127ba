//! The code that dependencies invalidate is compiled once, and outlasts an edit of the project.

use serde_json::Value;

use crate::harness::{QUICK, STORE, World};
use crate::julias;
use crate::registry::{Registry, add_dependencies};

const MADE: &str = "Precompiled JlkilnRecompiled";

const LOWER: &str = r#"describe(_) = "thing"
    @noinline label(items::Vector{Any}) = describe(items[1]) * "!"
    precompile(label, (Vector{Any},))"#;

/// It invalidates `Lower.label`.
const UPPER: &str = r#"using Lower
    struct Special end
    Lower.describe(::Special) = "special""#;

const PROGRAM: &str = r#"using Lower, Upper
    # edit here
    function julia_main()::Cint
        labels = [Lower.label(Any[item]) for item in (Upper.Special(), 1)]
        has_unused = any(id -> id.name == "Unused", keys(Base.loaded_modules))
        println(join(labels, ' '), ' ', has_unused)
        return 0
    end"#;

fn project<'a>(world: &'a World, upper: &str) -> Registry<'a> {
    let mut registry = Registry::new(world);
    registry.add("Lower", "1.0.0", &[], &[("src/more.jl", LOWER)]);
    registry.add("Upper", "1.0.0", &["Lower"], &[("src/more.jl", upper)]);
    registry.add("Unused", "1.0.0", &[], &[]);
    world.package("P", PROGRAM);
    add_dependencies(world, "P", &["Lower", "Upper", "Unused"]);
    world.config("P", "", &format!("kind = 'app'\n{QUICK}"));
    registry
}

/// Returns the build's entry in the report, and its log.
fn build(world: &World, registry: &Registry<'_>) -> (Value, String) {
    let report = registry.run("home", "run P --store store --json").exits(0).json();
    let build = report["builds"][0].clone();
    let log = world.read(&format!("store/{}", build["log"].as_str().unwrap()));
    (build, log)
}

fn output(world: &World, user: &str) -> String {
    world.run_as(user, &format!("exec it {STORE}")).exits(0).stdout
}

#[test]
fn invalidated_code_is_kept_across_an_edit_and_never_hides_it() {
    let world = World::new();
    let registry = project(&world, UPPER);
    let is_kept = julias::series().can_keep_recompiled_code;
    let (_, log) = build(&world, &registry);
    assert_eq!(log.contains(MADE), is_kept, "{log}");
    assert_eq!(output(&world, "user"), "special! thing! false\n");
    let donors =
        "find user/installs -path '*/sys.so.d/*Recompiled*' -exec grep -l julia_label {} +";
    assert_eq!(world.sh(donors).lines().count(), usize::from(is_kept));

    world.edit("P/src/P.jl", "# edit here", r#"Lower.describe(::Int) = "number""#);
    let (edited, log) = build(&world, &registry);
    assert!(!log.contains(MADE), "{log}");
    assert_eq!(output(&world, "second-user"), "special! number! false\n");
    if is_kept {
        assert_eq!(edited["reproducible"], true, "{edited:#}");
        let report =
            registry.run("auditor", &format!("reproduce it {STORE} --json")).exits(0).json();
        assert_eq!(report["identical"], true, "{report:#}");
    }
}

#[test]
fn an_image_does_without_that_cache_if_it_cannot_be_made() {
    let world = World::new();
    let refusal = r#"is_recompiling(id) = id.name == "JlkilnRecompiled"
        __init__() = any(is_recompiling, Base.precompilation_stack) && error("not for this cache")"#;
    let registry = project(&world, &format!("{UPPER}\n{refusal}"));
    let (build, log) = build(&world, &registry);
    assert!(!log.contains(MADE) && !log.contains("not for this cache"), "{log}");
    if julias::series().can_keep_recompiled_code {
        assert!(log.contains("The invalidated code gets no cache"), "{log}");
        assert_eq!(build["reproducible"], true, "{build:#}");
    }
    assert_eq!(output(&world, "user"), "special! thing! false\n");
}
