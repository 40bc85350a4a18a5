"""Builds the kernels. Everything else about the package is in pyproject.toml."""

import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

KERNELS = Path("src/croupier/_kernels")
# GCC leaves the shuffle's loops scalar below -O3.
FLAGS = ["/O2", "/std:c11"] if sys.platform == "win32" else ["-O3", "-std=c11", "-g0"]


def extension(binding):
    """`_rows.pyx` binds `rows.h`, and is built with each C file that includes it."""
    header = f'#include "{binding.stem[1:]}.h"'
    algorithms = [each for each in sorted(KERNELS.glob("*.c")) if header in each.read_text()]
    return Extension(
        f"croupier._kernels.{binding.stem}",
        sources=[each.as_posix() for each in (binding, *algorithms)],
        depends=sorted(map(str, KERNELS.glob("*.h"))),
        include_dirs=[str(KERNELS)],
        define_macros=[("Py_LIMITED_API", "0x030B0000")],
        extra_compile_args=FLAGS,
        py_limited_api=True,
    )


setup(
    ext_modules=cythonize(
        [extension(binding) for binding in sorted(KERNELS.glob("*.pyx"))],
        build_dir="build/cython",
    ),
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
