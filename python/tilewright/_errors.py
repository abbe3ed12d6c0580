"""The package's exceptions. Each is also the built-in one that a caller would expect."""


class Error(Exception):
    """The base of every exception that the package raises."""


class ArgumentError(Error, ValueError):
    """An argument has a wrong shape, stride, device or value. The message names it."""


class ArgumentTypeError(ArgumentError, TypeError):
    """An argument is missing, or has a wrong type or dtype."""


class UnsupportedError(Error, NotImplementedError):
    """The call is well formed but past a limit, or its device or compiler is absent."""


class CompileError(Error, RuntimeError):
    """The compiler failed."""


class DeviceError(Error, RuntimeError):
    """The driver failed, no kernel passed its self-check, or an earlier call's GPU kernel met a bad index."""


class OutOfMemoryError(Error, MemoryError):
    """The host or the device has too little memory to prepare a plan."""
