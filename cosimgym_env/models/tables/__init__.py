"""From a data file to a value for each step: read a `Table`, align it as a `Timeline`, index a `Lookup`."""

from cosimgym_env.models.tables.lookup import MAX_VALUES, Grid, Lookup
from cosimgym_env.models.tables.source import FileModel, Fill
from cosimgym_env.models.tables.table import Array, Table
from cosimgym_env.models.tables.timeline import Timeline

__all__ = ["MAX_VALUES", "Array", "FileModel", "Fill", "Grid", "Lookup", "Table", "Timeline"]
