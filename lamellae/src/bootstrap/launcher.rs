//! Detects from the environment which launcher started this process.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;

use super::client::Client;
use super::rendezvous::{self, Plan};
use super::variables::Variables;
use super::{ancestry, mpi, pmi1, pmix};
use crate::contract::{Bootstrap, Config, Context, Error, Result};
use crate::control::{LAUNCHER_VARIABLE, MY_PE_VARIABLE, NO_LAUNCHER};
use crate::sys::{file, procfs};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Launcher {
    Lamrun,
    Torchrun,
    Pmi1,
    Pmix,
    ByHand,
    Unsupported(Unsupported),
    /// No launcher, and the reason.
    Absent(&'static str),
}

/// A launcher that may have started several processes, and gives them no way to find each other.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Unsupported {
    marker: &'static str,
    pub(super) size: &'static str,
    problem: &'static str,
}

/// Launchers nest, and the inner one leaves the outer one's variables in place. So this is in
/// order from the inside out: `srun torchrun` is common, and `mpiexec` starts its helpers by `srun`.
const LAUNCHERS: [Launcher; 11] = [
    Launcher::Lamrun,
    Launcher::Torchrun,
    Launcher::Pmi1,
    Launcher::Pmix,
    Launcher::ByHand,
    // Slurm's plugin `cray_shasta` sets the variables of PALS too.
    Launcher::Unsupported(Unsupported {
        marker: "PALS_RANKID",
        size: "PMI_SIZE",
        problem: "Cray's own PMI is not supported: use `srun --mpi=pmi2`, `srun --mpi=pmix`, \
                    `mpiexec --pmi=pmix`, `lamrun` or LAMELLAR_BACKEND=mpi",
    }),
    Launcher::Unsupported(Unsupported {
        marker: "ALPS_APP_PE",
        size: "PMI_SIZE",
        problem: "Cray's `aprun` is not supported: use `lamrun` or LAMELLAR_BACKEND=mpi",
    }),
    Launcher::Unsupported(Unsupported {
        marker: "PMI_PORT",
        size: "PMI_SIZE",
        problem: "the launcher offers PMI on a port, which is not supported: leave out `-pmi-port`",
    }),
    Launcher::Unsupported(Unsupported {
        marker: "PMI_RANK",
        size: "PMI_SIZE",
        problem: "PMI_FD names no open socket: see that no wrapper closes it, or have the \
                    launcher use PMIx",
    }),
    Launcher::Unsupported(Unsupported {
        marker: "OMPI_COMM_WORLD_RANK",
        size: "OMPI_COMM_WORLD_SIZE",
        problem: "PMIX_RANK is not: use Open MPI 4 or later, and keep its variables",
    }),
    // A batch script has most of Slurm's variables too, but not this one.
    Launcher::Unsupported(Unsupported {
        marker: "SLURM_STEP_NUM_TASKS",
        size: "SLURM_STEP_NUM_TASKS",
        problem: "srun has given its tasks no way to find each other: use `srun --mpi=pmix` or \
                    `srun --mpi=pmi2`",
    }),
];

impl Launcher {
    /// `is_taken` says whether an ancestor is the PE that a fingerprint belongs to.
    pub(super) fn choose(variables: &Variables, is_taken: impl Fn(u64) -> bool) -> Self {
        if variables
            .text(LAUNCHER_VARIABLE)
            .is_some_and(|name| name.eq_ignore_ascii_case(NO_LAUNCHER))
        {
            return Self::Absent("LAMELLAR_LAUNCHER says so");
        }
        let mut why_absent = "no launcher's variables ask for a job of several processes";
        for launcher in Self::present_in(variables) {
            if !launcher.fingerprint(variables).is_some_and(&is_taken) {
                return launcher;
            }
            why_absent = "the launcher's variables belong to the PE that started this process";
        }
        Self::Absent(why_absent)
    }

    fn present_in(variables: &Variables) -> impl Iterator<Item = Self> {
        let has = |name| variables.has(name);
        let is_typed_in_srun = move || has("SLURM_PTY_PORT") && procfs::is_typed_command();
        let may_be_several = |size| variables.text(size) != Some("1");
        LAUNCHERS.into_iter().filter(move |launcher| match launcher {
            Self::Torchrun => has("RANK") && has(rendezvous::RUN_ID),
            Self::Lamrun => has(LAUNCHER_VARIABLE),
            // A rank can be claimed only once, and a failure aborts the step, which may be the user's shell.
            // So a job of one claims none.
            Self::Pmi1 => {
                let is_shell = variables.has("PMI_JOBID") && is_typed_in_srun();
                pmi1::inherited_socket(variables).is_some()
                    && may_be_several("PMI_SIZE")
                    && !is_shell
            }
            Self::Pmix if pmix::is_slurms(variables) => {
                has("PMIX_RANK") && may_be_several("SLURM_STEP_NUM_TASKS") && !is_typed_in_srun()
            }
            Self::Pmix => has("PMIX_RANK") && may_be_several("OMPI_COMM_WORLD_SIZE"),
            // Any one of these names is too common to mean anything alone.
            Self::ByHand if has("RANK") => {
                has("WORLD_SIZE") || has("MASTER_ADDR") || has("MASTER_PORT")
            }
            Self::ByHand => has("MASTER_ADDR") && has("WORLD_SIZE") && may_be_several("WORLD_SIZE"),
            Self::Unsupported(unsupported) => {
                let is_shell = has("SLURM_PTY_PORT") && variables.text("SLURM_PROCID") == Some("0");
                has(unsupported.marker) && may_be_several(unsupported.size) && !is_shell
            }
            Self::Absent(_) => false,
        })
    }

    /// A hash of the variables that name the job and the rank, if a child could be misled by them.
    fn fingerprint(self, variables: &Variables) -> Option<u64> {
        let names: &[&str] = match self {
            Self::Torchrun | Self::ByHand => &rendezvous::VARIABLES,
            Self::Lamrun => &[LAUNCHER_VARIABLE, MY_PE_VARIABLE],
            Self::Pmi1 => &["PMI_FD", "PMI_RANK"],
            Self::Pmix => &["PMIX_NAMESPACE", "PMIX_RANK"],
            Self::Unsupported(unsupported) => {
                &[unsupported.marker, unsupported.size, "SLURM_JOB_ID", "SLURM_STEP_ID"]
            }
            Self::Absent(_) => return None,
        };
        let mut hasher = DefaultHasher::new();
        for name in names {
            (name, variables.text(name)).hash(&mut hasher);
        }
        // Another job's socket may have the same number.
        if let (Self::Pmi1, Some(socket)) = (self, pmi1::inherited_socket(variables)) {
            file::metadata(socket).ok()?.ino().hash(&mut hasher);
        }
        Some(hasher.finish())
    }

    pub(super) fn join(
        self,
        variables: &Variables,
        config: &Config,
    ) -> Result<Option<Box<dyn Bootstrap>>> {
        let job = match mpi::join(self, variables, config)? {
            Some(job) => job,
            None => match self {
                Self::Absent(_) => return Ok(None),
                Self::Lamrun => Box::new(Client::connect(variables)?),
                Self::Unsupported(unsupported) => return Err(Error::config(unsupported.refusal())),
                Self::Pmi1 => pmi1::join(variables, config.start_timeout)?,
                Self::Pmix => pmix::join(variables, config.start_timeout)?,
                Self::Torchrun | Self::ByHand => rendezvous::join(&Plan::read(variables)?, config)?,
            },
        };
        for fingerprint in Self::present_in(variables).filter_map(|one| one.fingerprint(variables))
        {
            ancestry::take(fingerprint).cannot("mark this process as a PE")?;
        }
        Ok(Some(job))
    }

    pub(super) fn describe(self, variables: &Variables) -> String {
        let plan = || match Plan::read(variables) {
            Ok(plan) => plan.to_string(),
            Err(error) => format!("a program would fail: {error}"),
        };
        match self {
            Self::Lamrun => format!("lamrun, because {LAUNCHER_VARIABLE} is set"),
            Self::Torchrun => {
                format!("torchrun, because {} is set; {}", rendezvous::RUN_ID, plan())
            }
            Self::Pmi1 => "PMI-1, because PMI_FD names an open socket".into(),
            Self::Pmix => {
                format!("PMIx through {}, because PMIX_RANK is set", pmix::library_name(variables))
            }
            Self::ByHand => {
                format!("by hand, because RANK or its companions are set; {}", plan())
            }
            Self::Unsupported(unsupported) => {
                format!("unusable; a program would fail: {}", unsupported.refusal())
            }
            Self::Absent(reason) => format!("none, because {reason}"),
        }
    }
}

impl Unsupported {
    fn refusal(self) -> String {
        let Self { marker, problem, .. } = self;
        format!(
            "{marker} is set, but {problem} \
             ({LAUNCHER_VARIABLE}={NO_LAUNCHER} makes each process a job of its own)"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choice(words: &str) -> String {
        let variables = Variables::of(words);
        Launcher::choose(&variables, |_| false).describe(&variables)
    }

    #[test]
    fn the_innermost_launcher_wins() {
        let mut words = String::new();
        for (more, expected) in [
            ("SLURM_PROCID=0 SLURM_NTASKS=2 RANK=", "none"),
            ("SLURM_STEP_NUM_TASKS=1", "none"),
            ("SLURM_STEP_NUM_TASKS=2", "unusable"),
            ("RANK=0 WORLD_SIZE=2", "by hand"),
            ("PMIX_RANK=0 PMI_FD=1000000 PMI_RANK=0", "PMIx"),
            ("TORCHELASTIC_RUN_ID=a", "torchrun"),
            ("LAMELLAR_LAUNCHER=socket", "lamrun"),
            ("LAMELLAR_LAUNCHER=None", "none"),
        ] {
            words = format!("{words} {more}");
            assert!(choice(&words).starts_with(expected), "{words}: {}", choice(&words));
        }
    }

    #[test]
    fn half_of_a_launcher_is_an_error_and_a_stray_name_is_nothing() {
        for words in [
            "PMI_RANK=1 PMI_SIZE=2 PMI_FD=1000000",
            "PMI_PORT=host:1",
            "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2",
            "WORLD_SIZE=2 MASTER_ADDR=host",
        ] {
            assert!(choice(words).contains("would fail"), "{words}: {}", choice(words));
        }
        for words in ["RANK=captain", "WORLD_SIZE=8", "MASTER_ADDR=host MASTER_PORT=1"] {
            assert!(choice(words).starts_with("none"), "{words}: {}", choice(words));
        }
    }

    #[test]
    fn crays_launchers_are_named() {
        for words in ["PALS_RANKID=0", "PALS_RANKID=0 PMI_RANK=0 PMI_SIZE=2 SLURM_STEP_NUM_TASKS=2"]
        {
            assert!(choice(words).contains("use `srun --mpi=pmi2`"), "{words}: {}", choice(words));
        }
        assert!(choice("ALPS_APP_PE=3").contains("`aprun`"));
        assert!(choice("PALS_RANKID=0 PMIX_RANK=0").starts_with("PMIx"));
    }

    #[test]
    fn a_job_of_one_and_the_shell_of_srun_claim_no_rank() {
        for words in [
            "PMIX_RANK=0 OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1",
            "PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.1.0 SLURM_STEP_NUM_TASKS=1",
            "SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=0 SLURM_PTY_PORT=1",
        ] {
            assert!(choice(words).starts_with("none"), "{words}: {}", choice(words));
        }
        assert!(
            choice("PMIX_RANK=0 PMIX_NAMESPACE=prte SLURM_STEP_NUM_TASKS=1").starts_with("PMIx")
        );
    }

    #[test]
    fn only_the_variables_that_an_ancestor_took_are_ignored() {
        let inherited = "PMIX_NAMESPACE=a PMIX_RANK=0 SLURM_STEP_NUM_TASKS=2";
        let parent = Variables::of(inherited);
        let marks: Vec<_> =
            Launcher::present_in(&parent).filter_map(|one| one.fingerprint(&parent)).collect();
        let choose = |more| {
            let variables = Variables::of(&format!("{inherited} {more}"));
            Launcher::choose(&variables, |mark| marks.contains(&mark))
        };
        assert!(matches!(choose(""), Launcher::Absent(_)));
        assert_eq!(choose("PMIX_NAMESPACE=b"), Launcher::Pmix);
        assert_eq!(choose("RANK=0 WORLD_SIZE=2"), Launcher::ByHand);
    }
}
