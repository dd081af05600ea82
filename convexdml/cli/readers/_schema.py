"""What a model remembers of its training file, in order to read other files alike."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Schema:
    """The roles of a file's columns. Its fields are plain JSON.

    Attributes
    ----------
    features : list of str or None
        The features' columns, in the model's order. None for a bare matrix.
    columns : list of str or None
        All columns of the file, by which to place those of a file that has no header.
    has_header : bool
        Whether the names are the file's own, rather than numbers.
    missing : {"drop", "impute", None}
        What was done about gaps.
    medians : list of float or None
        What fills a gap in each feature.
    kept_labels : list of str
        Classes that are spelled like a gap, such as NA.
    first_index : int or None
        The index that svmlight files give to the first feature.
    categories : list of str or None
        The features that are text. Unless it is None, the model takes a table and fills its gaps.
    label_is_number : bool
        Whether the label is a number to predict, and not a class.
    """

    n_features: int
    features: list[str] | None = None
    columns: list[str] | None = None
    has_header: bool = False
    label: str | None = None
    missing: str | None = None
    medians: list[float] | None = None
    kept_labels: list[str] = field(default_factory=list)
    first_index: int | None = None
    categories: list[str] | None = None
    label_is_number: bool = False

    @property
    def measurements(self) -> list[str]:
        """The features that are numbers."""
        return [name for name in self.features or () if name not in (self.categories or ())]
