//! What the profiler records, and where it writes.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::error::{Error, Result};
use crate::files::local_path;
use crate::parameters::{Pairs, Parameters};

choices! { enum Process { Server = "server", Worker = "worker" } }

parameters! {
    struct Given {
        profile_all: bool = false,
        profile_symbolic: bool = true,
        profile_imperative: bool = true,
        profile_memory: bool = true,
        profile_api: bool = true,
        filename: String = USUAL_FILE.into(),
        continuous_dump: bool = true,
        dump_period: f32 = 1.0,
        aggregate_stats: bool = false,
        profile_process: Process = Process::Worker,
    }
}

const USUAL_FILE: &str = "profile.json";

pub struct Settings {
    pub symbolic: bool,
    pub imperative: bool,
    pub memory: bool,
    pub api: bool,
    pub aggregates: bool,
    /// How often events go to the file without being asked for.
    pub period: Option<Duration>,
    path: Option<PathBuf>,
}

impl Settings {
    pub const DEFAULT: Self = Self {
        symbolic: true,
        imperative: true,
        memory: true,
        api: true,
        aggregates: false,
        period: Some(Duration::from_secs(1)),
        path: None,
    };

    pub fn parse(pairs: Pairs) -> Result<Self> {
        let given = Given::parse(pairs)?;
        if given.profile_process == Process::Server {
            return Err(Error::not_implemented("there is no parameter server to profile"));
        }
        let Ok(period) = Duration::try_from_secs_f32(given.dump_period) else {
            bail!("dump_period is {}, but must be a number of seconds", given.dump_period)
        };
        let [symbolic, imperative, memory, api] =
            [given.profile_symbolic, given.profile_imperative, given.profile_memory, given.profile_api]
                .map(|is_on| is_on || given.profile_all);
        let (period, path) =
            (given.continuous_dump.then_some(period), local_path(given.filename.as_bytes())?);
        Ok(Self {
            symbolic,
            imperative,
            memory,
            api,
            aggregates: given.aggregate_stats,
            period,
            path: Some(path.into()),
        })
    }

    pub fn path(&self) -> &Path {
        self.path.as_deref().unwrap_or(Path::new(USUAL_FILE))
    }
}
