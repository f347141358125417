"""From a data file to a value for each step: read a `Table`, align it as a `Timeline`, index a `Lookup`."""

from cosimgym_env.datafiles.file_model import FileModel, Fill
from cosimgym_env.datafiles.lookup import MAX_VALUES, Lookup, StepGrid
from cosimgym_env.datafiles.table import Array, Table
from cosimgym_env.datafiles.timeline import Timeline

__all__ = ["MAX_VALUES", "Array", "FileModel", "Fill", "Lookup", "StepGrid", "Table", "Timeline"]
