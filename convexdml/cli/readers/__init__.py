"""From a user's file to numbers: a file is read as a `Table`, from which a `Dataset` is taken."""

from convexdml.cli.readers._dataset import Dataset, Schema, matched_dataset, training_dataset
from convexdml.cli.readers._embeddings import Embeddings, read_embeddings
from convexdml.cli.readers._matrices import sample_in_memory
from convexdml.cli.readers._qrels import Qrels, read_qrels
from convexdml.cli.readers._tuples import Tuples, read_tuples
from convexdml.tables._readers.formats import read_table
from convexdml.tables._readers.table import InputError, ReadOptions, Table, listing, unique_names

__all__ = [
    "Dataset",
    "Embeddings",
    "InputError",
    "Qrels",
    "ReadOptions",
    "Schema",
    "Table",
    "Tuples",
    "listing",
    "matched_dataset",
    "read_embeddings",
    "read_qrels",
    "read_table",
    "read_tuples",
    "sample_in_memory",
    "training_dataset",
    "unique_names",
]
