use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use jlkiln_agent::project::Project;
use jlkiln_agent::project::lock::{Locked, Mode};
use jlkiln_dist::files::RealPath;
use jlkiln_matrix::config;
use jlkiln_runner::{Context, Error, Result, host};
use serde_json::json;

use crate::exit::ExitCode;
use crate::output::Output;
use crate::scaffold::{self, Route};
use crate::signals;

/// Write a commented config, a lock and a GitHub workflow that fit the project. It overwrites nothing
#[derive(clap::Args)]
pub struct Args {
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Publish to S3, and not to the repository's Releases and Pages. This also writes the bucket's
    /// and the roles' policies
    #[arg(long)]
    s3: bool,
    /// Send the jobs to agents through a queue, and not to GitHub's runners. This implies --s3
    #[arg(long)]
    queue: bool,
    /// The Action that the workflow uses, such as a fork, or a commit to pin
    #[arg(long, value_name = "OWNER/REPO@REF")]
    #[arg(default_value = concat!("jlkiln/jlkiln@v", env!("CARGO_PKG_VERSION")))]
    action: String,
    /// Leave jlkiln.lock to the first run, so that nothing is downloaded now
    #[arg(long)]
    no_lock: bool,
}

/// Returns `false` if something is at `path` already.
fn create(path: &Path, text: &str) -> Result<bool> {
    path.parent().map_or(Ok(()), fs_err::create_dir_all)?;
    let mut file = match fs_err::File::create_new(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(false),
        other => other?,
    };
    file.write_all(text.as_bytes()).inspect_err(|_| _ = fs_err::remove_file(path))?;
    Ok(true)
}

/// The project is opened again, since it now has a config.
fn write_lock(context: &Context, folder: &Path) -> Result<()> {
    signals::cancel_on_interrupt(context)?;
    let project = Project::open(folder)?;
    let plan = project.plan()?;
    let targets: Vec<_> = plan.builds.iter().map(|build| &build.target).collect();
    let mut locked = Locked::new(context, &project, &targets, Mode::Keep)?;
    let mut manifests = targets.iter().filter_map(|it| Some(&locked.get(it).ok()?.manifest));
    if let Some(failure) = manifests.find_map(|manifest| manifest.as_ref().err()) {
        return Err(Error::Usage(failure.findings[0].message.clone()));
    }
    locked.save(&project, &plan)
}

pub fn run(args: &Args, output: &Output) -> Result<ExitCode> {
    let project = Project::open(&args.dir)?;
    let folder = &project.folder.path;
    let top = project
        .git(&["rev-parse", "--show-toplevel"])
        .and_then(|top| Path::new(&top).real_path().ok());
    let top = top.filter(|top| folder.starts_with(top)).unwrap_or_else(|| folder.clone());
    let route = match (args.queue, args.s3) {
        (true, _) => Route::Queue,
        (false, true) => Route::S3,
        (false, false) => Route::GitHub,
    };
    let (name, workflow) = scaffold::workflow(
        &project,
        folder.strip_prefix(&top).unwrap_or(folder),
        route,
        &args.action,
    );
    let context = output.context()?;
    let config = scaffold::config(&context, &project, &host::host().machine, route)?;
    let github = top.join(".github");
    let mut files = vec![
        (folder.join(config::FILE_NAME), config),
        (github.join("workflows").join(format!("{name}.yml")), workflow),
    ];
    if route != Route::GitHub {
        files.push((github.join(format!("{name}-aws.json")), scaffold::aws::template(&project)));
    }
    let mut created = Vec::new();
    let mut kept = Vec::new();
    for (path, text) in &files {
        if create(path, text)? {
            created.push(path);
        } else {
            kept.push(path);
        }
    }
    let lock = project.lock_file();
    if lock.exists() {
        kept.push(&lock);
    } else if !args.no_lock {
        match write_lock(&context, &args.dir) {
            Ok(()) => created.push(&lock),
            Err(Error::Cancelled) => return Err(Error::Cancelled),
            Err(error) => context.warn(format_args!(
                "there is no lock yet: {} Then run `jlkiln lock`.",
                error.with_advice()
            )),
        }
    }
    if route == Route::GitHub {
        let clashes = [project.zenodo_clash(&format!("{name}-files")), project.documenter_clash()];
        clashes.into_iter().flatten().for_each(|clash| context.warn(clash));
    }
    output.data(&json!({ "created": created, "kept": kept }), || {
        let list = |verb: &str, paths: &[&PathBuf]| {
            paths.iter().map(|path| format!("{verb} {}\n", path.display())).collect::<String>()
        };
        format!(
            "{}{}\nNext:  jlkiln build --output out, or jlkiln run to publish too\n       Before you push, \
             commit these files, and do the steps at the top of the workflow.\n",
            list("Created", &created),
            list("Kept, as it exists:", &kept)
        )
    });
    Ok(ExitCode::Success)
}
