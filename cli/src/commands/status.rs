use jlkiln_dist::index::table::{self, Row};
use jlkiln_runner::Result;
use serde_json::json;

use crate::args::stores::ReadArgs;
use crate::exit::ExitCode;
use crate::output::{self, Output};

/// Show a store's compatibility table, from its signed index
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    store: ReadArgs,
}

pub fn run(args: &Args, output: &Output) -> Result<ExitCode> {
    let context = output.context()?;
    let store = args.store.store(&context)?;
    let index = args.store.client(&context, &store)?.index;
    let cells: Vec<_> = table::rows(&index).iter().map(Row::summary).collect();
    let value = json!({
        "store": index.store,
        "sequence": index.sequence,
        "expires": index.expires,
        "cells": cells,
    });
    output.data(&value, || {
        format!(
            "{}\nSigned {}, valid until {}.\n",
            output::table(&cells),
            index.signed,
            index.expires
        )
    });
    Ok(ExitCode::Success)
}
