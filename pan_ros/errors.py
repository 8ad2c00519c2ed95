"""The errors that the command and the node report without a traceback."""


class PanError(ValueError):
    """Base class of the errors that a user can correct. The message names the cause and the remedy."""


class ConfigurationError(PanError):
    """A setting, flag, model name or path is invalid."""


class InvalidFrameError(PanError):
    """One frame, or the message that carries it, cannot be processed. Later frames may be valid."""


class FileFormatError(PanError):
    """A model, label, bag or video file is damaged, or is not in the expected format."""


class DownloadError(PanError):
    """A named model could not be downloaded."""
