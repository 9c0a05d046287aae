"""Format the names of features, groups, classes, segments, outputs and sources for display.

Names can be of any type and length. Different names always get different display names, also if
they differ only in type, only in whitespace, or only in a part that shortening would remove.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

from permsel._reporting.fit_statistics import ColumnDiagnostics
from permsel._reporting.formatting import format_count

# Control characters and lone surrogates, which neither XML nor UTF-8 can hold.
_UNPRINTABLE_PATTERN = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")

_MAX_NAME_LENGTH = 36  # leaves most of a figure's width to its axes
# Names that collide at that length show their start, their end and the span in which they differ.
_AFFIX_LENGTH = 12
_MAX_SPAN_LENGTH = 28
_SPAN_CONTEXT_LENGTH = 4  # common characters on each side of the span
_MAX_COLLIDING_NAME_LENGTH = 2 * _AFFIX_LENGTH + _MAX_SPAN_LENGTH + 2  # with two ellipses


class FeatureNameFormatter:
    """Format the names of the columns of X, showing a complete feature group as one feature.

    Names are made distinct among all columns, so a column has the same name wherever it appears.
    """

    def __init__(self, columns: ColumnDiagnostics, *, shorten: bool) -> None:
        groups = columns.feature_groups_
        self.column_names = format_names(columns.labels, shorten=shorten)
        self.group_names = dict(zip(groups, format_names(groups, shorten=shorten), strict=True))
        self._group_sizes = {group: len(members) for group, members in groups.items()}
        self._group_of_column = columns.group_of_column

    def format_features(self, column_indices: Iterable[int]) -> dict[int, str]:
        """Return the display names by column index, in the order of `column_indices`.

        A group whose columns are all in `column_indices` has one entry, at its first column.
        """
        column_indices = list(column_indices)
        group_counts = Counter(self._group_of_column[j] for j in column_indices)
        listed_groups = set()
        names = {}
        for j in column_indices:
            group = self._group_of_column[j]
            if group_counts[group] != self._group_sizes.get(group):
                names[j] = self.column_names[j]
            elif group not in listed_groups:
                listed_groups.add(group)
                size = format_count(self._group_sizes[group], "column")
                names[j] = f"{self.group_names[group]} ({size})"
        return _append_index_to_duplicates(names)


def format_names(names: Iterable[Hashable], *, shorten: bool) -> list[str]:
    """Return a distinct string for each of `names`, on one short line if `shorten` is True."""
    names = list(names)
    single_lines = {index: _collapse_whitespace(name) for index, name in enumerate(names)}
    texts = (
        single_lines.copy()
        if shorten
        else {index: escape_unprintable(str(name)) for index, name in enumerate(names)}
    )
    for indices in _find_collisions(single_lines):
        # The repr shows the type and the whitespace. `str` removes the `np.str_(...)` wrapper.
        for index in indices:
            name = names[index]
            texts[index] = repr(str(name) if isinstance(name, str) else name)
    if shorten:
        texts = _shorten_texts(texts)
    return list(_append_index_to_duplicates(texts).values())


def shorten_text(text: str) -> str:
    """Fit a single value on one short line. Use `format_names` for values that must be distinct."""
    return _truncate_middle(_collapse_whitespace(text), _MAX_NAME_LENGTH)


def escape_unprintable(text: str) -> str:
    """Replace each character that a document cannot hold by its escape sequence."""
    return _UNPRINTABLE_PATTERN.sub(lambda match: repr(match[0])[1:-1], text)


def _collapse_whitespace(name: Hashable) -> str:
    return escape_unprintable(" ".join(str(name).split()))


def _truncate_middle(text: str, max_length: int) -> str:
    if len(text) <= max_length:
        return text
    half_length = max_length // 2
    return f"{text[:half_length]}…{text[1 - half_length :]}"


def _find_collisions(texts: Mapping[int, str]) -> list[list[int]]:
    """Return the keys of each text that occurs more than once."""
    if len(set(texts.values())) == len(texts):
        return []
    indices_by_text = defaultdict(list)
    for index, text in texts.items():
        indices_by_text[text].append(index)
    return [indices for indices in indices_by_text.values() if len(indices) > 1]


def _shorten_texts(texts: Mapping[int, str]) -> dict[int, str]:
    """Remove the middle of long texts, unless that is where they differ from another text."""
    shortened = {index: _truncate_middle(text, _MAX_NAME_LENGTH) for index, text in texts.items()}
    for indices in _find_collisions(shortened):
        colliding_texts = [texts[index] for index in indices]
        shortened.update(zip(indices, _shorten_around_difference(colliding_texts), strict=True))
    return shortened


def _shorten_around_difference(texts: Sequence[str]) -> list[str]:
    """Shorten `texts`, keeping the span between their common prefix and their common suffix."""
    prefix_length = _count_common_prefix(texts) - _SPAN_CONTEXT_LENGTH
    suffix_length = _count_common_prefix([text[::-1] for text in texts]) - _SPAN_CONTEXT_LENGTH
    shortened = []
    for text in texts:
        if len(text) <= _MAX_COLLIDING_NAME_LENGTH:
            shortened.append(text)
            continue
        span = _truncate_middle(text[prefix_length : len(text) - suffix_length], _MAX_SPAN_LENGTH)
        shortened.append(f"{text[:_AFFIX_LENGTH]}…{span}…{text[-_AFFIX_LENGTH:]}")
    return shortened


def _count_common_prefix(texts: Sequence[str]) -> int:
    """Return the number of leading characters that all `texts` share."""
    for position, characters in enumerate(zip(*texts, strict=False)):
        if len(set(characters)) > 1:
            return position
    return min(map(len, texts))


def _append_index_to_duplicates(texts: Mapping[int, str]) -> dict[int, str]:
    """Append its key to each text that is not unique, as the last resort."""
    unique_texts = dict(texts)
    while collisions := _find_collisions(unique_texts):  # a suffix can cause a new collision
        for indices in collisions:
            for index in indices:
                unique_texts[index] += f" [{index}]"
    return unique_texts
