"""What programs take from `horovod` and `horovod.common`, where Horovod is not installed.

It is apart from `horovod.mxnet`, so that a look for `horovod.torch` doesn't import MXNet.
"""

from __future__ import annotations

__version__ = "0.28.1"


class HorovodInternalError(RuntimeError):
    """Programs catch it, but an exchange that fails raises `MXNetError`, also in Horovod."""


class HostsUpdatedInterrupt(RuntimeError):
    """Only elastic training raises it, which Horovod doesn't have for MXNet."""


class HorovodVersionMismatchError(ImportError):
    """Only a compiled plug-in raises it."""


def extension_available(ext_base_name: str, verbose: bool = False) -> bool:
    return ext_base_name == "mxnet"


def mpi_built(verbose: bool = False) -> bool:
    return True


def gloo_built(verbose: bool = False) -> bool:
    return False


nccl_built = ddl_built = ccl_built = gloo_built
