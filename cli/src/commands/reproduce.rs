use jlkiln_agent::pipeline::reproduce;
use jlkiln_matrix::Status;
use jlkiln_runner::Result;

use crate::args::stores::ReadArgs;
use crate::exit::ExitCode;
use crate::output::Output;
use crate::signals;

/// Build a published image again from its pins, check it, and report what is the same
#[derive(clap::Args)]
pub struct Args {
    /// An artifact's name, or 8 or more digits of a record's or an archive's digest
    #[arg(value_name = "NAME|DIGEST")]
    what: String,
    #[command(flatten)]
    store: ReadArgs,
}

pub fn run(args: &Args, output: &Output) -> Result<ExitCode> {
    let context = output.context()?;
    signals::cancel_on_interrupt(&context)?;
    let store = args.store.store(&context)?;
    let report = reproduce::reproduce(&context, &args.store.client(&context, &store)?, &args.what)?;
    output.data(&report, || {
        let list = |title: &str, items: &[String]| {
            items.iter().map(|item| format!("{title}: {item}\n")).collect::<String>()
        };
        let digest = match report.identical {
            Some(true) => "The archive is identical to the byte.\n",
            Some(false) => "The archive is not the one that was published.\n",
            None => "",
        };
        format!(
            "{}Build: {}. Check: {}. Identical files: {}.\n{digest}{}{}",
            output.findings(&report.findings),
            report.build,
            report.check,
            report.identical_files,
            list(
                "Differs, since the build was not a reproducible one",
                &report.expected_differences
            ),
            list("Differs", &report.differences),
        )
    });
    Ok(ExitCode::negative_if(
        report.build != Status::Pass
            || report.check.is_negative()
            || report.identical == Some(false)
            || !report.differences.is_empty(),
    ))
}
