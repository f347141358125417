"""The program of every `PythonProcess`. It calls `main(connection)` of a module of this package.

Its arguments are the module's name, the file descriptor of the connection, and "full" or "bare". A bare start
runs no `__init__.py` above the module, and so loads neither NumPy nor Gymnasium.
"""

import os
import socket
import sys
import traceback
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from itertools import accumulate
from pathlib import Path


def main(module: str, fd: int, is_bare: bool) -> None:
    os.set_inheritable(fd, False)
    if is_bare:
        sys.path.append(str(Path(__file__).parents[2]))  # an editable install may rest on a hook of `site`
        for package in accumulate(module.split(".")[:-1], "{}.{}".format):
            spec = find_spec(package)
            assert spec
            sys.modules[package] = module_from_spec(spec)
    from cosimgym_env.processes.connection import Connection

    import_module(module).main(Connection(socket.socket(fileno=fd)))


if __name__ == "__main__":
    try:
        main(sys.argv[1], int(sys.argv[2]), sys.argv[3] == "bare")
    except BaseException:
        # Python's own exit would leave HELICS in order, and other federates would step on with stale values.
        try:
            traceback.print_exc()
        finally:
            os._exit(1)
