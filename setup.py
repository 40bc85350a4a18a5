"""Builds the kernels. Everything else about the package is in pyproject.toml."""

import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

KERNELS = Path("src/croupier/_kernels")
# GCC leaves the shuffle's loops scalar below -O3.
FLAGS = ["/O2", "/std:c11"] if sys.platform == "win32" else ["-O3", "-std=c11", "-g0"]
DIRECTIVES = {
    "language_level": 3,
    "allow_none_for_extension_args": False,
    "auto_pickle": False,
    "boundscheck": False,
    "cdivision": True,
    "wraparound": False,
}


def extension(binding):
    """A binding includes the headers that it needs, and is linked with any C file of its own."""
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
        compiler_directives=DIRECTIVES,
    ),
    options={"bdist_wheel": {"py_limited_api": "cp311"}, "build_ext": {"parallel": True}},
)
