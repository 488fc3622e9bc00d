//! A Slurm cluster whose nodes are network namespaces, for a test that has its own network.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};

use tempfile::TempDir;

use super::own_network::{in_own_network, ip};
use crate::support::{are_installed, block_until};

const PROGRAMS: [&str; 8] =
    ["mungekey", "munged", "slurmctld", "slurmd", "sinfo", "srun", "sbatch", "scancel"];
const NUM_NODES: usize = 3;

/// Takes the node's number. Its `eth0` is made once the namespace is there.
const START_NODE: &str = r#"
hostname node$1
until ip link show eth0 >/dev/null 2>&1; do sleep 0.01; done
ip address add 192.0.2.$1/24 dev eth0; ip link set eth0 up; ip link set lo up
exec slurmd -D
"#;

pub struct Slurm {
    /// In the order of their start.
    daemons: Vec<Child>,
    folder: TempDir,
}

impl Slurm {
    pub fn start() -> Self {
        ip("link add switch up type bridge");
        ip("address add 192.0.2.254/24 dev switch");
        let mut slurm = Self { daemons: Vec::new(), folder: TempDir::new().unwrap() };
        let dir = slurm.folder.path().display().to_string();
        let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
        let host = host.trim().split('.').next().unwrap();
        let settings = format!(
            "ClusterName=test
            SlurmctldHost={host}(192.0.2.254)
            AuthInfo=socket={dir}/munge.socket
            StateSaveLocation={dir}
            SlurmdSpoolDir={dir}/%n
            TmpFS={dir}/%n
            SlurmctldPidFile={dir}/slurmctld.pid
            SlurmdPidFile={dir}/%n.pid
            ProctrackType=proctrack/linuxproc
            TaskPlugin=task/none
            SelectType=select/cons_tres
            SelectTypeParameters=CR_CPU
            SchedulerParameters=batch_sched_delay=0,sched_interval=1
            SlurmdParameters=config_overrides
            NodeName=node[1-{NUM_NODES}] NodeAddr=192.0.2.[1-{NUM_NODES}] CPUs=2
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
        fs::write(slurm.file("start-node"), START_NODE).unwrap();
        for node in 1..=NUM_NODES {
            slurm.add_node(node);
        }
        block_until("the nodes are idle", || {
            slurm.command("sinfo -h -o %D%t").output().unwrap().stdout
                == format!("{NUM_NODES}idle\n").as_bytes()
        });
        slurm
    }

    fn add_node(&mut self, node: usize) {
        self.start_daemon(&format!("unshare --net --uts sh -e start-node {node}"));
        let pid = self.daemons.last().unwrap().id();
        let network_of = |process: &str| fs::read_link(format!("/proc/{process}/ns/net")).unwrap();
        block_until("it has a network", || {
            network_of(&pid.to_string()) != network_of("thread-self")
        });
        ip(&format!("link add port{node} type veth peer name eth0 netns {pid}"));
        ip(&format!("link set port{node} master switch up"));
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn command(&self, line: &str) -> Command {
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
        let _ = self.command("scancel --quiet --partition=all").status();
        let _ = self.command("timeout 20 sh -c").arg(WAIT_FOR_JOBS).status();
        for daemon in self.daemons.iter_mut().rev() {
            let _ = daemon.kill();
            let _ = daemon.wait();
        }
    }
}

const WAIT_FOR_JOBS: &str = r#"while [ -n "$(squeue -h)" ]; do sleep 0.1; done"#;

pub fn with_slurm(test: impl FnOnce(&Slurm) + Send) {
    if are_installed(&PROGRAMS) {
        in_own_network(|| test(&Slurm::start()));
    }
}
