"""Keeps HELICS from breaking the other C++ libraries of a process."""

import ctypes
import logging
import sys

# std::locale::classic(), and std::has_facet<std::num_put<char>>(locale)
_CLASSIC_LOCALE = "_ZNSt6locale7classicEv"
_WRITES_NUMBERS = "_ZSt9has_facetISt7num_putIcSt19ostreambuf_iteratorIcSt11char_traitsIcEEEEbRKSt6locale"


def protect_cpp_runtime() -> None:
    """Set up the locale of the system's libstdc++, which must happen before `helics` is imported.

    The libzmq in HELICS's Linux wheel has a libstdc++ of its own, and shares the indices of its locale's
    facets with the whole process. If it hands them out first, the system's library finds the wrong facets:
    in an FMU, pyarrow or torch, streams then drop numbers, and std::regex throws or crashes.
    """
    if sys.platform != "linux":
        return
    try:
        runtime = ctypes.CDLL("libstdc++.so.6")
    except OSError:
        return  # there is nothing to break
    classic, writes_numbers = runtime[_CLASSIC_LOCALE], runtime[_WRITES_NUMBERS]
    classic.restype, writes_numbers.restype = ctypes.c_void_p, ctypes.c_bool
    if not writes_numbers(ctypes.c_void_p(classic())):
        logging.getLogger("cosimgym_env").warning(
            "Importing helics first has damaged this process's C++ library, so FMUs and Parquet files may "
            "crash it. Import cosimgym_env before helics."
        )
