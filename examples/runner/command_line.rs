//! What the Coder examples share: arguments and errors.
#![allow(dead_code, reason = "each example uses its own part")]

use std::{error::Error, iter::successors, path::PathBuf, process::ExitCode};

use hashfirst::BoxError;

pub fn socket(address: &str) -> Result<PathBuf, &'static str> {
    address.strip_prefix("unix:").filter(|path| !path.is_empty()).map(PathBuf::from).ok_or("expected unix:PATH")
}

/// An error with its causes.
pub fn explain(error: &(dyn Error + 'static)) -> String {
    successors(Some(error), |&error| error.source()).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

pub fn exit(result: Result<(), BoxError>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("error: {}", explain(&*error));
    ExitCode::FAILURE
}
