"""Probes of database drivers. Where no server runs, a refused connection shows that the driver is detected."""

# ruff: noqa: RUF061

import asyncio
import contextlib
import functools
import importlib
from pathlib import Path

import harness
import pytest


def get_closed_address():
    return dict(zip(("host", "port"), harness.address("closed"), strict=True))


@functools.cache
def get_cached_connection(driver):
    return __import__(driver).connect(harness.endpoint("postgres"))


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
@pytest.mark.parametrize("use", ["first", "later"])
def test_database__cached_connection(driver, use):
    get_cached_connection(driver).cursor().execute("select 1")


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_database__refused_by_postgresql(driver):
    module = __import__(driver)
    pytest.raises(module.OperationalError, module.connect, **get_closed_address())


def test_database__psycopg_async():
    import psycopg

    async def main():
        async with await psycopg.AsyncConnection.connect(harness.endpoint("postgres")) as connection:
            await connection.execute("select pg_sleep(0.15)")

    asyncio.run(main())


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_database__asyncpg_pool_by_host_name(loop):
    import asyncpg

    async def main():
        dsn = harness.endpoint("postgres").replace("127.0.0.1", "localhost")
        async with asyncpg.create_pool(dsn, min_size=2, max_size=2) as pool:
            return await pool.fetchval("select 1")

    assert __import__(loop).run(main()) == 1


def test_database__pg8000():
    import pg8000.native

    port = int(harness.endpoint("postgres").rpartition(":")[2].partition("/")[0])
    with pg8000.native.Connection("probe", "127.0.0.1", "postgres", port) as connection:
        assert connection.run("select 1") == [[1]]


def test_database__adbc_postgresql():
    import adbc_driver_postgresql.dbapi

    adbc_driver_postgresql.dbapi.connect(harness.endpoint("postgres")).close()


@functools.cache
def get_cached_engine(url):
    import sqlalchemy

    return sqlalchemy.create_engine(url)


@pytest.mark.parametrize("use", ["first", "later"])
def test_database__sqlalchemy_pool(use):
    with get_cached_engine("sqlite:///pooled.db").connect() as connection:
        assert connection.exec_driver_sql("select 1").scalar() == 1


def test_none__sqlalchemy_in_memory():
    with get_cached_engine("sqlite://").connect() as connection:
        assert connection.exec_driver_sql("select 1").scalar() == 1


@pytest.mark.parametrize("driver", ["redis", "valkey"])
def test_database__redis_async(driver):
    async def main():
        async with __import__(f"{driver}.asyncio").asyncio.Redis(port=harness.endpoint("redis")) as client:
            return await client.ping()

    assert asyncio.run(main())


def test_none__unused_redis_client():
    import redis

    assert redis.Redis(**get_closed_address())


def test_database__pymysql():
    import pymysql

    pytest.raises(pymysql.OperationalError, pymysql.connect, **get_closed_address())


def test_database__aiomysql():
    import aiomysql

    async def main():
        await aiomysql.connect(**get_closed_address())

    pytest.raises(aiomysql.OperationalError, asyncio.run, main())


def test_database__mysql_connector():
    import mysql.connector

    pytest.raises(mysql.connector.Error, mysql.connector.connect, use_pure=True, **get_closed_address())


mysqlclient_connections = []


def test_database__mysqlclient():
    driver = pytest.importorskip("MySQLdb.connections", reason="mysqlclient has no wheel, and is not installed")
    mysqlclient_connections.append(driver.Connection.__new__(driver.Connection))
    pytest.raises(driver.OperationalError, mysqlclient_connections[0].__init__, **get_closed_address())


def test_database__mysqlclient_query():
    driver = pytest.importorskip("MySQLdb.connections", reason="mysqlclient has no wheel, and is not installed")
    pytest.raises(driver.OperationalError, mysqlclient_connections[0].query, b"select 1")


def test_database__pymssql():
    import pymssql

    pytest.raises(pymssql.Error, pymssql.connect, "127.0.0.1", port=str(harness.endpoint("closed")), login_timeout=1)


def test_database__pyodbc():
    driver = pytest.importorskip("pyodbc", reason="unixODBC is not installed", exc_type=ImportError)
    pytest.raises(driver.Error, driver.connect, "Driver={absent};Server=127.0.0.1")


def test_database__oracledb():
    import oracledb

    pytest.raises(oracledb.Error, oracledb.connect, user="a", password="b", service_name="c", **get_closed_address())


def test_database__pymongo():
    import pymongo

    with pymongo.MongoClient(serverSelectionTimeoutMS=200, **get_closed_address()) as client:
        pytest.raises(pymongo.errors.PyMongoError, client.server_info)


def test_database__pymemcache():
    import pymemcache

    pytest.raises(OSError, pymemcache.Client(harness.address("closed")).get, "key")


def test_database__aiosqlite(tmp_path):
    import aiosqlite

    async def main():
        async with aiosqlite.connect(tmp_path / "a.db") as connection:
            await connection.execute("select 1")

    asyncio.run(main())


def test_database__apsw(tmp_path):
    import apsw

    class Subclass(apsw.Connection):
        pass

    with contextlib.closing(apsw.Connection(str(tmp_path / "a.db"))) as connection:
        assert isinstance(connection, apsw.Connection | None) and issubclass(Subclass, apsw.Connection)


def test_none__apsw_in_memory():
    import apsw

    apsw.Connection(":memory:").close()


def test_database__adbc_sqlite(tmp_path):
    import adbc_driver_sqlite.dbapi

    adbc_driver_sqlite.dbapi.connect(str(tmp_path / "a.db")).close()


@pytest.mark.parametrize("name", ["open", "Environment"])
def test_database__lmdb(name):
    import lmdb

    getattr(lmdb, name)(f"lmdb-{name}").close()


def test_database__leveldb(tmp_path):
    plyvel = pytest.importorskip("plyvel", reason="plyvel has no wheel, and is not installed")
    plyvel.DB(str(tmp_path), create_if_missing=True).close()


def test_database__rocksdb(tmp_path):
    rocksdict = pytest.importorskip(
        "rocksdict", reason="rocksdict cannot be installed on Python 3.15: it has no wheel or sdist"
    )
    rocksdict.Rdict(str(tmp_path)).close()


def test_database__duckdb_attach(tmp_path):
    import duckdb

    with duckdb.connect() as connection:
        connection.execute(f"attach '{tmp_path}/a.duckdb'")


def test_none__duckdb_in_memory():
    import duckdb

    assert duckdb.connect(":memory:").execute("select trim(both 'x' from 'a.b')").fetchone() == ("a.b",)


def test_database__apsw_alternative_constructor(tmp_path):
    import asyncio

    import apsw

    async def open_database():
        await (await apsw.Connection.as_async(str(tmp_path / "a.db"))).aclose()

    asyncio.run(open_database())


def test_database__subclass_of_native_class(tmp_path):
    import apsw

    type("Subclass", (apsw.Connection,), {})(str(tmp_path / "a.db")).close()


@pytest.mark.parametrize(
    "arguments",
    [
        ["from read_text('data/sample.txt')"],
        ["from read_csv(['data/tab*.csv'])"],
        ["from read_csv(?)", ["data/table.csv"]],
        ['select * from "data/table.csv"'],
        ["copy (select 1 from range(1)) to 'exported.txt'"],
    ],
)
def test_filesystem__duckdb_statement(arguments):
    import duckdb

    duckdb.execute(*arguments).fetchall()


def test_none__duckdb_table_in_local_variable():
    import duckdb
    import pyarrow

    prices = pyarrow.table({"name": ["a"]})  # noqa: F841
    assert duckdb.sql("select trim('x' from 'x.y') from prices where name is distinct from 'b'").fetchall() == [(".y",)]


def test_filesystem__polars_statement():
    import polars

    polars.sql("select * from read_csv('data/table.csv')", eager=True)


def query_through_cursor(connection):
    with connection.cursor() as cursor:
        cursor.execute("select 1")


QUERIES_ON_OPEN_CONNECTIONS = {
    "duckdb": ("connect", lambda connection: connection.cursor().execute("select 1").fetchall()),
    "apsw": ("Connection", lambda connection: connection.execute("select 1").fetchall()),
    "adbc_driver_sqlite.dbapi": ("connect", query_through_cursor),
    "lmdb": ("open", lambda environment: environment.begin().abort()),
}
OPEN_CONNECTIONS = {
    name: getattr(importlib.import_module(name), function_name)(str(Path(__file__).with_name(f"open-{name}")))
    for name, (function_name, _) in QUERIES_ON_OPEN_CONNECTIONS.items()
}


@pytest.mark.parametrize("name", OPEN_CONNECTIONS)
def test_database__connection_that_an_import_opened(name):
    QUERIES_ON_OPEN_CONNECTIONS[name][1](OPEN_CONNECTIONS[name])


def test_none__adbc_query_in_memory():
    with importlib.import_module("adbc_driver_sqlite.dbapi").connect() as connection:
        query_through_cursor(connection)


def test_database__adbc_postgresql_open():
    driver = importlib.import_module("adbc_driver_postgresql.dbapi")
    OPEN_CONNECTIONS["adbc"] = driver.connect(harness.endpoint("postgres"))


def test_database__adbc_postgresql_query():
    with OPEN_CONNECTIONS.pop("adbc", None) or pytest.skip("PostgreSQL is not installed") as connection:
        query_through_cursor(connection)


def test_database__leveldb_open(tmp_path):
    plyvel = pytest.importorskip("plyvel", reason="plyvel has no wheel, and is not installed")
    OPEN_CONNECTIONS["plyvel"] = plyvel.DB(str(tmp_path), create_if_missing=True)


def test_database__leveldb_query():
    pytest.importorskip("plyvel", reason="plyvel has no wheel, and is not installed")
    assert OPEN_CONNECTIONS["plyvel"].get(b"key") is None


def test_database__pymssql_query():
    import pymssql

    pytest.raises((pymssql.Error, AttributeError), pymssql.Cursor.__new__(pymssql.Cursor).execute, "select 1")


def test_database__pyodbc_query():
    driver = pytest.importorskip("pyodbc", reason="unixODBC is not installed", exc_type=ImportError)
    pytest.raises(TypeError, driver.Cursor.execute, None, "select 1")  # A cursor needs an ODBC driver.
