"""The one way to start, call, watch and end a child process.

child.py       `ChildProcess`: any command, with its output, its death, and an end that leaves nothing
watchdog.py    the program that ends a child whose parent has been killed
cores.py       how many of them can work at the same time
python.py      `PythonProcess`: a child that runs a module of this package, and takes calls
bootstrap.py   the program with which such a child begins
connection.py  the messages between the two, and the loop in which the child answers calls
"""
