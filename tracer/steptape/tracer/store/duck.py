"""The database of one machine: a DuckDB file, open in this process alone."""

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb

from steptape.tracer.errors import UnavailableError
from steptape.tracer.store.base import Dialect
from steptape.tracer.store.database import READ_SECONDS, RejectedError, Result, Row, Transaction, bindable
from steptape.tracer.store.duck_sandbox import check_query
from steptape.tracer.store.sandbox import too_slow

STORAGE_VERSION = "v2.0.0"
NO_EXTENSIONS: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
_FETCH_ROWS = 256


class _Transaction:
    def __init__(self, cursor: duckdb.DuckDBPyConnection) -> None:
        self._cursor = cursor

    def execute(self, sql: str, parameters: Row = ()) -> list[Any]:
        return self._cursor.execute(sql, bindable(parameters)).fetchall()

    def stream(self, sql: str, parameters: Row = ()) -> Result:
        self._cursor.execute(sql, bindable(parameters))
        return Result([column[0] for column in self._cursor.description], self._rows())

    def insert(self, table: str, columns: Sequence[str], rows: Iterable[Row]) -> None:
        with self._cursor.appender(f"internal.{table}", columns=list(columns)) as appender:
            appender.append_rows(rows)

    def _rows(self) -> Iterator[Row]:
        while rows := self._cursor.fetchmany(_FETCH_ROWS):
            yield from rows


class DuckDatabase:
    dialect = Dialect("duckdb")

    def __init__(self, path: Path) -> None:
        self._path = path
        self._root: duckdb.DuckDBPyConnection | None = None
        self._closed = False
        self._opening = threading.Lock()
        self._writing = threading.Lock()

    @contextmanager
    def read(self, seconds: float | None = READ_SECONDS) -> Iterator[Transaction]:
        with self._cursor() as cursor:
            cursor.execute(f"SET max_execution_time = {int((seconds or 0) * 1000)}; BEGIN READ ONLY")
            try:
                yield _Transaction(cursor)
            except duckdb.InterruptException:
                raise too_slow(seconds) from None

    @contextmanager
    def write(self, *, alone: bool = False) -> Iterator[Transaction]:
        with self._writing, self._cursor() as cursor:
            cursor.begin()
            yield _Transaction(cursor)
            cursor.commit()

    @contextmanager
    def sandbox(self, sql: str, seconds: float) -> Iterator[Result]:
        with self.read(seconds) as transaction:
            check_query(transaction, sql)
            yield transaction.stream(sql)

    def reclaim(self) -> None:
        with self._writing, self._cursor() as cursor, suppress(duckdb.TransactionException):
            cursor.execute("CHECKPOINT")

    def close(self) -> None:
        self._closed = True
        self._disconnect(self._root)

    @contextmanager
    def _cursor(self) -> Iterator[duckdb.DuckDBPyConnection]:
        root = None
        try:
            root = self._connection()
            with root.cursor() as cursor:
                yield cursor
        except (duckdb.FatalException, duckdb.InternalException) as error:
            self._disconnect(root)
            raise UnavailableError(f"DuckDB failed and will be reopened: {error}") from None
        except duckdb.OperationalError as error:
            raise UnavailableError(f"DuckDB cannot use {self._path}: {error}") from None
        except (duckdb.Error, OverflowError) as error:
            raise RejectedError(str(error)) from None

    def _connection(self) -> duckdb.DuckDBPyConnection:
        with self._opening:
            if self._closed:
                raise UnavailableError("The store is closed.")
            if self._root is None:
                self._root = self._connect()
            return self._root

    def _connect(self) -> duckdb.DuckDBPyConnection:
        config = {
            **NO_EXTENSIONS,
            "storage_compatibility_version": STORAGE_VERSION,
            "threads": min(os.cpu_count() or 1, 4),
            "memory_limit": "512MB",
            "python_enable_replacements": False,
        }
        root = duckdb.connect(self._path, config=config)
        self._path.chmod(0o600)
        root.execute(
            "SET GLOBAL TimeZone = 'UTC'; SET allowed_configs = ['max_execution_time'];"
            "SET enable_external_access = false; SET lock_configuration = true"
        )
        return root

    def _disconnect(self, root: duckdb.DuckDBPyConnection | None) -> None:
        with self._opening:
            if root is not None and root is self._root:
                self._root = None
                with suppress(duckdb.Error):
                    root.close()
