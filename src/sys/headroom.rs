//! How much more memory the machine and the process's cgroups can give before the kernel kills.

use std::cmp::Reverse;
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
        let (memberships, mounts) =
            (read(&root.join("proc/self/cgroup")), read(&root.join("proc/self/mountinfo")));
        let mut cgroups = Vec::new();
        for membership in memberships.lines() {
            let [_, controllers, path] = membership.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
            let unified = controllers.is_empty();
            let mounts = mounts.lines().filter_map(|line| cgroup_mount(line, unified));
            // In a container a mount shows only a subtree, whose top is the container's cgroup.
            let views = mounts
                .map(|(mounted, mount_point)| (Path::new(path).strip_prefix(mounted).ok(), mount_point));
            // The best one shows the process's cgroup, and the most of those above it.
            let best = views.min_by_key(|view| Reverse(view.0.map(|below| below.components().count())));
            if let Some((below, mount_point)) = best.filter(|_| unified || lists_memory(controllers)) {
                let below = below.unwrap_or(Path::new(""));
                let top = root.join(mount_point.trim_start_matches('/'));
                cgroups.extend(below.ancestors().map(|below| Cgroup { directory: top.join(below), unified }));
            }
        }
        Self { meminfo: root.join("proc/meminfo"), cgroups }
    }

    /// The memory that the process could have in all: the machine's, or its tightest cgroup's.
    pub fn capacity(&self) -> Option<usize> {
        let machine = field(&read(&self.meminfo), "MemTotal:");
        self.cgroups.iter().filter_map(|cgroup| cgroup.room().limit).chain(machine.map(kibibytes)).min()
    }

    /// Counts free memory, cache that the kernel can drop, and swap. None if no file says.
    pub fn headroom(&self) -> Option<Headroom> {
        let (meminfo, rooms) =
            (read(&self.meminfo), self.cgroups.iter().map(Cgroup::room).collect::<Vec<_>>());
        // One cgroup may bound the swap, and another the memory.
        let swap = field(&meminfo, "SwapFree:").map_or(0, kibibytes);
        let swap = rooms.iter().map(|room| room.swap).fold(swap, usize::min);
        let machine = field(&meminfo, "MemAvailable:").map_or(UNLIMITED, kibibytes).saturating_add(swap);
        let with_swap = |room: &Room| {
            room.memory.saturating_add(if room.swaps_at_limit { swap } else { 0 }).min(room.memory_and_swap)
        };
        let cgroup = rooms.iter().map(with_swap).fold(UNLIMITED, usize::min);
        let (bytes, bound_by) = if cgroup <= machine { (cgroup, "cgroup") } else { (machine, "machine") };
        (bytes < UNLIMITED).then_some(Headroom { bytes, bound_by })
    }
}

const UNLIMITED: usize = usize::MAX;

/// A cgroup's limit on memory, and what is left under each limit that it has.
struct Room {
    limit: Option<usize>,
    memory: usize,
    swap: usize,
    memory_and_swap: usize,
    swaps_at_limit: bool,
}

impl Cgroup {
    /// None for a missing file, and for `max`.
    fn number(&self, name: &str) -> Option<usize> {
        read(&self.directory.join(name)).trim().parse().ok()
    }

    /// What is left under a limit, once the kernel has dropped `cache` bytes.
    fn left(&self, limit: Option<usize>, usage: &str, cache: usize) -> usize {
        limit.map_or(UNLIMITED, |limit| {
            limit.saturating_sub(self.number(usage).unwrap_or(0).saturating_sub(cache))
        })
    }

    fn room(&self) -> Room {
        let stat = || read(&self.directory.join("memory.stat"));
        let sum = |stat: &str, names: [&str; 2]| {
            names.iter().filter_map(|name| field(stat, name)).fold(0, usize::saturating_add)
        };
        if self.unified {
            let limit = self.number("memory.max");
            let cache = limit.map_or(0, |_| sum(&stat(), ["inactive_file", "active_file"]));
            return Room {
                limit,
                memory: self.left(limit, "memory.current", cache),
                swap: self.left(self.number("memory.swap.max"), "memory.swap.current", 0),
                memory_and_swap: UNLIMITED,
                swaps_at_limit: true,
            };
        }
        let stat = stat();
        let cache = sum(&stat, ["total_inactive_file", "total_active_file"]);
        // The statistics also tell the limits of the cgroups above, which the mount may not show.
        let tightest = |own, inherited| self.number(own).into_iter().chain(field(&stat, inherited)).min();
        let limit = tightest("memory.limit_in_bytes", "hierarchical_memory_limit");
        let with_swap = tightest("memory.memsw.limit_in_bytes", "hierarchical_memsw_limit");
        Room {
            limit,
            memory: self.left(limit, "memory.usage_in_bytes", cache),
            swap: UNLIMITED,
            memory_and_swap: self.left(with_swap, "memory.memsw.usage_in_bytes", cache),
            swaps_at_limit: self.number("memory.swappiness") != Some(0),
        }
    }
}

/// Empty for a missing file. Another mount's name may be any bytes.
fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// The mounted subtree and the mount point, if this line of `mountinfo` is the memory hierarchy.
fn cgroup_mount(line: &str, unified: bool) -> Option<(String, String)> {
    let (mount, filesystem) = line.split_once(" - ")?;
    let (mount, mut filesystem) = (mount.split(' ').skip(3), filesystem.split(' '));
    let matches = match filesystem.next()? {
        "cgroup2" => unified,
        "cgroup" => !unified && lists_memory(filesystem.nth(1)?),
        _ => false,
    };
    // The kernel escapes spaces, and the backslashes that systemd puts in names.
    let mut paths = mount.filter(|_| matches).map(|path| path.replace(r"\040", " ").replace(r"\134", r"\"));
    Some((paths.next()?, paths.next()?))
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
pub mod tests {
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

    #[test]
    fn a_version_1_limit_above_the_mount_shows_in_the_statistics() {
        let unlimited = "9223372036854771712\n";
        let with = |stat, swappiness| {
            room(&[
                MEMINFO,
                ("proc/self/mountinfo", "35 30 0:31 /pod/app /memory ro - cgroup cgroup rw,memory\n"),
                ("proc/self/cgroup", "4:memory:/pod/app\n"),
                ("memory/memory.limit_in_bytes", unlimited),
                ("memory/memory.usage_in_bytes", "10000\n"),
                ("memory/memory.memsw.limit_in_bytes", unlimited),
                ("memory/memory.memsw.usage_in_bytes", "11000\n"),
                ("memory/memory.swappiness", swappiness),
                ("memory/memory.stat", stat),
            ])
        };
        let memory = "hierarchical_memory_limit 50000\n";
        assert_eq!(with(memory, "60\n"), Some((40000 + (100 << 10), "cgroup", 50000)));
        assert_eq!(with(memory, "0\n"), Some((40000, "cgroup", 50000)));
        let both = "hierarchical_memory_limit 50000\nhierarchical_memsw_limit 60000\n";
        assert_eq!(with(both, "60\n"), Some((49000, "cgroup", 50000)));
    }

    #[test]
    fn a_version_2_limit_on_swap_holds_whichever_level_bounds_the_memory() {
        let with = |most| {
            room(&[
                MEMINFO,
                UNIFIED,
                ("proc/self/cgroup", "0::/pod/app\n"),
                ("sys/fs/cgroup/pod/app/memory.max", "max\n"),
                ("sys/fs/cgroup/pod/app/memory.swap.max", "0\n"),
                ("sys/fs/cgroup/pod/memory.max", most),
                ("sys/fs/cgroup/pod/memory.current", "1000\n"),
            ])
        };
        assert_eq!(with("50000\n"), Some((49000, "cgroup", 50000)));
        assert_eq!(with("max\n"), Some((800 << 10, "machine", 1000 << 10)));
    }

    #[test]
    fn of_several_mounts_the_one_that_shows_the_most_ancestors_counts() {
        let mounts = r"30 20 0:26 /other /first rw - cgroup2 cgroup2 rw
31 20 0:26 /a\134x2db/app /second rw - cgroup2 cgroup2 rw
32 20 0:26 /a\134x2db /the\040third rw - cgroup2 cgroup2 rw";
        let files = [
            ("proc/self/mountinfo", mounts),
            ("proc/self/cgroup", r"0::/a\x2db/app"),
            ("first/memory.max", "10\n"),
            ("second/memory.max", "max\n"),
            ("the third/memory.max", "50000\n"),
        ];
        assert_eq!(room(&files), Some((50000, "cgroup", 50000)));
    }
}
