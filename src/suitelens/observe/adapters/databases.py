"""Adapters for database drivers that do their I/O in native code. See `LIBRARY_POLICIES` for pure-Python drivers."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

from suitelens.observe.detectors import (
    PATH_TYPES,
    URL_SCHEME,
    Access,
    Detector,
    describe_connection,
    detect_file_use,
    select_argument,
)
from suitelens.observe.interceptors import CallInterceptor, ExitCallback, Interceptor
from suitelens.observe.recorder import AccessRecorder
from suitelens.originals import OriginalFunctions
from suitelens.sizes import ResourceType

DUCKDB_READERS = "{read_csv,read_json,read_parquet,from_csv_auto,from_parquet}"
DUCKDB_QUERIES = "{execute,executemany,sql,query,from_query}"
_DSN_QUOTED_VALUE = re.compile(r"'(?:\\.|[^'])*'|\{[^}]*\}")
_DSN_HOST = re.compile(r"(?i)(?:^|[\s;])(?:host|server)\s*=\s*([^\s;]+)")
_SQL_TOKEN = re.compile(r"""(?s)'((?:[^']|'')*+)'|(?<![\w:])[?$:@](\w*+)|--[^\n]*+|/\*.*?\*/""")
"""A string literal, a parameter or a comment."""
_SQL_VALUE = re.compile(r"'(\d+)'")
"""A string literal or a parameter, after `_extract_sql_values` has replaced it with its index."""
_SQL_DATABASE_KEYWORD = re.compile(r"(?i)attach|vacuum")
_SQL_DATABASE_FILE = re.compile(
    r"(?i)\b(?:attach\s+(?:or\s+replace\s+)?(?:database\s+)?(?:if\s+not\s+exists\s+)?|vacuum\s+(?:\w+\s+)?into\s+)'(\d+)'"
)
_SQL_FILE_ARGUMENT = re.compile(
    r"""(?isx) (?: \b(?:read_\w+|\w+_scan|parquet_\w+|sniff_csv|glob)\s*\(\s*
                 | \b(?:im|ex)port\s+database\s+
                 | (?:^|;)\s*copy\s+(?:\(.*\)|[^';(]*(?:\([^';]*\))?)\s*\b(?:from|to)\s+ ) ('\d+'|\[[^\]]*)"""
)
_SQL_TABLE_LIST = re.compile(
    r"(?is)\b(?:from|join|describe|summarize)\b(?=(.*?)(?:\b(?:select|where|on|group|order|limit)\b|;|$))"
)
_SQL_TABLE = re.compile(r"""(?:^|,)\s*(?:'(\d+)'|"([^"]+)"|([\w.]+))""")
_SQL_PARENTHESES = re.compile(r"\([^()]*\)")
_DATA_FILE_NAME = re.compile(r"(?i).+\.(?:[ct]sv|parquet|\w*jsonl?|gz|zst|xlsx|arrow|duckdb)(?:\?.*)?")

_describe_sources = detect_file_use(select_argument(0), "open")
_query_accesses = WeakKeyDictionary[object, Access]()
"""The access that a query makes, by DuckDB or ADBC connection."""
_pending_sqlite_names: dict[int, object] = {}
"""The name of the SQLite database that each thread is opening."""
_sqlite_query_accesses: dict[int, Access | None] = {}
"""Keyed by `id`: a connection does not support weak references. A new one at that address replaces the entry."""


def _describe_database_file(action: str, name: Any) -> Access | None:
    """Describe an access to the database `name`, in SQLite's notation: a path, a `file:` URI or `:memory:`."""
    path, _, query = (OriginalFunctions.fsdecode(name) if isinstance(name, PATH_TYPES) else "").partition("?")
    path = path.removeprefix("file://").removeprefix("file:")
    if not path or path.startswith(":memory:") or "mode=memory" in query or "vfs=memdb" in query:
        return None
    return Access(ResourceType.DATABASE, action, paths=(path,))


def _detect_file_open(product: str, index: int, *keywords: str) -> Detector:
    action, get_name = f"open the {product} database", select_argument(index, *keywords)
    return lambda *args, **kwargs: _describe_database_file(action, get_name(*args, **kwargs))


def _detect_connection(product: str, index: int | None, *keywords: str) -> Detector:
    """Return a detector for a driver that accepts a URL, a `key=value` string, or keyword arguments."""

    def detect_access(*args: object, **kwargs: object) -> Access:
        address = kwargs.get("host") or kwargs.get("server") or select_argument(index, *keywords)(*args, **kwargs)
        if isinstance(address, str) and "=" in address and not URL_SCHEME.match(address):
            # Remove quoted values first: a password may contain `host=`.
            match = _DSN_HOST.search(_DSN_QUOTED_VALUE.sub("", address))
            address = match and match[1]
        return describe_connection(f"connect to {product} at", address, ResourceType.DATABASE)

    return detect_access


def _describe_server_query(product: str, host: str | None, port: int | None = None) -> Access:
    address = host if not host or host.startswith("/") else (host, port)
    return describe_connection(f"query {product} at", address, ResourceType.DATABASE)


def _describe_psycopg_query(receiver: Any, *_: object, **__: object) -> Access:
    connection = getattr(receiver, "connection", receiver)
    return _describe_server_query("PostgreSQL", connection.info.host, connection.info.port)


def _store_sqlite_name(database: object) -> None:
    _pending_sqlite_names[OriginalFunctions.get_thread_id()] = database


def _store_sqlite_connection(connection: object) -> None:
    name = _pending_sqlite_names.pop(OriginalFunctions.get_thread_id(), "")
    _sqlite_query_accesses[id(connection)] = _describe_database_file("query the SQLite database", name)


def _extract_sql_values(statement: str, parameters: Any) -> tuple[str, list[object]]:
    """Return `statement` without comments and with an index for each string and parameter, and their values."""
    if not isinstance(parameters, dict):
        positional_values = parameters if isinstance(parameters, list | tuple) else ()
        parameters = {str(number): value for number, value in enumerate(positional_values, 1)}
    values: list[object] = []
    numbers = map(str, count(1))

    def replace_token(match: re.Match[str]) -> str:
        literal, name = match.groups()
        if literal is None and name is None:
            return " "
        values.append(parameters.get(name or next(numbers)) if literal is None else literal.replace("''", "'"))
        return f"'{len(values) - 1}'"

    return _SQL_TOKEN.sub(replace_token, statement), values


def _find_database_names(statement: str, parameters: object) -> list[object]:
    if not _SQL_DATABASE_KEYWORD.search(statement):
        return []
    text, values = _extract_sql_values(statement, parameters)
    return [values[int(index)] for index in _SQL_DATABASE_FILE.findall(text)]


def _iter_data_files(statement: str, parameters: object) -> Iterator[object]:
    text, values = _extract_sql_values(statement, parameters)
    for index in _SQL_VALUE.findall(" ".join(_SQL_FILE_ARGUMENT.findall(text))):
        value = values[int(index)]
        yield from value if isinstance(value, list) else [value]
    for tables in _SQL_TABLE_LIST.findall(text):
        for index, quoted_name, name in _SQL_TABLE.findall(_SQL_PARENTHESES.sub("", tables)):
            value = values[int(index)] if index else quoted_name or name
            if isinstance(value, str) and _DATA_FILE_NAME.fullmatch(value):
                yield value


def _describe_duckdb_table(*args: object, **kwargs: object) -> Access | None:
    """Describe `table(name)` or `table_function(name, parameters)`, with or without a connection."""
    name, *rest = [value for value in (*args, *kwargs.values()) if isinstance(value, str | list)]
    return _describe_sql_files(f"from {name}(?)", *rest) if rest else _describe_sql_files("from ?", [name])


def _describe_sqlite_query(receiver: Any, statement: str, parameters: object = None, /) -> Access | None:
    """`receiver` is a connection or a cursor."""
    connection_id = id(receiver.connection if hasattr(receiver, "fetchone") else receiver)
    if not _sqlite_query_accesses.get(connection_id):
        for name in _find_database_names(statement, parameters):
            _sqlite_query_accesses[connection_id] = _describe_database_file("query the SQLite database", name)
    return _sqlite_query_accesses.get(connection_id)


def _describe_duckdb_open(database: object = "", *_: object, **__: object) -> Access | None:
    return None if database == ":default:" else _describe_database_file("open the DuckDB database", database)


@dataclass
class _ConnectionInterceptor(CallInterceptor):
    """The call returns a connection: to the database that it names, or to that of its receiver."""

    query_action: str

    def enter_call(self, recorder: AccessRecorder, args: list[Any], kwargs: dict[str, Any]) -> ExitCallback:
        super().enter_call(recorder, args, kwargs)

        def store_access(connection: object) -> None:
            with suppress(Exception):  # The call has failed, or the database is in memory.
                access = self.detector(*args, **kwargs) or _query_accesses[args[0]]
                _query_accesses[connection] = access._replace(action=self.query_action)

        return store_access


class _DuckDBQueryInterceptor(Interceptor):
    """The call, `connection.execute(statement)`, accesses the database and the files that the statement names."""

    def enter_call(self, recorder: AccessRecorder, args: list[Any], kwargs: dict[str, Any]) -> None:
        recorder.record_call(_query_accesses.get, args[:1], {})
        recorder.record_call(_describe_sql_files, args, kwargs)


def _describe_apsw_query(receiver: Any, *_: object, **__: object) -> Access | None:
    return _describe_database_file("query the SQLite database", getattr(receiver, "connection", receiver).filename)


def _describe_sql_files(*args: object, **kwargs: object) -> Access | None:
    """Describe the files that a DuckDB or polars statement names. It is the first string among the arguments."""
    arguments = [*args, kwargs.get("query"), None]
    index, statement = next((index, value) for index, value in enumerate(arguments) if isinstance(value, str))
    parameters = kwargs.get("parameters") or kwargs.get("params") or arguments[index + 1]
    for name in _find_database_names(statement, parameters):
        if access := _describe_duckdb_open(name):
            return access
    return _describe_sources(list(_iter_data_files(statement, parameters)))


AUDIT_EVENTS: dict[str, Detector] = {"sqlite3.connect": _detect_file_open("SQLite", 0)}

METADATA_EVENTS: dict[str, Callable[..., None]] = {
    "sqlite3.connect": _store_sqlite_name,
    "sqlite3.connect/handle": _store_sqlite_connection,
}


ADAPTERS: dict[str, Interceptor | Detector] = {
    # Queries count too: an earlier test may have left the connection open, for example in a pool.
    "sqlite3:{Connection,Cursor}.{execute,executemany,executescript}": _describe_sqlite_query,
    "psycopg:connect": _detect_connection("PostgreSQL", 0, "conninfo"),
    "psycopg:{,Async}Connection.connect": _detect_connection("PostgreSQL", 1, "conninfo"),
    "psycopg:{,Async}Connection.wait": _describe_psycopg_query,
    "psycopg2:connect": _detect_connection("PostgreSQL", 0, "dsn"),
    "psycopg2.extensions:cursor.{execute,executemany,callproc,copy_expert,copy_from,copy_to}": _describe_psycopg_query,
    "psycopg2.extensions:connection": _detect_connection("PostgreSQL", 1, "dsn"),
    "adbc_driver_postgresql:connect": _detect_connection("PostgreSQL", 0, "uri"),
    "adbc_driver_postgresql.dbapi:connect": _ConnectionInterceptor(
        _detect_connection("PostgreSQL", 0, "uri"), "query PostgreSQL at"
    ),
    "MySQLdb.connections:Connection.__init__": _detect_connection("MySQL", 1),
    "MySQLdb.connections:Connection.query": lambda *_: _describe_server_query("MySQL", None),
    "mysql.connector.abstracts:MySQLConnectionAbstract.connect": _detect_connection("MySQL", None),
    "mysql.connector.connection_cext:CMySQLConnection.cmd_query": lambda connection, *_, **__: _describe_server_query(
        "MySQL", connection.server_host, connection.server_port
    ),
    "pymssql:connect": _detect_connection("SQL Server", 0),
    "pymssql:Cursor.{execute,executemany,callproc}": lambda *_, **__: _describe_server_query("SQL Server", None),
    "pyodbc:connect": _detect_connection("a database", 0),
    "pyodbc:{Connection.execute,Cursor.execute,Cursor.executemany}": lambda *_, **__: _describe_server_query(
        "a database", None
    ),
    "duckdb:{connect,DuckDBPyConnection.cursor,DuckDBPyConnection.duplicate}": _ConnectionInterceptor(
        _describe_duckdb_open, "query the DuckDB database"
    ),
    f"duckdb:{DUCKDB_READERS}": detect_file_use(select_argument(0, "path_or_buffer", "file_glob")),
    f"duckdb:DuckDBPyConnection.{DUCKDB_READERS}": detect_file_use(select_argument(1, "path_or_buffer", "file_glob")),
    "duckdb:DuckDBPyRelation.{write,to}_{csv,parquet}": detect_file_use(select_argument(1, "file_name"), "write"),
    f"duckdb:{DUCKDB_QUERIES}": _describe_sql_files,
    f"duckdb:DuckDBPyConnection.{DUCKDB_QUERIES}": _DuckDBQueryInterceptor(),
    "duckdb:{,DuckDBPyConnection.}{table,table_function}": _describe_duckdb_table,
    "polars:{sql,SQLContext.execute}": _describe_sql_files,
    "apsw:Connection{,.as_async}": _detect_file_open("SQLite", 1, "filename"),
    "apsw:{Connection,Cursor}.{execute,executemany}": _describe_apsw_query,
    "adbc_driver_sqlite:connect": _detect_file_open("SQLite", 0, "uri"),
    "adbc_driver_sqlite.dbapi:connect": _ConnectionInterceptor(
        _detect_file_open("SQLite", 0, "uri"), "query the SQLite database"
    ),
    "adbc_driver_manager.dbapi:Cursor.{execute,executemany,executescript,adbc_ingest}": lambda cursor, *_, **__: (
        _query_accesses.get(cursor.connection)
    ),
    "lmdb:Environment": _detect_file_open("LMDB", 1, "path"),
    "lmdb:Environment.begin": lambda environment, *_, **__: _describe_database_file(
        "query the LMDB database", environment.path()
    ),
    "plyvel:DB": _detect_file_open("LevelDB", 1, "name"),
    "plyvel:DB.{get,put,delete,iterator,raw_iterator,write_batch,snapshot}": lambda database, *_, **__: (
        _describe_database_file("query the LevelDB database", database.name)
    ),
    "rocksdict:Rdict": _detect_file_open("RocksDB", 1, "path"),
    "dbm{,.dumb,.gnu,.ndbm}:open": _detect_file_open("dbm", 0, "file"),
}
