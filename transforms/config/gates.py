"""The `gates` section of a config."""

from pydantic import Field

from .sections import Fraction, Section


class Gates(Section):
    """Checks that a finished version must pass before `LATEST` is updated. null disables a check."""

    min_train_rows: int | None = Field(default=1, ge=0)
    """The minimum number of rows in train."""
    max_row_drop: Fraction | None = 0.2
    """The maximum relative decrease in kept rows from the previous version. A file that lost all rows counts as
    100%.
    """
    max_dropped: Fraction | None = 0.5
    """The maximum fraction of rows that are empty or filtered by the task."""
    max_filtered: Fraction | None = 0.5
    """The maximum fraction of a source's rows that one of `filters` drops."""
    stable_ids: bool | None = True
    """Whether label ids must keep their meaning, and a tokenizer whose settings are unchanged must stay the same."""
    max_truncated: Fraction | None = None
    """The maximum fraction of rows that are truncated."""
    max_unknown_tokens: Fraction | None = None
    """The maximum fraction of tokens that are the unknown token."""
    max_overlap: Fraction | None = None
    """The maximum fraction of a held-out split's rows that are also in train."""
    max_label_shift: Fraction | None = None
    """The maximum total variation distance between this and the previous version's label distributions."""
    max_length_shift: Fraction | None = None
    """The maximum Kolmogorov-Smirnov distance between this and the previous version's length distributions."""
