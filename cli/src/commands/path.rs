use std::path::Path;

use jlkiln_agent::install::{self, StablePaths};
use jlkiln_matrix::config::Kind;
use jlkiln_runner::{Error, Result};
use serde_json::json;

use crate::exit::ExitCode;
use crate::output::Output;

/// Print the path of an installed sysimage, app or library. It stays the same across updates
#[derive(clap::Args)]
pub struct Args {
    name: String,
    /// Print the lines that make VS Code and IJulia use the sysimage
    #[arg(long)]
    editors: bool,
}

pub fn run(args: &Args, output: &Output) -> Result<ExitCode> {
    let context = output.context()?;
    let receipt = install::installed(&context, &args.name)?;
    install::refuse_revoked(&receipt)?;
    let paths = StablePaths::point_at(&context, &receipt)?;
    let name = &receipt.bundle.name;
    let text = match (&paths.julia, args.editors) {
        (Some(julia), true) => editor_lines(name, julia, &paths.path),
        (None, true) => {
            let kind = match receipt.bundle.kind {
                Kind::Sysimage => "a sysimage",
                Kind::App => "an app",
                Kind::Library => "a library",
            };
            let fault = format!("`{name}` is {kind}, and an editor takes only a sysimage.");
            return Err(Error::Usage(format!("{fault} Leave out `--editors`.")));
        }
        (_, false) => format!("{}\n", paths.path.display()),
    };
    output.data(&paths, || text);
    Ok(ExitCode::Success)
}

fn editor_lines(name: &str, julia: &Path, image: &Path) -> String {
    let julia = json!(julia.to_string_lossy()).to_string();
    let flag = json!(format!("--sysimage={}", image.display())).to_string();
    // A JSON string is a Julia one too, once it cannot interpolate.
    let [julia_literal, flag_literal] = [&julia, &flag].map(|text| text.replace('$', "\\$"));
    format!(
        "VS Code, in settings.json:\n\n    \
         \"julia.executablePath\": {julia},\n    \
         \"julia.additionalArgs\": [{flag}],\n\n\
         IJulia, once in `jlkiln exec {name}`:\n\n    \
         using IJulia; installkernel(\"{name}\", {flag_literal}, \"--project=@.\"; \
         julia = Cmd([{julia_literal}]))\n"
    )
}
