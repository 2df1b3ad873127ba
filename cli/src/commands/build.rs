use std::path::{Path, PathBuf};

use jlkiln_agent::pipeline::deliver::{self, Delivered};
use jlkiln_agent::pipeline::{LocalRequest, RunSummary};
use jlkiln_agent::project::Project;
use jlkiln_matrix::config::{Kind, Overrides};
use jlkiln_matrix::order::one_machine::Wish;
use jlkiln_matrix::series::JuliaRequest;
use jlkiln_matrix::text::quoted;
use jlkiln_matrix::version::Toolkit;
use jlkiln_runner::host::home::variable_path;
use jlkiln_runner::{Error, Result, host, launch};
use serde::Serialize;

use crate::args::orders::{ArtifactArg, ReuseArgs};
use crate::exit::ExitCode;
use crate::output::{self, Output, conclusion};
use crate::{github, signals};

/// Build and check an image for this machine, and leave it in a folder. It needs no key and no store
#[derive(clap::Args)]
pub struct Args {
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Each image goes in FOLDER/NAME, in the place of an earlier one
    #[arg(short, long, value_name = "FOLDER")]
    output: PathBuf,
    #[command(flatten)]
    artifact: ArtifactArg,
    #[command(flatten)]
    reuse: ReuseArgs,
    #[command(flatten)]
    overrides: OverrideArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "In the place of jlkiln.toml, for this build")]
struct OverrideArgs {
    /// A series or an exact version [default: the newest in the matrix]
    #[arg(long, value_name = "VERSION")]
    julia: Option<JuliaRequest>,
    /// The toolkit [default: the newest in the matrix that this machine supports]
    #[arg(long, value_name = "VERSION")]
    cuda: Option<Toolkit>,
    /// Julia's -O. 0 builds soonest, and gives slow code
    #[arg(long, value_name = "LEVEL")]
    optimize: Option<u8>,
    /// "generic" builds sooner, and makes vector maths slower
    #[arg(long, value_name = "TARGET")]
    cpu_target: Option<String>,
    /// Whether a sysimage holds REPL and Pkg
    #[arg(long, value_name = "BOOL")]
    interactive: Option<bool>,
    /// With false, the build is not recorded
    #[arg(long, value_name = "BOOL")]
    reproducible: Option<bool>,
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    summary: &'a RunSummary,
    images: Vec<Image>,
}

#[derive(Serialize)]
struct Image {
    name: String,
    kind: Kind,
    path: PathBuf,
    /// The program that starts it, and that program's arguments.
    command: Vec<String>,
    checked: bool,
}

pub fn run(args: &Args, output: &Output) -> Result<ExitCode> {
    let project = open_project(args)?;
    let mut context = output.context()?;
    context.shares_caches = !github::is_shared_runner();
    context.secret_files.extend(variable_path("JLKILN_SIGNING_KEY_FILE"));
    signals::cancel_on_interrupt(&context)?;
    let request = LocalRequest {
        project: &project,
        artifacts: &args.artifact.choose(&project)?,
        hosts: &host::hosts(&[])?,
        options: args.reuse.options(),
    };
    let wish = Wish { julia: args.overrides.julia.clone(), cuda: args.overrides.cuda };
    let (summary, delivered) = deliver::run(&context, request, &wish, &args.output)?;
    for Delivered { bundle, unchecked, .. } in &delivered {
        if let Some(reason) = unchecked {
            context.warn(format_args!("`{}` starts, but was not checked: {reason}.", bundle.name));
        }
    }

    let images = delivered.iter().map(|image| describe(&project, image)).collect();
    let report = Report { summary: &summary, images };
    let is_complete = delivered.len() == request.artifacts.len();
    output.data(&report, || {
        let mut text = output.jobs(&summary, &context.home.kept_logs().display().to_string());
        if !is_complete {
            text += &output::cells(&summary);
        }
        text + &report.images.iter().map(instructions).collect::<String>()
    });
    let code = conclusion::show_errors(output, &summary, Some(&project), false);
    Ok(code.max(ExitCode::negative_if(!is_complete)))
}

fn open_project(args: &Args) -> Result<Project> {
    let mut project = Project::open(&args.dir)?;
    // One machine can give no second opinion, and nothing is signed here.
    project.config.artifacts.iter_mut().for_each(|artifact| artifact.second_opinion = false);
    let OverrideArgs { optimize, cpu_target, interactive, reproducible, .. } = &args.overrides;
    let overrides = Overrides {
        optimize: *optimize,
        cpu_target: cpu_target.clone(),
        interactive: *interactive,
        reproducible: *reproducible,
    };
    project.config.apply(overrides).map_err(Error::Usage)?;
    Ok(project)
}

fn describe(project: &Project, delivered: &Delivered) -> Image {
    let Delivered { folder, bundle, julia, unchecked } = delivered;
    let platform = bundle.julia.platform;
    let text = |path: &Path| path.display().to_string();
    let mut command = match julia {
        None => vec![text(&folder.join(launch::launcher_path(&bundle.name, platform)))],
        Some(julia) => vec![
            text(&julia.join(platform.julia_path())),
            "--sysimage".into(),
            text(&folder.join(platform.image_path())),
        ],
    };
    if project.config.artifact(&bundle.name).leaves_project_out() {
        command.push(format!("--project={}", project.folder.path.display()));
    }
    Image {
        name: bundle.name.clone(),
        kind: bundle.kind,
        path: folder.clone(),
        command,
        checked: unchecked.is_none(),
    }
}

fn instructions(image: &Image) -> String {
    let Image { name, kind, path, command, .. } = image;
    let words: Vec<String> = command.iter().map(|word| quoted(word)).collect();
    let command = words.join(" ");
    let mut text = format!("The {kind} `{name}` is in {}\n", path.display());
    if *kind == Kind::Library {
        let flags = quoted(&path.join(format!("lib/pkgconfig/{name}.pc")).to_string_lossy());
        text += &format!("Link:  cc main.c $(pkg-config --cflags --libs {flags})\n");
        text + &format!("Try:   {command} FUNCTION ARGS\n")
    } else {
        text + &format!("Start: {command}\n")
    }
}
