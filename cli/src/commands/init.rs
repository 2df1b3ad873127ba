use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use jlkiln_agent::project::Project;
use jlkiln_dist::files::RealPath;
use jlkiln_matrix::config;
use jlkiln_runner::{Result, host};
use serde_json::json;

use crate::exit::ExitCode;
use crate::output::Output;
use crate::scaffold::{self, Route};

/// Write a commented config, and a GitHub workflow, that fit the project. It overwrites nothing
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
    let config = scaffold::config(&output.context()?, &project, &host::host().machine, route)?;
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
    output.data(&json!({ "created": created, "kept": kept }), || {
        let list = |verb: &str, paths: &[&PathBuf]| {
            paths.iter().map(|path| format!("{verb} {}\n", path.display())).collect::<String>()
        };
        format!(
            "{}{}\nNext:  jlkiln run\n       Before you push, \
             do the steps at the top of the workflow.\n",
            list("Created", &created),
            list("Kept, as it exists:", &kept)
        )
    });
    Ok(ExitCode::Success)
}
