//! The result of `main`, with the text of its error for the other PEs.

use std::any::Any;
use std::fmt::{Debug, Display};
use std::process::{ExitCode, Termination};

use super::World;
use crate::base::returned::Returned;

/// The output of `main`, once it has been reported.
#[derive(Clone)]
pub struct Exit {
    pub(super) code: ExitCode,
    error: Option<String>,
}

impl Exit {
    /// Prints the error in `output`, whose text is `error`.
    pub fn new(error: Option<String>, output: impl Termination) -> Self {
        Self { code: output.report(), error }
    }

    pub(super) fn of(output: impl Termination + 'static) -> Self {
        match (&output as &dyn Any).downcast_ref::<Self>() {
            Some(exit) => exit.clone(),
            None => Self::new(Returned::error_in(&output).map(Returned::into_text), output),
        }
    }

    /// Why the PE failed, as the rest of a sentence that starts with its name.
    pub(super) fn reason(&self) -> String {
        let number = (0..=u8::MAX).find(|&number| ExitCode::from(number) == self.code);
        match (&self.error, number) {
            (Some(error), _) => format!("has left `main` with an error: {error}"),
            (None, Some(number @ 2..)) => format!("has left `main` with the exit code {number}"),
            (None, _) => "has left `main` with an error".into(),
        }
    }
}

/// Gives the parsed arguments of `main`, unless any PE's ask for help or are wrong. Then the first such PE
/// calls `print`, which gives its exit code.
pub async fn agreed_arguments<A, E>(
    world: &World,
    parsed: Result<A, E>,
    print: impl FnOnce(E) -> u8,
) -> Result<A, Exit> {
    let me = world.my_pe();
    let first = world.all_reduce_value(if parsed.is_ok() { usize::MAX } else { me }, usize::min);
    match (first.await, parsed) {
        (Err(error), _) => Err(Exit::of(Err::<(), _>(error))),
        (Ok(usize::MAX), Ok(arguments)) => Ok(arguments),
        (Ok(first), Err(usage)) if first == me => {
            Err(Exit::new(None, ExitCode::from(print(usage))))
        }
        _ => Err(Exit::new(None, ExitCode::SUCCESS)),
    }
}

impl Termination for Exit {
    fn report(self) -> ExitCode {
        self.code
    }
}

/// Wraps a `main` whose output type is known, so that an error of any type gives its text.
#[doc(hidden)]
#[macro_export]
macro_rules! __with_error_text {
    ($main:path $(, $arguments:ty)?) => {
        |world| async move {
            #[allow(unused_imports)]
            use $crate::__private::exit::{ByDebug as _, ByDisplay as _, WithoutError as _};
            let output = $main($crate::World::clone(&world) $(, {
                let print = |usage: ::clap::Error| {
                    let is_printed = usage.print().is_ok();
                    if is_printed && !usage.use_stderr() { 0 } else { 2 }
                };
                match $crate::__private::exit::agreed_arguments(&world, <$arguments as ::clap::Parser>::try_parse(), print).await {
                    Ok(arguments) => arguments,
                    Err(exit) => return exit,
                }
            })?).await;
            #[allow(unreachable_code)]
            $crate::__private::exit::Exit::new((&&&$crate::__private::exit::Probe(&output)).error_text(), output)
        }
    };
}

/// Autoref specialisation: a call on `&&&Probe` picks the first of the three traits below that
/// applies.
pub struct Probe<'a, T>(pub &'a T);

/// For an error that has `Display`.
pub trait ByDisplay {
    /// The text of the output's error.
    fn error_text(&self) -> Option<String>;
}

impl<T, E: Display> ByDisplay for &&Probe<'_, Result<T, E>> {
    fn error_text(&self) -> Option<String> {
        // With `#`, some errors add their causes.
        self.0.as_ref().err().map(|error| format!("{error:#}"))
    }
}

/// For any other error.
pub trait ByDebug {
    /// The text of the output's error.
    fn error_text(&self) -> Option<String>;
}

impl<T, E: Debug> ByDebug for &Probe<'_, Result<T, E>> {
    fn error_text(&self) -> Option<String> {
        self.0.as_ref().err().map(|error| format!("{error:?}"))
    }
}

/// For an output that is not a `Result`.
pub trait WithoutError {
    /// Always `None`.
    fn error_text(&self) -> Option<String> {
        None
    }
}

impl<T> WithoutError for Probe<'_, T> {}
