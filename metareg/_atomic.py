"""Writing a file so that a failure leaves the old one whole."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from metareg.errors import FileError

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A new file beside ``path``, which takes its place if the block ends well."""
    if not isinstance(path, str | os.PathLike):
        raise FileError(f"Give the file's path, not a {type(path).__name__}.")
    try:
        given = Path(path).expanduser()
        if given.exists() and not given.is_file():  # a pipe or a device is written to, never replaced
            with given.open("wb") as file:
                yield file
            return
        target = given.resolve()
        draft = target.with_name(f".metareg-{secrets.token_hex(6)}.tmp")
        try:
            with draft.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise FileError(f"Cannot write {os.fspath(path)}: {error.strerror or error}.") from None
