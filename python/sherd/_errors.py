"""The package's exceptions. Each carries the message of libsherd or of the trainer."""


class Error(Exception):
    """Memory, a disk or a process failed. The other errors are kinds of this one."""


class InvalidError(Error, ValueError):
    """A job, its data, a checkpoint or an argument is wrong, so trying again will not help."""


class DivergedError(Error, ArithmeticError):
    """A loss or a gradient is not finite."""


class UnavailableError(Error, ConnectionError):
    """A server or another trainer did not answer in time."""


class StaleError(Error):
    """A server lost its rows. Open the tables again from their checkpoint."""


class DataWarning(UserWarning):
    """Rows were skipped, or nearly all of a field's values are new to the model."""
