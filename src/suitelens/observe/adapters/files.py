"""Adapters for the filesystem: the standard library's calls, and libraries that open files in native code."""

import os
from typing import Any

from suitelens.observe.call_stack import find_calling_frame
from suitelens.observe.detectors import (
    Access,
    ArgumentSelector,
    Detector,
    describe_file_access,
    detect_file_use,
    select_argument,
)
from suitelens.observe.interceptors import Interceptor, LoadInterceptor

WRITE_FLAGS = os.O_WRONLY | os.O_RDWR


def _describe_open(path: object, mode: str | None, flags: int) -> Access | None:
    # Without `mode`, this is `os.open()`. That has an adapter instead, because its event omits `dir_fd`.
    if not mode or (mode, flags) == ("rb", 0):  # The interpreter looks for the source line of a syntax error.
        return None
    return describe_file_access("write" if flags & WRITE_FLAGS else "read", path)


def _describe_os_open(path: object, flags: int, *_: object, dir_fd: int | None = None, **__: object) -> Access | None:
    return describe_file_access("write" if flags & WRITE_FLAGS else "read", path, dir_fd=dir_fd)


def _describe_stat(path: object, *_: object, dir_fd: int | None = None, **options: Any) -> Access | None:
    return describe_file_access("check", path, dir_fd=dir_fd, follows_links=options.get("follow_symlinks", True))


def _describe_entry_access(action: str, *paths: object, dir_fd: int | None) -> Access | None:
    return describe_file_access(action, *paths, dir_fd=dir_fd, follows_links=False)


def _describe_lstat(path: object, *, dir_fd: int | None = None) -> Access | None:
    action = "resolve" if "realpath" in find_calling_frame().f_code.co_name else "check"
    return _describe_entry_access(action, path, dir_fd=dir_fd)


def _detect_write(get_destination: ArgumentSelector) -> Detector:
    return detect_file_use(get_destination, "write")


def _describe_hdf5_open(_file: object, name: object, mode: str = "r", *_: object, **options: object) -> Access | None:
    in_memory = options.get("driver") == "core" and options.get("backing_store") is False and mode != "r"
    return None if in_memory else describe_file_access("read" if mode == "r" else "write", name)


def _describe_netcdf_open(
    _dataset: object, filename: object, mode: str = "r", *_: object, **options: object
) -> Access | None:
    in_memory = options.get("memory") is not None or (options.get("diskless") and mode != "r")
    return None if in_memory else describe_file_access("read" if mode == "r" else "write", filename)


def _get_ca_locations(
    _context: object, cafile: object = None, capath: object = None, *_: object, **__: object
) -> object:
    return [cafile, capath]


def _get_arrow_source(*args: object, **kwargs: Any) -> object:
    """Return the path argument if `filesystem` is local. Other filesystems are remote, or open files through Python."""
    is_local = type(kwargs.get("filesystem")).__name__ in ("NoneType", "LocalFileSystem")
    return select_argument(1, "source", "path_or_paths", "where")(*args, **kwargs) if is_local else None


def _get_arrow_path(filesystem: object, path: object, *_: object, **__: object) -> object:
    return path if type(filesystem).__name__ == "LocalFileSystem" else None


AUDIT_EVENTS: dict[str, Detector] = {
    "open": _describe_open,
    "os.{listdir,scandir}": lambda path: describe_file_access("list", "." if path is None else path),
    "os.chdir": lambda path: describe_file_access("enter", path),
    "os.mkdir": lambda path, _mode, dir_fd: describe_file_access("create", path, dir_fd=dir_fd),
    "os.{remove,rmdir}": lambda path, dir_fd: _describe_entry_access("remove", path, dir_fd=dir_fd),
    "os.rename": lambda old, new, *dir_fds: _describe_entry_access("rename", old, new, dir_fd=max(dir_fds)),
    "os.link": lambda source, link, *dir_fds: describe_file_access("link", source, link, dir_fd=max(dir_fds)),
    "os.symlink": lambda _target, link, dir_fd: _describe_entry_access("create", link, dir_fd=dir_fd),
    "os.truncate": lambda path, _length: describe_file_access("write", path),
    "os.{chmod,chown,utime}": lambda path, *rest: describe_file_access("change", path, dir_fd=rest[-1]),
    "os.{get,list}xattr": _describe_stat,
    "os.{set,remove}xattr": lambda path, *_: describe_file_access("change", path),
}

_get_source = select_argument(0, "source", "input_file", "path", "file", "filename")
_get_method_path = select_argument(1, "file", "path", "filename")

ADAPTERS: dict[str, Interceptor | Detector] = {
    "os:open": _describe_os_open,
    "os:{stat,access,statvfs,pathconf}": _describe_stat,
    "os:{lstat,readlink}": _describe_lstat,
    "os:{mkfifo,mknod}": lambda path, *_, dir_fd=None, **__: describe_file_access("create", path, dir_fd=dir_fd),
    "ssl:SSLContext.load_cert_chain": detect_file_use(select_argument(1, "certfile")),
    "ssl:SSLContext.load_dh_params": detect_file_use(select_argument(1)),
    "ssl:SSLContext.load_verify_locations": detect_file_use(_get_ca_locations),
    # These are native on Windows, and call `os.stat` elsewhere.
    **({"ntpath:{exists,lexists,isdir,isfile,islink}": _describe_stat} if os.name == "nt" else {}),
    "pyfakefs.fake_filesystem:FakeFilesystem.add_real_{file,directory,symlink,paths}": detect_file_use(
        select_argument(1, "source_path", "path_list")
    ),
    # Templates and translations. `LIBRARY_POLICIES` ignores their files.
    "django.template.loaders.base:Loader.get_template": LoadInterceptor(),
    "django.utils.translation.trans_real:DjangoTranslation.__init__": LoadInterceptor(),
    "jinja2.loaders:BaseLoader.load": LoadInterceptor(),
    "gettext:GNUTranslations._parse": LoadInterceptor(),
    # XML
    "lxml.etree:parse": detect_file_use(_get_source),
    "lxml.etree:DTD": detect_file_use(_get_method_path),
    "lxml.objectify:parse": detect_file_use(select_argument(0, "f")),
    "lxml.etree:{XMLSchema,RelaxNG,ElementTree}": detect_file_use(select_argument(None, "file")),
    "lxml.etree:_ElementTree.parse": detect_file_use(select_argument(1, "source")),
    "lxml.etree:_ElementTree.{write,write_c14n}": _detect_write(_get_method_path),
    # Tables
    "pyarrow:{memory_map,input_stream}": detect_file_use(_get_source, "open"),
    "pyarrow:OSFile": detect_file_use(_get_method_path, "open"),
    "pyarrow:MemoryMappedFile.create": _detect_write(_get_source),
    "pyarrow:{output_stream,create_memory_map}": _detect_write(_get_source),
    "pyarrow.csv:{read_csv,open_csv}": detect_file_use(_get_source),
    "pyarrow.csv:write_csv": _detect_write(select_argument(1, "output_file")),
    "pyarrow.json:{read_json,open_json}": detect_file_use(_get_source),
    "pyarrow.ipc:{open_file,open_stream}": detect_file_use(_get_source),
    "pyarrow.ipc:{new_file,new_stream}": _detect_write(select_argument(0, "sink")),
    "pyarrow.feather:read_table": detect_file_use(_get_source),
    "pyarrow.feather:write_feather": _detect_write(select_argument(1, "dest")),
    "pyarrow.orc:ORCFile.__init__": detect_file_use(_get_arrow_source),
    "pyarrow.parquet:{ParquetFile.__init__,ParquetDataset.__init__}": detect_file_use(_get_arrow_source),
    "pyarrow.{orc:ORC,parquet:Parquet}Writer.__init__": _detect_write(_get_arrow_source),
    "pyarrow._fs:FileSystem.get_file_info": detect_file_use(_get_arrow_path, "check"),
    "pyarrow._fs:FileSystem.{open_input_file,open_input_stream}": detect_file_use(_get_arrow_path),
    "pyarrow._fs:FileSystem.{open_output_stream,open_append_stream,create_dir}": _detect_write(_get_arrow_path),
    "polars:read_{csv,parquet,ipc,ipc_stream,json,ndjson,avro,parquet_schema,ipc_schema}": detect_file_use(_get_source),
    "polars:read_{excel,ods,lines,parquet_metadata}": detect_file_use(_get_source),
    "polars:scan_{csv,parquet,ipc,ndjson,lines,delta,iceberg}": detect_file_use(_get_source),
    "polars:DataFrame.write_{csv,parquet,ipc,ipc_stream,json,ndjson,avro}": _detect_write(_get_method_path),
    "polars:LazyFrame.sink_{csv,parquet,ipc,ndjson}": _detect_write(_get_method_path),
    "python_calamine:load_workbook": detect_file_use(select_argument(0, "path_or_filelike")),
    "python_calamine:CalamineWorkbook.{from_path,from_object}": detect_file_use(select_argument(1, "path")),
    # Arrays
    "h5py:File.__init__": _describe_hdf5_open,
    "h5py:is_hdf5": detect_file_use(select_argument(0, "fname")),
    "netCDF4:Dataset": _describe_netcdf_open,
    "safetensors:safe_open": detect_file_use(_get_method_path),
    "safetensors:serialize_file": _detect_write(select_argument(1, "filename")),
    # Images and sound
    "cv2:{imread,imreadmulti,imcount,imreadanimation,haveImageReader}": detect_file_use(_get_source),
    "cv2:VideoCapture{,.open}": detect_file_use(_get_method_path),
    "cv2:VideoWriter{,.open}": _detect_write(_get_method_path),
    "cv2:{imwrite,imwritemulti}": _detect_write(_get_source),
    "PIL.ImageFont:FreeTypeFont.__init__": detect_file_use(select_argument(1, "font")),
    "soundfile:SoundFile.__init__": detect_file_use(_get_method_path, "open"),
}
