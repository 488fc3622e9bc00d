//! A Slurm cluster of one node, for a test that has its own network.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};

use tempfile::TempDir;

use super::own_network::ip;
use crate::support::block_until;

pub const PROGRAMS: [&str; 7] =
    ["mungekey", "munged", "slurmctld", "slurmd", "sinfo", "srun", "sbatch"];

pub struct Slurm {
    /// In the order of their start.
    daemons: Vec<Child>,
    folder: TempDir,
}

impl Slurm {
    pub fn start() -> Self {
        // The daemons cannot resolve even 127.0.0.1 while that is the only address.
        ip("address add 127.0.0.2/8 dev lo");
        let mut slurm = Self { daemons: Vec::new(), folder: TempDir::new().unwrap() };
        let dir = slurm.folder.path().display().to_string();
        let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
        let host = host.trim().split('.').next().unwrap();
        let settings = format!(
            "ClusterName=test
            SlurmctldHost={host}(127.0.0.1)
            AuthInfo=socket={dir}/munge.socket
            StateSaveLocation={dir}
            SlurmdSpoolDir={dir}
            SlurmctldPidFile={dir}/slurmctld.pid
            SlurmdPidFile={dir}/slurmd.pid
            ProctrackType=proctrack/linuxproc
            TaskPlugin=task/none
            SelectType=select/cons_tres
            SelectTypeParameters=CR_CPU
            SchedulerParameters=batch_sched_delay=0,sched_interval=1
            SlurmdParameters=config_overrides
            NodeName={host} NodeAddr=127.0.0.1 CPUs=8
            PartitionName=all Nodes=ALL Default=YES MaxTime=3
            "
        );
        fs::write(slurm.file("slurm.conf"), settings).unwrap();

        assert!(slurm.command("mungekey -c -k munge.key").status().unwrap().success());
        slurm.start_daemon(&format!(
            "munged -F -f --key-file={dir}/munge.key --socket={dir}/munge.socket \
             --pid-file={dir}/munge.pid --seed-file={dir}/munge.seed"
        ));
        block_until("munged listens", || slurm.file("munge.socket").exists());
        slurm.start_daemon("slurmctld -D");
        slurm.start_daemon("slurmd -D");
        block_until("the node is idle", || {
            slurm.command("sinfo -h -o %t").output().unwrap().stdout == b"idle\n"
        });
        slurm
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(&self.folder).env("SLURM_CONF", self.file("slurm.conf"));
        command
    }

    fn start_daemon(&mut self, line: &str) {
        let log = File::options().create(true).append(true).open(self.file("log")).unwrap();
        // It dies with this thread, should the test itself be killed.
        let mut command = self.command(&format!("setpriv --pdeathsig KILL {line}"));
        self.daemons.push(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
    }
}

impl Drop for Slurm {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", fs::read_to_string(self.file("log")).unwrap_or_default());
        }
        // A step that is still cleaning up would otherwise wait for the daemons to come back.
        let _ = self.command("timeout 20 sh -c").arg(WAIT_FOR_JOBS).status();
        for daemon in self.daemons.iter_mut().rev() {
            let _ = daemon.kill();
            let _ = daemon.wait();
        }
    }
}

const WAIT_FOR_JOBS: &str = r#"while [ -n "$(squeue -h)" ]; do sleep 0.1; done"#;
