//! The arguments of a job, for which PE 0 speaks so that nothing is repeated.

use std::process::ExitCode;

use clap::Parser;
use lamellar::World;

/// The arguments, or the code to exit with now that help or an error has been printed.
pub fn parse<A: Parser>(world: &World) -> Result<A, ExitCode> {
    A::try_parse().map_err(|usage| {
        let failed = world.my_pe() == 0 && (usage.print().is_err() || usage.use_stderr());
        if failed { ExitCode::from(2) } else { ExitCode::SUCCESS }
    })
}
