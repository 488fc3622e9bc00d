//! Estimates how much more memory this process can touch before the OOM killer runs.

use std::fs;
use std::path::Path;

/// The files of one version of the memory cgroup.
struct Cgroups {
    /// What precedes this process's group in `/proc/self/cgroup`.
    marker: &'static str,
    mount: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// Lines of `memory.stat` for page cache, which the kernel would give up.
    reclaimable: [&'static str; 2],
}

const VERSIONS: [Cgroups; 2] = [
    Cgroups {
        marker: "0::/",
        mount: "sys/fs/cgroup",
        limit: "memory.max",
        usage: "memory.current",
        reclaimable: ["active_file", "inactive_file"],
    },
    Cgroups {
        marker: ":memory:/",
        mount: "sys/fs/cgroup/memory",
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        reclaimable: ["total_active_file", "total_inactive_file"],
    },
];

/// The least free memory of the host and of this process's cgroups, if any is known.
pub(super) fn headroom() -> Option<u64> {
    headroom_under(Path::new("/"))
}

fn headroom_under(root: &Path) -> Option<u64> {
    let read = |path: &Path| fs::read_to_string(path).unwrap_or_default();
    let mut least =
        number_after(&read(&root.join("proc/meminfo")), "MemAvailable:").map(|kib| kib << 10);
    let membership = read(&root.join("proc/self/cgroup"));
    for version in &VERSIONS {
        let Some((_, own)) = membership.lines().find_map(|line| line.split_once(version.marker))
        else {
            continue;
        };
        for group in Path::new(own).ancestors() {
            let file = |name| read(&root.join(version.mount).join(group).join(name));
            let Ok(limit) = file(version.limit).trim().parse::<u64>() else { continue };
            let Ok(mut usage) = file(version.usage).trim().parse::<u64>() else { continue };
            let statistics = file("memory.stat");
            for name in version.reclaimable {
                usage = usage.saturating_sub(number_after(&statistics, name).unwrap_or(0));
            }
            least = Some(limit.saturating_sub(usage).min(least.unwrap_or(u64::MAX)));
        }
    }
    least
}

fn number_after(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_group_above_the_process_counts() {
        let root = std::env::temp_dir().join(format!("lamellar-headroom-{}", std::process::id()));
        let write = |name: &str, text: &str| {
            fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
            fs::write(root.join(name), text).unwrap();
        };
        write("proc/meminfo", "MemTotal: 900 kB\nMemAvailable:   100 kB\n");
        assert_eq!(headroom_under(&root), Some(102_400));

        write("proc/self/cgroup", "0::/job/step\n");
        write("sys/fs/cgroup/job/step/memory.max", "max\n");
        write("sys/fs/cgroup/job/memory.max", "9000\n");
        write("sys/fs/cgroup/job/memory.current", "5000\n");
        write("sys/fs/cgroup/job/memory.stat", "shmem 7\ninactive_file 200\nactive_file 30\n");
        assert_eq!(headroom_under(&root), Some(4230));

        write("proc/self/cgroup", "4:memory:/old\n0::/job/step\n");
        write("sys/fs/cgroup/memory/old/memory.limit_in_bytes", "800\n");
        write("sys/fs/cgroup/memory/old/memory.usage_in_bytes", "300\n");
        assert_eq!(headroom_under(&root), Some(500));
        fs::remove_dir_all(root).unwrap();
    }
}
