use jlkiln_runner::Result;
use serde_json::json;

use crate::args::stores::ReadArgs;
use crate::exit::ExitCode;
use crate::output::Output;

/// Check a store's signatures, and every object that its index lists
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    store: ReadArgs,
}

pub fn run(args: &Args, output: &Output) -> Result<ExitCode> {
    let context = output.context()?;
    let store = args.store.store(&context)?;
    output.progress.say("Verifying", &store);
    let client = args.store.client(&context, &store)?;
    let (objects, faults) = client.verify_all()?;
    let faults: Vec<String> = faults.iter().map(ToString::to_string).collect();
    faults.iter().for_each(|fault| output.progress.error(fault));
    output.data(
        &json!({ "sequence": client.index.sequence, "objects": objects, "faults": faults }),
        || {
            format!(
                "The index is signed and current. Objects that are whole: {} of {objects}.\n",
                objects - faults.len()
            )
        },
    );
    Ok(ExitCode::negative_if(!faults.is_empty()))
}
