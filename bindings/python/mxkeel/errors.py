"""The exceptions of the library."""


class _Failure(RuntimeError):
    """Holds the place of the frontend's MXNetError until that has been imported."""


class MXNetError(_Failure):
    """A call failed. Once mxnet is imported, this is a subclass of `mxnet.MXNetError`."""


class OutOfMemoryError(MXNetError, MemoryError):
    """The call changed nothing, and may work after a free or with smaller arrays."""
