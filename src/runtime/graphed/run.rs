//! One run of the function of a `Graphed`. cpp/graphed/run.h has what surrounds it.

use std::panic::{self, AssertUnwindSafe};

use cxx::UniquePtr;
use tch::{TchError, Tensor};

use super::OP;
use crate::bridge::{ffi, owned_all, raw_all};
use crate::error::{Error, InOp, Result};

pub(super) type AnyError = Box<dyn std::error::Error + Send + Sync>;
pub(super) type Function<'f> = dyn FnMut(&[Tensor]) -> Result<Vec<Tensor>, AnyError> + 'f;

pub(super) enum Failure {
    /// A capture could not hold the function, for this reason.
    Capture(String),
    Other(Error),
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Capture(reason) => refusal(&reason, true),
            Failure::Other(error) => error,
        }
    }
}

pub(super) fn refusal(reason: &str, ran: bool) -> Error {
    let effect = match ran {
        true => "The function ran on the CPU, but none of its GPU work was done",
        false => "The function did not run in this call",
    };
    let message = format!("a graph cannot stand in for the function: {reason}. {effect}");
    Error::NotCapturable { op: OP, message, ran }
}

/// Calls `function` within a run that has just been begun.
pub(super) fn complete(
    begun: Result<UniquePtr<ffi::Run>, cxx::Exception>,
    function: &mut Function,
) -> Result<ffi::Finished, Failure> {
    let mut run = begun.in_op(OP).map_err(Failure::Other)?;
    let arguments = owned_all(ffi::arguments_of(&run));
    // tch's calls panic when a capture makes them fail. Any other panic is passed on.
    let results = match panic::catch_unwind(AssertUnwindSafe(|| function(&arguments))) {
        Ok(Ok(results)) => results,
        Ok(Err(error)) => {
            explained(run.pin_mut().abandon())?;
            return Err(Failure::Other(unboxed(error)));
        }
        Err(panic) => {
            explained(run.pin_mut().abandon())?;
            panic::resume_unwind(panic)
        }
    };
    explained(ffi::receive_results(run.pin_mut(), &raw_all(&Vec::from_iter(&results))))?;
    // What outlives these is what the function has kept.
    drop((results, arguments));
    explained(ffi::finish_run(run.pin_mut()))
}

fn explained<T>(outcome: Result<T, cxx::Exception>) -> Result<T, Failure> {
    outcome.in_op(OP).map_err(|error| match error {
        Error::NotCapturable { message, .. } => Failure::Capture(message),
        other => Failure::Other(other),
    })
}

fn unboxed(error: AnyError) -> Error {
    let ours = error.downcast::<Error>().map(|error| *error);
    ours.or_else(|error| error.downcast::<TchError>().map(|error| Error::Tch(*error)))
        .unwrap_or_else(Error::Function)
}
