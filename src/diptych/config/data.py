"""Configuration of how a dataset is read, split and validated."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from diptych.config.base import Section

FieldName = Literal[
    "id", "images", "text", "steps", "title", "labels", "ingredients", "image_ingredients", "group", "split", "position"
]
ListFieldName = Literal["images", "steps", "labels", "ingredients"]
Separator = Annotated[str, Field(min_length=1)]

# How R, SQL, NumPy and spreadsheets export a missing value. "None" is not included: it is a valid class or finding.
_MISSING_VALUES = "NA N/A n/a <NA> NULL null \\N NaN nan NaT #N/A #NULL! #VALUE! #REF! #DIV/0! #NAME? #NUM!"


class DataConfig(Section):
    kind: Literal["report", "procedure"] | None = None
    """The model to train. Unset, `text` selects the report model and `steps` the procedure model."""
    columns: dict[FieldName, str] = Field(default_factory=dict)
    """The source column of each field whose header is not recognized: `{id: Exam No, text: Findings}`."""
    ignore_columns: list[str] = Field(default_factory=list)
    """Columns that are never mapped to a field: `[pid]` prevents `pid` from being inferred as the group."""
    metadata: list[str] = Field(default_factory=list)
    """Columns to keep with each record, for filters and slices: `[site, scanner]`. They are logged to MLflow."""
    date_format: str | None = None
    """The `strptime` format of metadata dates that do not start with the year: `%d/%m/%Y`."""
    blank_group: Literal["auto", "fill_down", "none"] = "auto"
    """Whether a blank group is the previous row's, or no group. `auto` means `none`, but fails if it is ambiguous."""
    hash_path_ids: bool = True
    """Replace an id that is an image's path or file name by its hash, since ids are logged to MLflow."""
    encoding: str = "utf-8"
    """The encoding of a text manifest. Chinese Excel saves `gb18030`."""
    sheet: str | None = None
    """The worksheet to read, if several in a workbook contain records."""
    header: list[str] = Field(default_factory=list)
    """The column names of a table that has no header row: `[id, text]`."""
    quoting: Literal["auto", "csv", "none"] = "auto"
    """Whether quotation marks enclose cells, or are part of the text. `auto` fails if a TSV file is ambiguous."""
    missing_values: list[str] = Field(default_factory=_MISSING_VALUES.split)
    """What an unquoted cell of a delimited file, or a cell of a workbook, contains in place of a value."""
    list_separator: Separator | dict[ListFieldName, Separator] | None = None
    """The delimiter between list items within one cell, for all lists or by field: `{labels: ","}`."""
    on_ambiguous_list: Literal["error", "infer"] = "error"
    """`infer` splits labels at commas if any part recurs in another cell, and reads `[0, 1]` as two class names."""
    label_flags: list[str] = Field(default_factory=list)
    """The columns that each flag one class with 0 or 1, or else the class of each position in one-hot labels."""
    image_suffix: str = ""
    """Appended to every image path: `.jpg`. With no images column, a record's image is named after its id."""
    image_root: str | None = None
    """The base directory or URL of image paths, itself relative to the manifest. Unset, the manifest's directory."""
    val_fraction: float = Field(0.1, gt=0, lt=1)
    """The fraction of groups assigned to val, if that split is derived."""
    test_fraction: float = Field(0.2, gt=0, lt=1)
    """The fraction of groups assigned to test, if that split is derived."""
    resplit: bool = False
    """Ignore the dataset's declared splits and derive all three."""
    keep_given_splits: bool = False
    """Keep declared splits even if near-duplicates or a group's variant spellings span them. This inflates scores."""
    on_bad_record: Literal["error", "skip"] = "error"
    """Whether an invalid record fails the run, or is skipped and listed in the lineage."""
    max_skipped_fraction: float = Field(0.05, ge=0, le=1)
    """The maximum fraction of records that may be skipped. It is rounded up to a whole record."""
    expectation_suite: str | None = None
    """The path or URL of a Great Expectations suite in JSON, which validation also runs on the table of records."""

    @classmethod
    def for_stored_records(cls, kind: Literal["report", "procedure"], metadata: Sequence[str] = ()) -> Self:
        """Return the settings that read records which are already mapped and split, and change none of them."""
        return cls(
            kind=kind,
            metadata=list(metadata),
            missing_values=[],
            on_ambiguous_list="infer",
            blank_group="none",
            hash_path_ids=False,
            keep_given_splits=True,
        )

    @field_validator("encoding")
    @classmethod
    def _check_text_encoding(cls, name: str) -> str:
        try:
            "a".encode(name)
        except LookupError:
            raise ValueError(f"{name!r} is not a text encoding. Try utf-8, gb18030, cp1252 or utf-16.") from None
        return name

    @model_validator(mode="after")
    def _check_split_fractions(self) -> Self:
        if self.val_fraction + self.test_fraction >= 1:
            raise ValueError("val_fraction and test_fraction leave nothing to train on. Their sum must be under 1.")
        return self
