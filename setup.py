"""The C kernels. Where they cannot be built, the install goes on without them."""

import platform
import sysconfig
from glob import glob

from setuptools import Extension, setup

# Compilers for 64-bit ARM Linux leave out the CRC instruction unless they are asked for it.
ARM = ["-march=armv8-a+crc"] if platform.machine() == "aarch64" else []

kernels = Extension(
    "recordkit.native._kernels",
    ["recordkit/native/kernels.c"],
    libraries=["m"],
    depends=sorted(glob("recordkit/native/*.h")),
    define_macros=[("Py_LIMITED_API", "0x030B0000")],
    # Floats must round as NumPy's do, and their comparisons must be free to be vectorized.
    extra_compile_args=["-O3", "-ffp-contract=off", "-fno-trapping-math", *ARM],
    py_limited_api=True,
    optional=True,
)
jpeg = Extension(  # It needs the headers of libjpeg-turbo.
    "recordkit.native._jpeg",
    ["recordkit/native/jpeg.c"],
    libraries=["jpeg"],
    depends=["recordkit/native/decoder.h", "recordkit/native/tiles.h"],
    define_macros=[("Py_LIMITED_API", "0x030B0000")],
    py_limited_api=True,
    optional=True,
)
if sysconfig.get_config_var("Py_GIL_DISABLED"):
    setup()  # Free-threaded Python lacks the limited API, and setuptools refuses to ask for it.
else:
    setup(ext_modules=[kernels, jpeg], options={"bdist_wheel": {"py_limited_api": "cp311"}})
