use jlkiln_agent::install;
use jlkiln_runner::{Error, Result};
use serde_json::json;

use crate::exit::ExitCode;
use crate::output::{Output, fetched};

/// Fetch installed images again, each from its own store and with the options that it was fetched
/// with
#[derive(clap::Args)]
pub struct Args {
    /// [default: all that are installed]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
}

/// One store that is away keeps no other image from its update.
pub fn run(args: &Args, output: &Output) -> Result<ExitCode> {
    let context = output.context()?;
    let names = if args.names.is_empty() { install::names(&context)? } else { args.names.clone() };
    let mut code = ExitCode::Success;
    let mut installs = Vec::new();
    let mut errors = Vec::new();
    let mut text = String::from(if names.is_empty() { "Nothing is installed.\n" } else { "" });
    let mut pending = Vec::new();
    for name in &names {
        match install::all_of(&context, name) {
            Ok(all) => pending.extend(all.into_iter().map(|install| (name, Ok(install)))),
            Err(error) => pending.push((name, Err(error))),
        }
    }
    for (name, installed) in pending {
        match installed
            .and_then(|(place, receipt)| install::update(&context, &receipt, None, place))
        {
            Ok(fetched) => {
                output.show_fit(&fetched);
                installs.push(fetched::to_json(name, &fetched));
                text += &fetched::describe(name, &fetched);
            }
            Err(Error::Cancelled) => return Err(Error::Cancelled),
            Err(error) => {
                let message = format!("{name} is not updated: {}", error.with_advice());
                output.progress.error(&message);
                errors.push(message);
                code = code.max(ExitCode::of_error(&error));
            }
        }
    }
    output.data(&json!({ "installs": installs, "errors": errors }), || text);
    Ok(code)
}
