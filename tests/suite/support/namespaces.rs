//! Hosts made of network namespaces, joined by a bridge that leads nowhere else.
//!
//! It all lies inside a user namespace, so it needs no root. Each namespace is held by a process
//! that ends with its stdin, so nothing outlives the test, however that ends. The launcher's tests
//! use this file too.

use std::fs;
use std::io::Read;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use super::{block_until, skip};

/// The only kind of address that the hosts have, besides loopback and link-local ones.
#[derive(Clone, Copy, Debug)]
pub enum Family {
    V4,
    V6,
}

/// Hosts `host0`, `host1` and so on, each with an `eth0`.
pub struct Cluster {
    hosts: Vec<Namespace>,
    switch: Namespace,
    family: Family,
    /// Has the launch agent.
    folder: TempDir,
}

impl Cluster {
    /// `None`, after a [`skip`], where namespaces cannot be made.
    pub fn new(num_hosts: usize, family: Family) -> Option<Self> {
        let switch = Namespace::hold(&["unshare", "--user", "--map-root-user", "--net"]);
        let add_bridge = "ip link add switch up type bridge; ip link add spare up type bridge";
        let Some(switch) = switch.filter(|switch| switch.try_run(add_bridge).is_ok()) else {
            skip("user and network namespaces, unshare, nsenter and ip");
            return None;
        };
        let mut cluster =
            Self { hosts: Vec::new(), switch, family, folder: TempDir::new().unwrap() };
        for host in 0..num_hosts {
            cluster.add_host(host);
        }
        for host in 0..num_hosts {
            let port = format!("ip -details link show port{host}");
            block_until("the link is up", || {
                cluster.run_on(host, "ip link show eth0").contains("state UP")
                    && cluster.switch.run(&port).contains("state forwarding")
            });
        }
        let cases = cluster.hosts.iter().enumerate().map(|(host, namespace)| {
            let enter = namespace.entrance().join(" ");
            // libfabric 1.17 reads the kernel's symbols twice in every PE, which is slow.
            let run = "mount --bind /dev/null /proc/kallsyms 2>&-; exec $*";
            format!("host{host}) shift; exec {enter} unshare --mount sh -c \"{run}\";;\n")
        });
        let agent = format!("case $1 in\n{}esac\nexit 255\n", String::from_iter(cases));
        fs::write(cluster.folder.path().join("agent"), agent).unwrap();
        Some(cluster)
    }

    fn add_host(&mut self, host: usize) {
        let enter = self.switch.entrance();
        let command = Vec::from_iter(enter.iter().map(String::as_str).chain(["unshare", "--net"]));
        let namespace = Namespace::hold(&command).unwrap();
        self.switch.run(&format!(
            "ip link add port{host} type veth peer name eth0 netns {}
            ip link set port{host} master switch up",
            namespace.0.id()
        ));
        let options = match self.family {
            Family::V4 => "/24",
            Family::V6 => "/64 nodad",
        };
        namespace.run(&format!(
            "ip address add {}{options} dev eth0; ip link set eth0 up; ip link set lo up",
            self.address(host)
        ));
        self.hosts.push(namespace);
    }

    pub fn num_hosts(&self) -> usize {
        self.hosts.len()
    }

    /// That of `host`'s `eth0`, from a range that is reserved for examples.
    pub fn address(&self, host: usize) -> String {
        match self.family {
            Family::V4 => format!("192.0.2.{}", host + 1),
            Family::V6 => format!("2001:db8::{}", host + 1),
        }
    }

    /// Runs a shell script on `host`, and returns its stdout.
    #[track_caller]
    pub fn run_on(&self, host: usize, script: &str) -> String {
        self.hosts[host].run(script)
    }

    /// From now on packets between `hosts` and the rest vanish, and nothing tells anyone so. It
    /// undoes any earlier cut.
    pub fn cut(&self, hosts: &[usize]) {
        let bridge = |host| if hosts.contains(&host) { "spare" } else { "switch" };
        let plug = |host| format!("link set port{host} master {}\n", bridge(host));
        let moves = String::from_iter((0..self.hosts.len()).map(plug));
        self.switch.run(&format!("printf '{moves}' | ip -batch -"));
    }

    /// Whether [`reject`](Self::reject) works here. If not, this is a [`skip`].
    pub fn has_firewalls(&self) -> bool {
        let works = self.switch.try_run("nft add table inet firewall").is_ok();
        if !works {
            skip("nft");
        }
        works
    }

    /// From now on a firewall answers every TCP packet between `host` and the rest with `answer`,
    /// which is in the words of `nft`.
    pub fn reject(&self, host: usize, answer: &str) {
        // The firewall's own resets must get through.
        let rule = format!("eth0 tcp flags & rst == 0 reject with {answer}");
        let rules = format!(
            "table inet firewall {{
                chain input {{ type filter hook input priority 0; iifname {rule}; }}
                chain output {{ type filter hook output priority 0; oifname {rule}; }}
            }}"
        );
        self.run_on(host, &format!("echo '{rules}' | nft -f -"));
    }

    /// The options with which `lamrun` puts `each` PEs on every host. Its own lines to the hosts do
    /// not cross the bridge.
    pub fn lamrun_options(&self, each: usize) -> [String; 2] {
        let hosts = Vec::from_iter((0..self.hosts.len()).map(|host| format!("host{host}:{each}")));
        [format!("--host={}", hosts.join(",")), format!("--launch-agent={}", self.agent())]
    }

    /// A command that takes a host's name, and then a command to run there.
    pub fn agent(&self) -> String {
        format!("sh {}", self.folder.path().join("agent").display())
    }
}

struct Namespace(Child);

impl Namespace {
    /// Holds the namespaces in which `wrapper` runs a command.
    fn hold(wrapper: &[&str]) -> Option<Self> {
        let mut command = Command::new(wrapper[0]);
        command.args(&wrapper[1..]).args(["sh", "-c", "echo; exec cat"]);
        let mut holder = Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().ok()?);
        holder.0.stdout.as_mut()?.read_exact(&mut [0]).ok()?;
        Some(holder)
    }

    /// A wrapper that runs a command inside.
    fn entrance(&self) -> [String; 5] {
        let target = format!("--target={}", self.0.id());
        ["nsenter", &target, "--user", "--net", "--preserve-credentials"].map(str::to_owned)
    }

    fn try_run(&self, script: &str) -> Result<String, String> {
        let [program, options @ ..] = self.entrance();
        let script = format!("PATH=$PATH:/usr/sbin:/sbin; {script}");
        let output = Command::new(program).args(options).args(["sh", "-ec", &script]).output();
        let output = output.map_err(|error| error.to_string())?;
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }

    #[track_caller]
    fn run(&self, script: &str) -> String {
        self.try_run(script).expect(script)
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
