//! How much more memory the machine and the process's cgroups can give before the kernel kills.

use std::fs;
use std::path::{Path, PathBuf};

/// The files that describe this process's memory, below a root that tests replace.
pub struct System {
    meminfo: PathBuf,
    /// The process's memory cgroup and each one above it.
    cgroups: Vec<Cgroup>,
}

struct Cgroup {
    directory: PathBuf,
    unified: bool,
}

#[derive(Debug, PartialEq)]
pub struct Headroom {
    pub bytes: usize,
    /// What sets the bound: "machine" or "cgroup".
    pub bound_by: &'static str,
}

impl System {
    pub fn discover(root: &Path) -> Self {
        let read = |name| fs::read_to_string(root.join(name)).unwrap_or_default();
        let (memberships, mounts) = (read("proc/self/cgroup"), read("proc/self/mountinfo"));
        let mut cgroups = Vec::new();
        for membership in memberships.lines() {
            let [_, controllers, path] = membership.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
            let unified = controllers.is_empty();
            if (unified || lists_memory(controllers))
                && let Some((mounted, mount_point)) =
                    mounts.lines().find_map(|line| cgroup_mount(line, unified))
            {
                // In a container the mount shows only a subtree, whose top is the container's cgroup.
                let below = Path::new(path).strip_prefix(mounted).unwrap_or(Path::new(""));
                let top = root.join(mount_point.trim_start_matches('/'));
                cgroups.extend(below.ancestors().map(|below| Cgroup { directory: top.join(below), unified }));
            }
        }
        Self { meminfo: root.join("proc/meminfo"), cgroups }
    }

    /// The memory that the process could have in all: the machine's, or its tightest cgroup's.
    pub fn capacity(&self) -> Option<usize> {
        let machine = field(&fs::read_to_string(&self.meminfo).unwrap_or_default(), "MemTotal:");
        self.cgroups.iter().filter_map(Cgroup::limit).chain(machine.map(kibibytes)).min()
    }

    /// Counts free memory, cache that the kernel can drop, and swap. None if no file says.
    pub fn headroom(&self) -> Option<Headroom> {
        let meminfo = fs::read_to_string(&self.meminfo).unwrap_or_default();
        let swap = field(&meminfo, "SwapFree:").map_or(0, kibibytes);
        let machine = field(&meminfo, "MemAvailable:").map(|available| Headroom {
            bytes: kibibytes(available).saturating_add(swap),
            bound_by: "machine",
        });
        let cgroups = self.cgroups.iter().filter_map(|cgroup| cgroup.headroom(swap));
        cgroups
            .map(|bytes| Headroom { bytes, bound_by: "cgroup" })
            .chain(machine)
            .min_by_key(|room| room.bytes)
    }
}

impl Cgroup {
    /// None for a missing file, and for `max`.
    fn number(&self, name: &str) -> Option<usize> {
        fs::read_to_string(self.directory.join(name)).ok()?.trim().parse().ok()
    }

    fn limit(&self) -> Option<usize> {
        self.number(if self.unified { "memory.max" } else { "memory.limit_in_bytes" })
    }

    fn headroom(&self, machine_swap: usize) -> Option<usize> {
        let limit = self.limit()?;
        let stat = fs::read_to_string(self.directory.join("memory.stat")).unwrap_or_default();
        let cache_fields = if self.unified {
            ["inactive_file", "active_file"]
        } else {
            ["total_inactive_file", "total_active_file"]
        };
        let cache = cache_fields.iter().filter_map(|name| field(&stat, name)).fold(0, usize::saturating_add);
        let left =
            |limit: usize, usage| Some(limit.saturating_sub(self.number(usage)?.saturating_sub(cache)));
        if self.unified {
            let used = self.number("memory.swap.current").unwrap_or(0);
            let swap = self.number("memory.swap.max").map_or(usize::MAX, |most| most.saturating_sub(used));
            Some(left(limit, "memory.current")?.saturating_add(swap.min(machine_swap)))
        } else {
            let with_swap = self.number("memory.memsw.limit_in_bytes");
            let with_swap = with_swap.and_then(|limit| left(limit, "memory.memsw.usage_in_bytes"));
            let memory = left(limit, "memory.usage_in_bytes")?;
            Some(memory.saturating_add(machine_swap).min(with_swap.unwrap_or(usize::MAX)))
        }
    }
}

/// The mounted subtree and the mount point, if this line of `mountinfo` is the memory hierarchy.
fn cgroup_mount(line: &str, unified: bool) -> Option<(&str, &str)> {
    let (mount, filesystem) = line.split_once(" - ")?;
    let (mut mount, mut filesystem) = (mount.split(' ').skip(3), filesystem.split(' '));
    let matches = match filesystem.next()? {
        "cgroup2" => unified,
        "cgroup" => !unified && lists_memory(filesystem.nth(1)?),
        _ => false,
    };
    matches.then_some((mount.next()?, mount.next()?))
}

fn lists_memory(controllers: &str) -> bool {
    controllers.split(',').any(|name| name == "memory")
}

fn field(text: &str, name: &str) -> Option<usize> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()? == name).then(|| words.next()?.parse().ok())?
    })
}

fn kibibytes(count: usize) -> usize {
    count.saturating_mul(1024)
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    const MEMINFO: (&str, &str) =
        ("proc/meminfo", "MemTotal: 1000 kB\nMemAvailable: 800 kB\nSwapFree: 100 kB\n");
    const UNIFIED: (&str, &str) =
        ("proc/self/mountinfo", "30 20 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n");

    /// Runs `check` on a system that consists of `files`.
    pub fn with_system<T>(files: &[(&str, &str)], check: impl FnOnce(System) -> T) -> T {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        check(System::discover(root.path()))
    }

    fn room(files: &[(&str, &str)]) -> Option<(usize, &'static str, usize)> {
        with_system(files, |system| {
            system.headroom().map(|room| (room.bytes, room.bound_by, system.capacity().unwrap()))
        })
    }

    #[test]
    fn without_a_cgroup_limit_the_machine_and_its_swap_decide() {
        let unlimited =
            [MEMINFO, UNIFIED, ("proc/self/cgroup", "0::/\n"), ("sys/fs/cgroup/memory.max", "max\n")];
        assert_eq!(room(&unlimited), Some((900 << 10, "machine", 1000 << 10)));
        assert_eq!(room(&[]), None);
    }

    #[test]
    fn the_tightest_version_2_ancestor_decides_with_its_cache_and_swap() {
        let files = [
            MEMINFO,
            UNIFIED,
            ("proc/self/cgroup", "0::/pod/app\n"),
            ("sys/fs/cgroup/pod/app/memory.max", "90000\n"),
            ("sys/fs/cgroup/pod/app/memory.current", "1000\n"),
            ("sys/fs/cgroup/pod/memory.max", "50000\n"),
            ("sys/fs/cgroup/pod/memory.current", "45000\n"),
            (
                "sys/fs/cgroup/pod/memory.stat",
                "anon 30000\nfile 15000\ninactive_file 8000\nactive_file 2000\n",
            ),
            ("sys/fs/cgroup/pod/memory.swap.max", "700\n"),
            ("sys/fs/cgroup/pod/memory.swap.current", "200\n"),
        ];
        assert_eq!(room(&files), Some((5000 + 10000 + 500, "cgroup", 50000)));
    }

    #[test]
    fn a_version_1_container_sees_its_cgroup_at_the_top_of_the_mount() {
        let files = [
            MEMINFO,
            (
                "proc/self/mountinfo",
                "35 30 0:31 /docker/a /sys/fs/cgroup/memory ro master:1 - cgroup cgroup rw,memory\n",
            ),
            ("proc/self/cgroup", "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "50000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "40000\n"),
            ("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 3000\n"),
            ("sys/fs/cgroup/memory/memory.memsw.limit_in_bytes", "60000\n"),
            ("sys/fs/cgroup/memory/memory.memsw.usage_in_bytes", "41000\n"),
        ];
        assert_eq!(room(&files), Some((19000 + 3000, "cgroup", 50000)));
    }
}
