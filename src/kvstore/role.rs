//! What a launcher for MXNet's parameter server has started this process as.

use crate::error::{Error, Result, quoted};
use crate::parameters::Pairs;
use crate::sync::Lock;

/// A role that the program has set, in place of the environment's.
static CHOSEN: Lock<Option<Role>> = Lock::new(None);

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Worker,
    Server,
    Scheduler,
}

impl Role {
    const SETTING: &str = "DMLC_ROLE";

    fn named(name: &str) -> Self {
        match name {
            "server" => Self::Server,
            "scheduler" => Self::Scheduler,
            _ => Self::Worker,
        }
    }

    pub fn current() -> Self {
        let inherited =
            || Self::named(&std::env::var_os(Self::SETTING).unwrap_or_default().to_string_lossy());
        CHOSEN.lock().unwrap_or_else(inherited)
    }

    pub fn choose(settings: Pairs) {
        let given = settings.iter().rfind(|setting| setting.0 == Self::SETTING);
        CHOSEN.replace(given.map(|setting| Self::named(setting.1)));
    }

    /// A server or a scheduler may make a distributed store, and then has nothing to do. With one, each worker would
    /// silently train alone.
    pub(super) fn check_distributed(kind: &str) -> Result<()> {
        if Self::current() != Self::Worker {
            return Ok(());
        }
        let count = std::env::var("DMLC_NUM_WORKER").ok().filter(|count| count.parse::<u32>().is_ok());
        Err(Error::not_implemented(format!(
            "the key-value store {} needs MPI and the Python package, since there is no parameter server. Start the \
             workers with `mpiexec -n {} mxkeel run PROGRAM.py`, or use 'local' or 'device'.",
            quoted(kind),
            count.as_deref().unwrap_or("N")
        )))
    }
}
