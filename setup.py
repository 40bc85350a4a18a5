"""Builds the kernels. Everything else about the package is in pyproject.toml."""

import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

KERNELS = Path("src/croupier/_kernels")
# GCC leaves the shuffle's loops scalar below -O3.
FLAGS = ["/O2", "/std:c11"] if sys.platform == "win32" else ["-O3", "-std=c11", "-g0"]


def extension(name, *algorithms):
    return Extension(
        f"croupier._kernels.{name}",
        sources=[f"{KERNELS}/{name}.pyx", *(f"{KERNELS}/{each}.c" for each in algorithms)],
        depends=sorted(map(str, KERNELS.glob("*.h"))),
        include_dirs=[str(KERNELS)],
        define_macros=[("Py_LIMITED_API", "0x030B0000")],
        extra_compile_args=FLAGS,
        py_limited_api=True,
    )


setup(
    ext_modules=cythonize(
        [
            extension("_draws", "shuffle", "hands", "weighted", "mix"),
            extension("_rows", "rows", "pack"),
            extension("_legacy", "legacy"),
        ],
        build_dir="build/cython",
    ),
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
