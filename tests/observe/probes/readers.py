"""Probes of libraries that read and write files. Each row runs in the project, then in a temporary directory."""

# ruff: noqa: RUF061

import importlib
import io
from pathlib import Path

import harness
import pytest

TABLE = 'pyarrow.table({"a": [1]})'
FRAME = 'polars.DataFrame({"a": [1]})'

# The module to import, an expression that writes `path`, and expressions that read it.
FORMATS = {
    "npy": ("numpy", "numpy.ones(2).tofile(path)", ["numpy.fromfile(path)", "numpy.memmap(path)"]),
    "xml": (
        "lxml.objectify",
        "lxml.etree.ElementTree(lxml.etree.Element('a')).write(path)",
        [
            "lxml.etree.parse(path)",
            "lxml.objectify.parse(path)",
            "lxml.etree.ElementTree(file=path)",
            "lxml.etree.ElementTree().parse(path)",
            "list(lxml.etree.iterparse(path))",
            "pytest.raises(lxml.etree.Error, lxml.etree.XMLSchema, file=path)",
            "pytest.raises(lxml.etree.Error, lxml.etree.RelaxNG, file=path)",
            "pytest.raises(lxml.etree.Error, lxml.etree.DTD, path)",
        ],
    ),
    "arrow.csv": (
        "pyarrow.csv",
        f"pyarrow.csv.write_csv({TABLE}, path)",
        [
            "pyarrow.csv.read_csv(path)",
            "pyarrow.csv.open_csv(path)",
            "pyarrow.OSFile(path)",
            "pyarrow.memory_map(path)",
            "pyarrow.input_stream(path)",
            "importlib.import_module('pyarrow.fs').LocalFileSystem().open_input_stream(path)",
        ],
    ),
    "arrow.json": ("pyarrow.json", "pyarrow.output_stream(path).write(b'{}')", ["pyarrow.json.read_json(path)"]),
    "arrow.parquet": (
        "pyarrow.parquet",
        f"pyarrow.parquet.write_table({TABLE}, path)",
        [
            "pyarrow.parquet.read_table(path)",
            "pyarrow.parquet.read_metadata(path)",
            "importlib.import_module('pyarrow.dataset').dataset(path).to_table()",
            "importlib.import_module('pandas').read_parquet(path)",
        ],
    ),
    "arrow.ipc": (
        "pyarrow.ipc",
        f"pyarrow.ipc.new_file(path, {TABLE}.schema).close()",
        ["pyarrow.ipc.open_file(path)"],
    ),
    "feather": (
        "pyarrow.feather",
        f"pyarrow.feather.write_feather({TABLE}, path)",
        ["pyarrow.feather.read_table(path)"],
    ),
    "orc": ("pyarrow.orc", f"pyarrow.orc.write_table({TABLE}, path)", ["pyarrow.orc.ORCFile(path).read()"]),
    **{
        f"polars.{kind}": (
            "polars",
            f"{FRAME}.write_{kind}(path)",
            [f"polars.read_{kind}(path)", f"polars.scan_{kind}([path]).collect()", f"{FRAME}.lazy().sink_{kind}(path)"],
        )
        for kind in ("csv", "parquet", "ipc", "ndjson")
    },
    **{
        f"polars.{kind}": ("polars", f"{FRAME}.write_{kind}(path)", [f"polars.read_{kind}(path)"])
        for kind in ("json", "avro", "ipc_stream")
    },
    "duckdb.csv": (
        "duckdb",
        "duckdb.sql('select 1 as a').write_csv(path)",
        [
            "duckdb.read_csv(path)",
            "duckdb.connect().read_csv(path)",
            """duckdb.sql(f"select * from '{path}'")""",
            """duckdb.connect().execute(f"select * from read_csv('{path}')")""",
        ],
    ),
    "h5": ("h5py", "h5py.File(path, 'w').close()", ["h5py.File(path).close()"]),
    "nc": ("netCDF4", "netCDF4.Dataset(path, 'w').close()", ["netCDF4.Dataset(path).close()"]),
    "safetensors": (
        "safetensors.numpy",
        "safetensors.numpy.save_file({}, path)",
        ["safetensors.numpy.load_file(path)", "safetensors.safe_open(path, 'numpy')"],
    ),
    "png": (
        "cv2",
        "cv2.imwrite(path, importlib.import_module('numpy').zeros((1, 1), 'uint8'))",
        ["cv2.imread(path)", "cv2.VideoCapture(path)"],
    ),
    "wav": ("soundfile", "soundfile.write(path, [0.0], 8000)", ["soundfile.read(path)"]),
    "ttf": ("PIL.ImageFont", "open(path, 'w').close()", ["pytest.raises(OSError, PIL.ImageFont.FreeTypeFont, path)"]),
    "xlsx": (
        "python_calamine",
        "open(path, 'w').close()",
        [
            "pytest.raises(python_calamine.CalamineError, python_calamine.load_workbook, path)",
            "pytest.raises(python_calamine.CalamineError, python_calamine.CalamineWorkbook.from_path, path)",
        ],
    ),
}
STEPS = [(name, step) for name, (_, write, reads) in FORMATS.items() for step in (write, *reads)]


def evaluate_step(name, step, directory):
    package = __import__(FORMATS[name][0])
    path = str(directory / f"probe.{name}")
    eval(step, {package.__name__: package, "path": path, "importlib": importlib, "pytest": pytest})


@pytest.mark.parametrize(("name", "step"), STEPS)
def test_filesystem__in_project(name, step):
    evaluate_step(name, step, harness.DATA)


@pytest.mark.parametrize("name", FORMATS)
def test_none__in_temporary_directory(name, tmp_path):
    for step in (FORMATS[name][1], *FORMATS[name][2]):
        evaluate_step(name, step, tmp_path)


def test_none__content_in_memory():
    import h5py
    import lxml.etree
    import polars
    import pyarrow.csv

    assert polars.read_csv(b"a\n1").height == pyarrow.csv.read_csv(io.BytesIO(b"a\n1")).num_rows == 1
    assert lxml.etree.parse(io.StringIO("<a/>"))
    h5py.File("unsaved", "w", driver="core", backing_store=False).close()


def test_none__library_reads_system_files():
    import psutil

    assert psutil.cpu_count() and psutil.Process().memory_info()


def test_filesystem__system_path_passed_to_library():
    import pandas

    pytest.raises(OSError, pandas.read_csv, "/etc/absent-probe")


def test_filesystem__real_file_in_pyfakefs(fs):
    fs.add_real_file(__file__)


def test_none__django_template():
    from django.template import Context, Engine

    assert Engine(dirs=["data"]).get_template("sample.txt").render(Context())


def test_none__host_name_for_mail():
    from django.core.mail.utils import CachedDnsName

    assert str(CachedDnsName())


QUERIED_FILE = Path(__file__).with_name("queried.csv")
QUERIED_FILE.write_text("a,b\n1,2\n")
DUCKDB_QUERIES = {
    "second parameter": lambda db, path: db.execute("select ?, * from read_csv(?)", ["text", path]),
    "named parameter": lambda db, path: db.execute("select $a, * from read_csv($b)", {"a": "text", "b": path}),
    "numbered parameter": lambda db, path: db.execute("select $1, * from read_csv($2)", ["text", path]),
    "list parameter": lambda db, path: db.execute("from read_csv(?)", [[path]]),
    "list literal": lambda db, path: db.execute(f"from read_csv(['{path}'], delim=',')"),
    "second table": lambda db, path: db.execute(f"select 'a.csv' from range(1) r, '{path}' -- from b.csv"),
    "table": lambda db, path: db.table(path),
    "table function": lambda db, path: db.table_function("read_csv", [path]),
}


def run_duckdb_query(name, path):
    with pytest.importorskip("duckdb").connect() as connection:
        assert DUCKDB_QUERIES[name](connection, str(path)).fetchall()


@pytest.mark.parametrize("name", DUCKDB_QUERIES)
def test_filesystem__duckdb_query(name):
    run_duckdb_query(name, QUERIED_FILE)


@pytest.mark.parametrize("name", DUCKDB_QUERIES)
def test_none__duckdb_query_in_temporary_directory(name, tmp_path):
    (tmp_path / "rows.csv").write_text("a,b\n1,2\n")
    run_duckdb_query(name, tmp_path / "rows.csv")
