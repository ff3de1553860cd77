"""Compiles every Cython module. The rest of the build is declared in pyproject.toml."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

SHARED = "memviz_collectors._cython"  # Cython's own support code, compiled once and not into each module
FLAGS = ["-std=c++17", "-O2", "-g0"]

extensions = [
    Extension(
        ".".join(source.relative_to(root).with_suffix("").parts),
        [str(source)],
        language="c++",
        extra_compile_args=FLAGS,
    )
    for root, package in ((Path(), "memviz"), (Path("collectors"), "memviz_collectors"))
    for source in sorted((root / package).rglob("*.pyx"))
]

setup(
    ext_modules=cythonize(
        [Extension(SHARED, [], extra_compile_args=FLAGS[1:]), *extensions],
        include_path=[".", "collectors"],
        build_dir="build/cython",
        compiler_directives={"auto_pickle": False},
        shared_utility_qualified_name=SHARED,
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
