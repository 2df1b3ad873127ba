use clap::Parser;
use jlkiln_agent::project::add_registry;
use jlkiln_matrix::text::spelling;
use jlkiln_runner::{Error, Result};

use crate::exit::ExitCode;
use crate::output::Output;

/// What action.yml runs. It reads the Action's inputs from JLKILN_ACTION_* variables, so that no
/// shell sees them
#[derive(clap::Args)]
pub struct Args {}

/// Each command, with the inputs that it needs and then those that it may have.
const COMMANDS: [(&str, &[&str], &[&str]); 6] = [
    ("run", &["store"], &["directory", "locked", "force", "recheck", "require-all", "patience"]),
    (
        "stage",
        &["staging"],
        &["directory", "store", "key", "locked", "force", "recheck", "prepare-cache"],
    ),
    ("job", &["staging", "order", "tasks"], &["patience", "results", "prepare-cache"]),
    (
        "submit",
        &["staging", "server"],
        &["directory", "store", "key", "ca", "patience", "locked", "force", "recheck"],
    ),
    ("publish", &["staging", "order", "store"], &["directory", "require-all", "patience"]),
    ("fetch", &["name", "store", "key"], &["julia", "cuda"]),
];
const SWITCHES: [&str; 5] = ["locked", "force", "recheck", "require-all", "prepare-cache"];

fn input(name: &str) -> Option<String> {
    let value =
        std::env::var(format!("JLKILN_ACTION_{}", name.to_uppercase().replace('-', "_"))).ok()?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

pub fn run(_: &Args, output: &Output) -> Result<ExitCode> {
    let command = input("command").unwrap_or_default().to_lowercase();
    let (_, required, optional) =
        COMMANDS.iter().find(|(name, ..)| *name == command).ok_or_else(|| {
            let known = COMMANDS.iter().map(|(name, ..)| *name).chain(["install"]);
            Error::Usage(format!(
                "the Action has no command `{command}`. {}",
                spelling::hint(&command, known)
            ))
        })?;
    if let Some(name) = required.iter().find(|name| input(name).is_none()) {
        let advice =
            "If the workflow takes it from `vars`, set that variable in the repository's settings.";
        return Err(Error::Usage(format!(
            "`{command}` needs the input `{name}`, which is empty. {advice}"
        )));
    }
    input("registries").unwrap_or_default().split_whitespace().try_for_each(add_registry)?;
    let mut options = vec!["jlkiln".into(), command, "--github".into()];
    let mut positional = vec!["--".to_owned()];
    for (name, value) in
        required.iter().chain(*optional).filter_map(|name| Some((*name, input(name)?)))
    {
        match (name, value.to_lowercase().as_str()) {
            ("directory" | "name", _) => positional.push(value),
            ("tasks", _) => positional.extend(value.split_whitespace().map(String::from)),
            _ if !SWITCHES.contains(&name) => options.push(format!("--{name}={value}")),
            (_, "true") => options.push(format!("--{name}")),
            (_, "false") => {}
            _ => {
                return Err(Error::Usage(format!(
                    "the input `{name}` must be true or false, not `{value}`."
                )));
            }
        }
    }
    let cli = crate::Cli::try_parse_from([options, positional].concat());
    cli.map_err(|error| Error::Usage(error.to_string().trim_start_matches("error: ").into()))?
        .command
        .run(output)
}
