//! One set of programs, on stock Julia and in every kind of image. Stock Julia is the reference.
//!
//! To add a case, write a function `case_NAME` in the fixture `Parity`, and give it a row in
//! [`CASES`].

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use self::Form::*;
use crate::harness::{Ran, STORE, World, stock_julia};
use crate::julias;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Stock,
    Sysimage,
    /// A sysimage of Julia 1.10.
    Older,
    App,
    /// A copy of the app, at a path of another length, and with its heap at another address.
    MovedApp,
    Trimmed,
    MovedTrimmed,
    Library,
    /// The library, with its heap at another address.
    MovedLibrary,
}

const FORMS: [Form; 9] =
    [Stock, Sysimage, Older, App, MovedApp, Trimmed, MovedTrimmed, Library, MovedLibrary];
const TRIMMED: &[Form] = &[Trimmed, MovedTrimmed];

/// Each case, with its output, its exit code, and the forms that cannot run it.
const CASES: &[(&str, &str, i32, &[Form])] = &[
    ("arguments", "arguments,--verbose true\n", 0, &[Library, MovedLibrary]),
    ("idioms", "14 3 1\ntrue 2 12\n1 1.5 word 1180591620717411303424\n", 0, &[]),
    ("garbage", "21777792 x1 x2 x3 x4\n", 0, &[]),
    ("exit_hooks", "hook x1\n", 7, &[]),
    ("throw", "", 1, &[]),
    ("paths", "true welcome data/page.txt title\ntrue true\n", 0, &[]),
    ("real_paths", "true\n", 0, &[MovedApp, MovedTrimmed]),
    ("home_files", "blue blue\n", 0, &[]),
    ("home_constants", "true 8 true\ntrue mine\n", 0, &[Older]),
    ("clock", "true true true\n", 0, &[]),
    ("date", "true\n", 0, TRIMMED),
    ("cores", "6 7\n", 0, TRIMMED),
    ("late_packages", "better late 1\n", 0, TRIMMED),
    ("late_compiling", "6\n9\n", 0, TRIMMED),
    ("extensions", "Printf Random\n", 0, TRIMMED),
    ("package_folder", "true true\n", 0, TRIMMED),
    ("other_folders", "true true true\n", 0, &[Older, Trimmed, MovedTrimmed]),
    ("source_files", "true true true true\ntrue true\n", 0, TRIMMED),
    ("overflow", "StackOverflowError()\n", 0, TRIMMED),
    ("tasks", "true true\n", 0, TRIMMED),
    ("tls_library", "true\n", 0, TRIMMED),
];

struct Images {
    world: World,
    /// The program of each form, with the arguments that come before the case.
    starts: Vec<(Form, Vec<PathBuf>)>,
}

impl Images {
    fn build() -> Self {
        let world = World::new();
        world.copy("cli/tests/fixtures/Parity");
        world.copy("cli/tests/fixtures/Late");
        world.write("me/.parity", "blue");
        world.run("run Parity --store store").exits(0);
        let [sysimage, older, app, trimmed, library] =
            ["sysimage", "older", "app", "trimmed", "library"].map(|name| {
                let fetched = world.run_as("u", &format!("fetch {name} {STORE} --json"));
                PathBuf::from(fetched.exits(0).json()["path"].as_str().unwrap())
            });
        world.sh("mkdir tmp stock && mv Parity/run.jl Parity/host.py .
            cp -r u/installs/sysimage/*-*/project u/installs/sysimage/*-*/dev stock
            cp -a u/installs/app/*-*/ moved-app && cp -a u/installs/trimmed/*-*/ moved-trimmed
            rm -r Parity Late home/cache-v1");
        let with_image = |julia: &str, install: PathBuf| {
            let julia = world.julia(julia).join("bin/julia");
            vec![julia, "-O0".into(), "-J".into(), install.join("lib/julia/sys.so")]
        };
        let stock = world.julia(julias::version()).join("bin/julia");
        let host = ["/usr/bin/python3".into(), "host.py".into(), library.join("lib/liblibrary.so")];
        let starts = vec![
            (Stock, vec![stock, "-O0".into(), "--project=stock/project".into()]),
            (Sysimage, with_image(julias::version(), sysimage)),
            (Older, with_image("1.10.4", older)),
            (App, vec![app.join("bin/app")]),
            (MovedApp, vec![world.path("moved-app/bin/app")]),
            (Trimmed, vec![trimmed.join("bin/trimmed")]),
            (MovedTrimmed, vec![world.path("moved-trimmed/bin/trimmed")]),
            (Library, host.to_vec()),
            (MovedLibrary, host.into()),
        ];
        Self { world, starts }
    }

    /// `flags` are for Julia, in the forms where the user starts it.
    fn command(&self, form: Form, flags: &[&str], case: &str) -> Command {
        let (_, start) = self.starts.iter().find(|(found, _)| *found == form).unwrap();
        let mut command = Command::new(&start[0]);
        command.args(&start[1..]).args(flags).current_dir(self.world.path(""));
        if [Stock, Sysimage, Older].contains(&form) {
            command.arg("run.jl");
        }
        command.arg(case).env_clear().env("PATH", "/usr/bin:/bin").env("LANG", "C.UTF-8");
        command.env("HOME", self.world.path("me")).env("TMPDIR", self.world.path("tmp"));
        if [MovedApp, MovedLibrary].contains(&form) {
            command.env("JLKILN_RANDOM_HEAP", "1");
        }
        if form == Library {
            // glibc then overwrites what is freed, so that any later use of it fails.
            command.env("MALLOC_PERTURB_", "165");
        }
        // No builder has so many.
        command.env("JULIA_CPU_THREADS", "7").env("OPENBLAS_NUM_THREADS", "1");
        command
    }

    fn run(&self, form: Form, flags: &[&str], case: &str, argument: &str) -> Ran {
        Ran::of(self.command(form, flags, case).arg(argument))
    }

    /// Starts `case`, and returns once it has printed a line.
    fn start(&self, form: Form, case: &str) -> std::process::Child {
        let errors = std::fs::File::create(self.world.path("errors")).unwrap();
        let mut command = self.command(form, &[], case);
        let mut child = command.stdout(Stdio::piped()).stderr(errors).spawn().unwrap();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        child
    }
}

#[test]
fn every_kind_of_image_does_what_stock_julia_does() {
    let images = Images::build();
    let mut differences = Vec::new();
    for (case, output, code, excepted) in CASES {
        if julias::is_before_1_12() && excepted.contains(&Older) {
            continue;
        }
        for form in FORMS.into_iter().filter(|form| !excepted.contains(form)) {
            let ran = images.run(form, &[], case, "--verbose");
            if (ran.stdout.as_str(), ran.code) != (output, *code) {
                differences.push(format!("{case} as {form:?}: {ran:?}"));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));

    let trimmed = julias::series().can_trim.then_some(Trimmed);
    for form in [Stock, Sysimage, App].into_iter().chain(trimmed) {
        ctrl_c_ends_a_loop(&images, form);
        a_closed_pipe_ends_the_program(&images, form);
    }
    flags_that_need_other_code_work_or_are_refused(&images);
    a_library_is_a_guest(&images);
}

fn ctrl_c_ends_a_loop(images: &Images, form: Form) {
    let mut child = images.start(form, "endless_loop");
    images.world.sh(&format!("kill -INT {}", child.id()));
    assert_eq!(child.wait().unwrap().signal(), Some(2), "{form:?}");
}

fn a_closed_pipe_ends_the_program(images: &Images, form: Form) {
    let mut child = images.start(form, "endless_output");
    drop(child.stdout.take());
    assert_eq!(child.wait().unwrap().code(), Some(1), "{form:?}");
    let errors = images.world.read("errors");
    assert!(errors.contains("IOError") && errors.lines().count() < 100, "{form:?}: {errors}");
}

fn flags_that_need_other_code_work_or_are_refused(images: &Images) {
    for form in [Stock, Sysimage, Older] {
        let checked = images.run(form, &["--check-bounds=yes"], "bounds", "");
        assert_eq!(checked.exits(0).stdout, "BoundsError\n", "{form:?}");
    }
    images
        .run(Sysimage, &["--code-coverage=user", "--code-coverage=covered.info"], "bounds", "")
        .exits(0);
    assert!(images.world.read("covered.info").contains("untrimmed.jl"));

    let mut own_julia = stock_julia(&images.world.path("moved-app"), &images.world.path("depot"));
    Ran::of(own_julia.args(["--check-bounds=yes", "-e", "1"]))
        .exits(1)
        .stderr_has("would ignore it");
}

fn a_library_is_a_guest(images: &Images) {
    images.run(Library, &[], "overflow", "thread").exits(0).stdout_has("StackOverflowError");
    images.run(Library, &[], "garbage", "fork").exits(1).stderr_has("in a child of fork");
}
