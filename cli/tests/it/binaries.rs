//! `scan` on things that other tools built.

use crate::harness::World;

fn causes(world: &World, path: &str) -> Vec<String> {
    let report = world.run(&format!("scan {path} --json")).json();
    let describe = |finding: &serde_json::Value| {
        format!(
            "{} {}",
            finding["cause"].as_str().unwrap(),
            finding["symbol"].as_str().unwrap_or("")
        )
    };
    report["findings"].as_array().unwrap().iter().map(describe).collect()
}

#[test]
fn undefined_device_symbols_count_and_mentions_do_not() {
    let world = World::new();
    world
        .write("leak.c", "void *gpu_malloc(long); extern int sm_major; void *f(void) { return gpu_malloc(sm_major); }");
    world.write("stubs.c", "int sm_major; __attribute__((weak)) void *gpu_malloc(long n) { return 0; } char *text = \"llvm.nvvm.barrier0 gpu_report_oom\";");
    world.sh("cc -fPIC -c leak.c stubs.c && cc -shared leak.o -o leak.so && cc -shared leak.o stubs.o -o whole.so && ar rc leak.a leak.o && ar rc whole.a leak.o stubs.o && tar czf leak.tar.gz leak.so");
    for leaky in ["leak.so", "leak.o", "leak.a", "leak.tar.gz"] {
        assert_eq!(
            causes(&world, leaky),
            ["gpu-runtime-symbols gpu_malloc", "gpu-intrinsic-leak-nvptx sm_major"],
            "{leaky}"
        );
    }
    for healthy in ["whole.so", "whole.a"] {
        world.run(&format!("scan {healthy}")).exits(0).stdout_has("No leaks");
    }
    world.run("scan leak.c").exits(2).stderr_has("no binary");
}

#[test]
fn an_app_folder_shows_its_missing_library_and_its_glibc() {
    let world = World::new();
    world.sh("mkdir -p app/bin app/lib && echo 'int f(void) { return 0; }' | cc -shared -xc - -o app/lib/libf.so && echo 'int f(void); int main(void) { return f(); }' | cc -xc - -Lapp/lib -lf -o app/bin/app");
    assert!(
        world.run("scan app --json").exits(0).json()["glibc"].as_str().unwrap().starts_with("2.")
    );
    world.sh("rm app/lib/libf.so");
    assert_eq!(causes(&world, "app"), ["bundle-file-missing libf.so"]);
}

#[test]
fn a_windows_library_is_read_by_its_imports() {
    let world = World::new();
    world.write("lib.s", ".data\n.globl f\nf: .quad gpu_malloc\n");
    world.write("device.s", ".text\n.globl gpu_malloc\ngpu_malloc: ret\n");
    let link = "ld -m i386pep --shared --export-all-symbols -e 0";
    world.sh(&format!("for f in lib device; do as $f.s -o $f.elf && objcopy -O pe-x86-64 $f.elf $f.o; done; mkdir out; {link} device.o -o device.dll && {link} lib.o device.dll -o out/sys.dll"));
    assert_eq!(
        causes(&world, "out/sys.dll"),
        ["gpu-runtime-symbols gpu_malloc", "bundle-file-missing device.dll"]
    );
}

#[test]
fn a_binary_is_held_to_the_same_device_symbols_as_a_project() {
    let world = World::new();
    let uses = |names: &str| {
        format!("extern char {names}; char *all[] = {{ &{} }};", names.replace(", ", ", &"))
    };
    world.write("leak.c", uses("deferred_codegen, __assertfail, target_major"));
    world.write("host.c", uses("vprintf, __cudaRegisterFatBinary, cudaMalloc"));
    world.write("runtime.c", "char __cudaRegisterFatBinary, cudaMalloc;");
    world.sh("cc -shared -fPIC leak.c -o leak.so && cc -shared -fPIC runtime.c -o libcudart.so");
    world.sh("cc -shared -fPIC -fno-builtin -nostdlib host.c -L. -lcudart -o host.so");
    assert_eq!(
        causes(&world, "leak.so"),
        [
            "gpu-intrinsic-leak-nvptx __assertfail",
            "gpu-runtime-symbols deferred_codegen",
            "gpu-intrinsic-leak-nvptx target_major"
        ]
    );
    world.run("scan host.so").exits(0).stdout_has("No leaks");
}
