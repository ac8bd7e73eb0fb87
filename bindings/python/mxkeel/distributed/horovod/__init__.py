"""What `import horovod.mxnet` gives. Horovod's own plug-in needs MXNet's C++ classes."""

import sys as _sys

from .collectives import *  # noqa: F403
from .compression import *  # noqa: F403
from .functions import *  # noqa: F403
from .processes import *  # noqa: F403
from .reductions import *  # noqa: F403
from .training import *  # noqa: F403

mpi_ops = _sys.modules[__name__]
