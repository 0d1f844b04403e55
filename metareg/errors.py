"""The errors and warnings that metareg raises."""


class MetaregError(ValueError):
    """Base of every error that metareg raises on purpose."""


class FormulaError(MetaregError):
    """The formula cannot be read, or names something that does not exist."""


class DataError(MetaregError):
    """The data cannot be used as they are."""


class OptionError(MetaregError):
    """An argument has a value that makes no sense, or asks for what this fit cannot give."""


class LimitError(MetaregError):
    """The request is past a stated limit, and was refused before any work."""


class FileError(MetaregError):
    """A file cannot be read or written."""


class MetaregWarning(UserWarning):
    """Base of every warning that metareg gives."""


class ConvergenceWarning(MetaregWarning):
    """A solver stopped before it reached the tolerance."""
