//! What holds for a prelinked heap. The tests that build an image call these.

use std::process::Command;

use serde_json::Value;

use crate::harness::{Ran, World};
use crate::julias;

/// It prints an object's address, the image's id, and the megabytes that the process has written to.
const REPORT: &str = r#"
    println(repr(UInt(pointer_from_objref(Base.loaded_modules))), " ", Base.module_build_id(Base))
    print(parse(Int, match(r"Anonymous: +(\d+)", read("/proc/self/smaps_rollup", String))[1]) >> 10)"#;

struct Start {
    address: String,
    id: String,
    megabytes: u32,
}

fn start(julia: &mut Command) -> Start {
    let printed = Ran::of(julia.args(["--compile=min", "-e", REPORT])).exits(0).stdout;
    let words: Vec<&str> = printed.split_whitespace().collect();
    Start { address: words[0].into(), id: words[1].into(), megabytes: words[2].parse().unwrap() }
}

/// Has `julia` start with the page of `address` in use.
fn take_address(world: &World, julia: &mut Command, address: &str) {
    let page = format!("(void *)({address} & -4096L)");
    let take = format!("mmap({page}, 1, PROT_NONE, MAP_PRIVATE | MAP_ANON | MAP_FIXED, -1, 0);");
    let code =
        format!("#include <sys/mman.h>\n__attribute__((constructor)) void take() {{ {take} }}");
    world.write("squatter.c", code);
    world.sh("cc -shared -fPIC squatter.c -o squatter.so");
    julia.env("LD_PRELOAD", "./squatter.so");
}

/// The megabytes that the collector takes to be alive, after it has run twice.
fn counted_as_alive(julia: &mut Command) -> f64 {
    let code = "GC.gc(); GC.enable_logging(true); GC.gc(false)";
    let log = Ran::of(julia.args(["--compile=min", "-e", code])).exits(0).stderr;
    let (_, rest) = log.split_once("heap_size ").expect(&log);
    rest.split(' ').next().unwrap().parse().unwrap()
}

/// `julia` gives a command that starts the sysimage of `build`, in the world's folder.
pub fn heap_stays_shared_or_moves(world: &World, build: &Value, julia: impl Fn() -> Command) {
    if !julias::series().can_prelink {
        return;
    }
    assert!(!build["findings"].to_string().contains("cannot-prelink"), "{build:#}");
    let first = start(&mut julia());
    assert_eq!(start(&mut julia()).address, first.address);

    let mut crowded = julia();
    take_address(world, &mut crowded, &first.address);
    for moved in [start(&mut crowded), start(julia().env("JLKILN_RANDOM_HEAP", "1"))] {
        assert_ne!(moved.address, first.address);
        assert_eq!(moved.id, first.id, "package caches name the image by it");
        assert!(2 * first.megabytes < moved.megabytes, "{} MB are private", first.megabytes);
    }

    // From Julia 1.13 on, the collector does not walk an image.
    if julias::series().minor() > 12 {
        return;
    }
    let roomy = counted_as_alive(julia().arg("--heap-size-hint=16G"));
    let tight = counted_as_alive(julia().arg("--heap-size-hint=300M"));
    assert!((100.0..400.0).contains(&roomy), "the image counts once, not as {roomy} MB");
    assert!(tight < 30.0, "the image takes {tight} MB of a small limit");
}
