//! The unit tests of the Julia package in `image/julia`, on each series.

use crate::harness::{Ran, World, stock_julia};
use crate::julias;

fn pass_on(version: &str) {
    let world = World::new();
    let mut julia = stock_julia(&world.julia(version), &world.path("depot"));
    let tests = jlkiln_testkit::repository().join("image/julia/test/runtests.jl");
    Ran::of(julia.arg("-O0").arg(tests).current_dir(world.path(""))).exits(0);
}

#[test]
fn on_julia_1_10() {
    pass_on("1.10.4");
}

#[test]
fn on_the_tested_julia() {
    pass_on(julias::version());
}
