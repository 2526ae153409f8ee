"""The exceptions that uopd raises."""


class UopdError(RuntimeError):
    """The base of them all."""


class GraphError(UopdError, ValueError):
    """A graph, or the arguments given to its program, are malformed."""


class UnsupportedError(UopdError):
    """The framework asked for something that uopd cannot compile."""


class UnavailableError(UopdError):
    """No daemon answered."""


class CompilerKilledError(UnavailableError):
    """A daemon answers, but something on its machine keeps killing one graph's compile."""


class SessionLostError(UopdError):
    """The worker, or the connection to it, went away and took its buffers with it."""


class SettingsError(UopdError, ValueError):
    """A UOPD_* environment variable, a file that one names, or an option is unusable."""
