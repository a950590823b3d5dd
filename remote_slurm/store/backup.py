"""Copies a store while it is in use."""

import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from remote_slurm.model.errors import StoreError, UsageError
from remote_slurm.store.database import Store


def back_up(store: Store, target: Path) -> None:
    """Write one moment of the store to a new private file, whole or not at all."""
    if os.path.lexists(target):
        raise UsageError(f"{target} already exists. Give the name of a new file.")
    try:
        with tempfile.TemporaryDirectory(prefix=".backup-", dir=target.parent) as folder:
            draft = Path(folder, "draft")
            draft.touch(0o600)
            with closing(sqlite3.connect(draft)) as copy:
                store.connection.backup(copy)
                (verdict,) = copy.execute("PRAGMA integrity_check(1)").fetchone()
            if verdict != "ok":
                raise sqlite3.DatabaseError(verdict.splitlines()[-1])
            with draft.open("rb") as file:
                os.fsync(file.fileno())
            draft.rename(target)
    except OSError as error:
        raise StoreError(f"cannot write {target}: {error.strerror}") from error
    except sqlite3.OperationalError as error:
        raise StoreError(f"cannot write {target}: {error}") from error
    except sqlite3.DatabaseError as error:
        raise StoreError(f"{store.path} is damaged ({error}). No backup was written.") from error
