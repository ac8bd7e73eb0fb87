"""What `import horovod.mxnet` gives. Horovod's own plug-in needs MXNet's C++ classes."""

from .collectives import *  # noqa: F403
from .processes import *  # noqa: F403
from .training import *  # noqa: F403
