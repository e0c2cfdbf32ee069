"""The SQLite file of a recording: its tables, its version, and its errors."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from gputop.util.errors import GputopError, InputError

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"GPUT")
_BUSY_SECONDS = 10
"""How long the recorder and a reader of the same file wait for each other."""

# The default rollback journal keeps all that is committed in the one file. A write-ahead log would not.
_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE frames (at REAL PRIMARY KEY, valid_seconds REAL, first_part INTEGER, last_part INTEGER)
    WITHOUT ROWID;
CREATE TABLE subjects (id INTEGER PRIMARY KEY, kind TEXT, node TEXT);
CREATE TABLE parts (id INTEGER PRIMARY KEY, subject INTEGER, base INTEGER, data BLOB);
CREATE TABLE events (at REAL, event TEXT);
CREATE TABLE departures (at REAL, namespace TEXT, pod TEXT);
COMMIT;
"""


def create_database(path: str) -> sqlite3.Connection:
    """Create an empty recording. Nothing that exists is touched."""
    file = Path(path).expanduser()
    journal = file.with_name(file.name + "-journal") if file.name else file
    try:
        if os.path.lexists(journal):  # SQLite would delete it.
            raise FileExistsError(0, "", str(journal))
        file.touch(exist_ok=False)
    except FileExistsError as error:
        raise InputError(f"{error.filename} exists, and is never overwritten. Choose another name.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be created: {error.strerror}. Check the folder.") from None
    try:
        with writing(path):
            database = _connect(file)
            database.executescript(_SCHEMA)
    except GputopError:
        file.unlink()
        raise
    return database


def open_database(path: str) -> sqlite3.Connection:
    """Open a recording to read it. A write that a crash cut short is rolled back, if the file is writable."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise InputError(f"{path} is not a file. Give one that `gputop record` wrote.")
    with reading(path):
        database = _connect(file)
        try:
            database.executescript("PRAGMA query_only = ON; PRAGMA trusted_schema = OFF")
            _check_format(database, path)
        except BaseException:
            database.close()
            raise
    return database


def _connect(file: Path) -> sqlite3.Connection:
    return sqlite3.connect(
        f"{file.absolute().as_uri()}?mode=rw", _BUSY_SECONDS, check_same_thread=False, uri=True
    )


def _check_format(database: sqlite3.Connection, path: str) -> None:
    [application_id], [version] = (
        database.execute(f"PRAGMA {name}").fetchone() for name in ("application_id", "user_version")
    )
    if application_id != _APPLICATION_ID:
        raise InputError(_not_a_recording(path))
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this gputop reads {FORMAT_VERSION}. Upgrade gputop."
        )
    if database.execute("SELECT 1 FROM sqlite_master WHERE type != 'table'").fetchone():
        raise InputError(_not_a_recording(path))  # A view could run for ever.


def _not_a_recording(path: str) -> str:
    return f"{path} is not a gputop recording. If it is compressed, unpack it first."


def damaged(path: str, cause: object) -> InputError:
    return InputError(
        f"{path} is damaged ({cause}). Copy it again from where it was recorded, as a binary file."
    )


@contextlib.contextmanager
def reading(path: str) -> Iterator[None]:
    """Turn SQLite's errors into ones that name the file and the cause."""
    try:
        yield
    except sqlite3.Error as error:
        name = getattr(error, "sqlite_errorname", "")
        if name == "SQLITE_NOTADB":
            raise InputError(_not_a_recording(path)) from None
        if name.startswith("SQLITE_READONLY"):
            raise InputError(
                f"{path} was cut short in a write. Copy it and {path}-journal to a writable folder."
            ) from None
        if name.startswith(("SQLITE_CANTOPEN", "SQLITE_BUSY", "SQLITE_IOERR")):
            raise InputError(f"{path} cannot be read: {error}. Check its permissions and its disk.") from None
        raise damaged(path, error) from None
    except UnicodeDecodeError:
        raise damaged(path, "its list of tables cannot be read") from None


@contextlib.contextmanager
def writing(path: str) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise GputopError(f"{path} cannot be written: {error}. Check the free space on its disk.") from None
