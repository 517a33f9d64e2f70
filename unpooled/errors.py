"""Every failure that a user meets: who failed, why, and what to do next."""


class Error(Exception):
    """The message may travel to the analyst, so it never quotes a cell.

    `detail` stays in the log of the party that raised it, and may name lines and values.
    """

    exit_code = 1  # of a program that it ends; docs/command-line.md lists them

    def __init__(self, message: str, *, detail: str = "") -> None:
        super().__init__(message)
        self.detail = detail


class SpecError(Error):
    """A job or a config file asks for something that cannot be done."""

    exit_code = 2


class DataError(Error):
    """A table cannot be used as it is."""

    exit_code = 3


class OverlapError(DataError):
    """The silos share too few ids. Unlike other errors, its message goes to every silo."""


class PolicyError(Error):
    """A party refuses: the job, or its sender, is not allowed."""

    exit_code = 4


class ProtocolError(Error):
    """A peer sent something that the protocol does not allow."""

    exit_code = 5


class StoppedError(Error):
    """The job was cancelled, or another party failed or went away."""

    exit_code = 6


class UnreachableError(StoppedError):
    """The coordinator cannot be reached."""

    exit_code = 7


class StorageError(Error):
    """A disk or a database fails. Once it is mended, the job can be resumed."""

    exit_code = 8


class AuditError(Error):
    """An audit log is damaged, or disagrees with another party's."""
