//! Divides the usable cores among PEs.

use std::{fs, io};

use rustix::thread::{CpuSet, sched_getaffinity};

/// The CPUs that each PE may run on.
pub(super) fn divide(num_pes: usize) -> io::Result<Vec<CpuSet>> {
    let allowed = sched_getaffinity(None)?;
    let mut cpus: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
    // The hardware threads of a core are seldom numbered in a row, but belong in one share.
    crate::sort_by_number(&mut cpus, |&cpu| {
        let id = |field| u64::from(topology(cpu, field).unwrap_or(0));
        id("physical_package_id") << 32 | id("core_id")
    });
    let set_of = |pe| {
        let mut set = CpuSet::new();
        for &cpu in share(&cpus, pe, num_pes) {
            set.set(cpu);
        }
        set
    };
    Ok((0..num_pes).map(set_of).collect())
}

fn topology(cpu: usize, field: &str) -> Option<u32> {
    let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/{field}");
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

fn share(cpus: &[usize], pe: usize, num_pes: usize) -> &[usize] {
    if num_pes > cpus.len() {
        std::slice::from_ref(&cpus[pe % cpus.len()])
    } else {
        &cpus[pe * cpus.len() / num_pes..(pe + 1) * cpus.len() / num_pes]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(cpus: &[usize], num_pes: usize) -> Vec<&[usize]> {
        (0..num_pes).map(|pe| share(cpus, pe, num_pes)).collect()
    }

    #[test]
    fn every_core_goes_to_exactly_one_pe() {
        assert_eq!(shares(&[2, 3, 4, 8, 9], 3), [&[2][..], &[3, 4], &[8, 9]]);
    }

    #[test]
    fn pes_that_outnumber_the_cores_take_them_in_turn() {
        assert_eq!(shares(&[4, 6], 5), [[4], [6], [4], [6], [4]]);
    }
}
