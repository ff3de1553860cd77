"""Compiles every Cython module. The rest of the build is declared in pyproject.toml."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

extensions = [
    Extension(
        ".".join(source.relative_to(root).with_suffix("").parts),
        [str(source)],
        language="c++",
        extra_compile_args=[] if os.name == "nt" else ["-std=c++17", "-O2", "-g0"],
    )
    for root, package in ((Path(), "memviz"), (Path("collectors"), "memviz_collectors"))
    for source in sorted((root / package).rglob("*.pyx"))
]

setup(
    ext_modules=cythonize(extensions, include_path=[".", "collectors"], build_dir="build/cython"),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
