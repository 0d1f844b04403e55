"""A saved fit's file: a zip of one JSON document and NumPy arrays."""

import json
import os
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from metareg._atomic import PathLike, replacing
from metareg._version import __version__
from metareg._words import clip
from metareg.errors import FileError, LimitError
from metareg.storage.values import Encoder, Malformed, decode

FORMAT_VERSION = 3
MAX_UNPACKED = 10 * 2**30
MAX_DOCUMENT = 256 * 2**20
_DOCUMENT = "fit.json"


def _check_size(total: int, document: int, advice: str) -> None:
    if total > MAX_UNPACKED or document > MAX_DOCUMENT:
        raise LimitError(
            f"The saved fit unpacks to {total / 2**30:.1f} GiB, of which {document / 2**20:,.0f} MiB is text; "
            f"the limits are {MAX_UNPACKED // 2**30} GiB and {MAX_DOCUMENT // 2**20} MiB. {advice}"
        )


def write_archive(value: Any, path: PathLike) -> None:
    encoder = Encoder()
    head = {"format": "metareg", "version": FORMAT_VERSION, "written_by": __version__}
    document = json.dumps({**head, "fit": encoder.encode(value)}, allow_nan=False, separators=(",", ":"))
    total = len(document) + sum(array.nbytes + 128 for array in encoder.arrays)
    _check_size(total, len(document), "Save it with data=False.")
    with replacing(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open(_DOCUMENT, "w") as member:
            member.write(document.encode())
        for at, array in enumerate(encoder.arrays):
            with archive.open(f"{at}.npy", "w", force_zip64=array.nbytes > 2**30) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_archive(path: PathLike, build: Callable[[Any, int], Any]) -> Any:
    """``build`` gets the file's values and format version, and raises ``Malformed`` where they are wrong."""
    if not isinstance(path, str | os.PathLike):
        raise FileError(f"Give the file's path, not a {type(path).__name__}.")
    name = os.fspath(path)
    try:
        file = Path(path).expanduser().open("rb")
    except OSError as error:
        raise FileError(f"Cannot read {name}: {error.strerror}.") from None
    try:
        with file, zipfile.ZipFile(file) as archive:
            tree, version, arrays = _read(archive, name)
    except (FileError, LimitError, MemoryError):
        raise
    except Exception as error:  # damage can surface in zipfile, zlib, json or NumPy, as almost anything
        raise _damaged(name, error) from None

    def array(at: int) -> np.ndarray:
        if f"{at}.npy" not in arrays:
            raise Malformed(f"array {at} is missing")
        return arrays.pop(f"{at}.npy")  # each once, or a small file could ask for any amount of memory

    try:
        return build(decode(tree, array), version)
    except Malformed as error:
        raise _damaged(name, error) from None
    except Exception as error:
        raise FileError(
            f"metareg {__version__} could not rebuild the fit in {name} ({type(error).__name__}: {clip(error, 80)}). "
            "The file's checksums hold, so unless it was edited the fault is metareg's. Keep the file, and report this."
        ) from error


def _damaged(name: str, error: Exception) -> FileError:
    return FileError(
        f"{name} is damaged, or was not written by fit.save ({clip(error, 80)}). Copy it again, or save the fit again."
    )


def _read(archive: zipfile.ZipFile, name: str) -> tuple[Any, int, dict[str, np.ndarray]]:
    """The document's tree, its format version, and the arrays by their files' names."""
    total = sum(member.file_size for member in archive.infolist())
    _check_size(total, archive.getinfo(_DOCUMENT).file_size, "It was not written by fit.save; save the fit again.")
    with archive.open(_DOCUMENT) as member:
        document = json.loads(member.read(MAX_DOCUMENT + 1))
    if document["format"] != "metareg" or document["version"] < 1:
        raise Malformed("unknown format")
    if document["version"] > FORMAT_VERSION:
        raise FileError(
            f"{name} comes from a newer metareg ({clip(document.get('written_by'), 20)}, format version "
            f"{document['version']}); this one reads up to version {FORMAT_VERSION}. Upgrade metareg."
        )
    arrays = {}
    for each in set(archive.namelist()) - {_DOCUMENT}:
        with archive.open(each) as member:
            arrays[each] = np.lib.format.read_array(member, allow_pickle=False)
            if member.read(1):  # the checksum is tested only at the end
                raise Malformed("an array is longer than it says")
    return document["fit"], document["version"], arrays
