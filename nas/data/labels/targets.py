"""What the labels mean: classes, several labels for a picture, or numbers. The task is inferred only if it is clear."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from unicodedata import normalize

from nas.common.errors import UserError, require
from nas.common.progress import counted
from nas.data.catalog import SEPARATOR, Catalog, Selection
from nas.data.doubt import Doubt
from nas.tasks import CLASSIFICATION, MULTILABEL, REGRESSION

# As R, pandas, SQL and Excel write them. "None" and "unknown" are left alone, since they are common class names.
_MISSING = {"na", "n/a", "nan", "null", "#n/a", "<na>", "?", "\\n", "#value!", "#div/0!", "#ref!"}
_SHORT_WORDS = ("no", "ok", "ng", "up", "on")
_CLASS_TITLE = re.compile(r"label|class|categor|species|breed|diagnos|type|(?<![a-z])id$", re.IGNORECASE)
_LIST_SEPARATORS = ("|", ";", ",", " ")
_MANY_VALUES = 20
IF_QUANTITIES = {"--task regression": "if they are quantities"}
IF_CLASSES = {"--task classification": "if they name classes"}
IF_SEVERAL = {"--task multilabel": "if a picture can have several labels"}
_LARGEST_TARGET = 1e30  # they are trained on in fp32


def joined(labels: Iterable[str]) -> str:
    return SEPARATOR.join(sorted(set(labels))) or SEPARATOR


def parts(label: str) -> list[str]:
    return [part for part in label.split(SEPARATOR) if part]


def is_missing(label: str) -> bool:
    return label.lower() in _MISSING


def one_spelling(labels: Iterable[str]) -> tuple[dict[str, str], list[Doubt]]:
    """Merge `Cat`, `cat.` and `cat` under the commoner spelling. Symbols keep their case: `Co` is not `CO`."""
    commonest: dict[str, str] = {}

    def key(label: str) -> str:
        is_symbol = len(label) <= 2 and label.casefold() not in _SHORT_WORDS
        return label if is_symbol else " ".join(normalize("NFKC", label).casefold().removesuffix(".").split())

    spelling = {label: commonest.setdefault(key(label), label) for label, _ in Counter(labels).most_common()}
    respelled = [odd for odd in spelling if odd != spelling[odd]]
    return spelling, [Doubt(f"the label {odd!r} is read as {spelling[odd]!r}") for odd in respelled[:5]]


def has_several_labels(rows: Sequence[Sequence[str]], what: str, lines: Sequence[int] = ()) -> bool:
    """For columns of ones and zeros. A few rows with two marks are more likely slips than a multi-label task."""
    several = [place for place, row in enumerate(rows) if len(row) > 1]
    if several and len(several) < max(3, 0.03 * len(rows)):
        where = f"line {lines[several[0]]}" if lines else f"row {several[0]}"
        marks = " and ".join(rows[several[0]])
        raise Doubt(
            f"{what}, {where} marks {marks}, which may be a slip, since most pictures have one class", IF_SEVERAL
        )
    return bool(several)


def with_task(catalog: Catalog, task: str | None) -> Catalog:
    """With its task settled, and without the pictures whose label is missing."""
    if catalog.label_titles or "" in catalog.labels:  # a folder named NA or null is a real class
        catalog = _without_missing(catalog)
    task = task or catalog.task or _infer(catalog)
    if task == REGRESSION:
        return _as_numbers(catalog)
    if task == MULTILABEL:
        return _as_label_sets(catalog)
    for index, label in enumerate(catalog.labels):
        if len(parts(label)) > 1:
            raise Doubt(f"{catalog.pictures.name(index)} has several labels: {' and '.join(parts(label))}", IF_SEVERAL)
    return replace(_keeping(catalog, [label != SEPARATOR for label in catalog.labels]), task=CLASSIFICATION)


def _without_missing(catalog: Catalog) -> Catalog:
    every = Counter(part for label in catalog.labels for part in parts(label))
    marks = {part: number for part, number in every.items() if is_missing(part)}
    if len(others := every.keys() - marks) > 1 and all(re.fullmatch("[A-Z]{2}", part) for part in others):
        marks.pop("NA", None)  # among codes such as EU and SA, it is one of them
    doubts = [
        Doubt(f"{counted(number, 'label is', 'labels are')} {mark!r}, so those pictures are left out as unlabelled")
        for mark, number in marks.items()
    ]
    kept = _keeping(catalog, [bool(label) and marks.keys().isdisjoint(parts(label)) for label in catalog.labels])
    require(bool(kept.labels), "no picture has a label")
    return replace(kept, doubts=catalog.doubts + doubts)


def _keeping(catalog: Catalog, wanted: Sequence[bool]) -> Catalog:
    if all(wanted):
        return catalog
    indices = [index for index, is_wanted in enumerate(wanted) if is_wanted]
    return replace(
        catalog,
        pictures=Selection([("", catalog.pictures)], indices, catalog.pictures.origin),
        labels=[catalog.labels[index] for index in indices],
        splits=[catalog.splits[index] for index in indices],
        groups=catalog.groups and [catalog.groups[index] for index in indices],
        marked_for_training=catalog.marked_for_training and [catalog.marked_for_training[index] for index in indices],
        unlabelled=catalog.unlabelled + len(wanted) - len(indices),
    )


def _infer(catalog: Catalog) -> str:
    """It adds a doubt to the catalog where the labels are probably classes, but might not be."""
    if not catalog.label_titles:
        return CLASSIFICATION
    distinct = set(catalog.labels)
    mark = _decimal_marks(distinct)[0]
    numbers = [number for label in distinct if (number := _number(label, mark)) is not None]
    if len(numbers) < 0.9 * len(distinct):
        _refuse_unclear_words(distinct, len(catalog.labels))
        return CLASSIFICATION
    title = catalog.label_titles[0]
    is_named_class = bool(_CLASS_TITLE.search(title))
    is_many = len(numbers) > min(_MANY_VALUES, len(catalog.labels) / 2)
    is_fractional = any(not number.is_integer() for number in numbers)
    if is_fractional and is_many:
        if is_named_class and (mark == "," or "label" not in title.lower()):
            example = max(distinct, key=len)
            raise Doubt(f"{title} holds values such as {example!r}", IF_QUANTITIES | IF_SEVERAL | IF_CLASSES)
        return REGRESSION

    is_index = min(numbers) in (0, 1) and max(numbers) - min(numbers) == len(numbers) - 1
    looks_like_classes = len(numbers) <= 2 or is_index or is_named_class
    is_sparse = len(numbers) > _MANY_VALUES and len(catalog.labels) < 2 * len(numbers)
    cause = f"{title} holds {len(numbers):,} different numbers, from {min(numbers):g} to {max(numbers):g}"
    require(looks_like_classes and not is_sparse, Doubt(cause, IF_QUANTITIES | IF_CLASSES))
    if is_fractional or (not is_named_class and len(numbers) > 2) or (is_many and not is_index):
        catalog.doubts.append(Doubt(f"{cause}, which are read as classes", IF_QUANTITIES))
    return CLASSIFICATION


def _refuse_unclear_words(labels: set[str], pictures: int) -> None:
    """Labels that are not numbers are classes, unless they look like lists or hardly ever repeat."""
    if example := _separated_list(labels) or _spaced_tags(labels):
        raise Doubt(f"some pictures seem to have several labels, such as {example!r}", IF_SEVERAL | IF_CLASSES)
    if len(labels) > max(_MANY_VALUES / 2, pictures / 1.5):
        raise Doubt(
            f"nearly every picture has a label of its own, such as {min(labels)!r}. Quantities must be written "
            "as plain numbers",
            {"--label-column NAME": "if the labels are in another column", **IF_CLASSES},
        )


def _separated_list(labels: set[str]) -> str | None:
    """A label that looks like a list, because its parts also occur alone or, with a clear separator, in other lists."""
    for separator in _LIST_SEPARATORS:
        lists = {label: found for label in sorted(labels) if len(found := _split(label, separator)) > 1}
        uses = Counter(part for found in lists.values() for part in set(found))
        for label, found in lists.items():
            if all(part in labels or (separator != " " and uses[part] > 1) for part in found):
                return label
    return None


def _spaced_tags(labels: set[str]) -> str | None:
    """A label that looks like tags with spaces between. Those recombine a few words, which class names seldom do."""
    words = {label: frozenset(label.split()) for label in sorted(labels) if " " in label}
    sets = set(words.values())
    vocabulary = {word for found in words.values() for word in found}
    extended = [label for label, own in words.items() if any(own - {word} in sets for word in own)]
    is_recombined = len(sets) > len(vocabulary) or len(extended) >= max(2, len(labels) / 3)
    return max(extended or words, key=len) if is_recombined else None


def _split(label: str, separator: str) -> list[str]:
    return [part.strip() for part in label.split(separator) if part.strip()]


def _as_label_sets(catalog: Catalog) -> Catalog:
    """Cells are split at the clearest separator that any of them has, unless they came as lists."""
    distinct, separator = set(catalog.labels), SEPARATOR
    if catalog.label_titles and not any(len(parts(label)) > 1 for label in distinct):
        separator = next((each for each in _LIST_SEPARATORS if any(each in label for label in distinct)), SEPARATOR)
    sets = [[tag for part in parts(label) for tag in _split(part, separator)] for label in catalog.labels]
    spelling, doubts = one_spelling(label for found in sets for label in found)
    if separator == " ":
        doubts.append(Doubt("labels are taken to be separated by spaces. Put | between them if one has several words"))
    labels = [joined(spelling[label] for label in found) for found in sets]
    return replace(catalog, labels=labels, task=MULTILABEL, doubts=catalog.doubts + doubts)


def _decimal_marks(labels: Iterable[str]) -> list[str]:
    """The decimal marks (. or ,) with which most labels parse as numbers. Labels such as 1,500 allow both."""
    values = {part for label in labels for part in parts(label)}
    readable = {mark: sum(_number(value, mark) is not None for value in values) for mark in ".,"}
    marks = [mark for mark in readable if readable[mark] == max(readable.values())]
    return marks if any("," in value for value in values) else marks[:1]


def _number(text: str, decimal_mark: str) -> float | None:
    """Thousands may be grouped by the other mark, by spaces or by apostrophes."""
    text, grouping = text.replace("−", "-"), rf"[{'.' if decimal_mark == ',' else ','}\s'’]"
    whole, fraction = rf"\d*|[1-9]\d{{0,2}}({grouping}\d{{3}})+", rf"[{decimal_mark}]\d*"
    if not re.fullmatch(rf"[-+]?({whole})({fraction})?([eE][-+]?\d+)?", text) or not re.match(r"\W*\d", text):
        return None
    number = float(re.sub(grouping, "", text).replace(",", "."))
    return number if abs(number) < _LARGEST_TARGET else None


def _as_numbers(catalog: Catalog) -> Catalog:
    titles, marks, labels = catalog.label_titles or ["value"], _decimal_marks(set(catalog.labels)), []
    for index, label in enumerate(catalog.labels):
        numbers, *others = {tuple(_number(part, mark) for part in label.split(SEPARATOR)) for mark in marks}
        if others or len(numbers) != len(titles) or None in numbers:
            raise UserError(
                f"the target of {catalog.pictures.name(index)} is {' and '.join(parts(label))!r}. Regression needs "
                f"{counted(len(titles), 'plain number')}, such as 1234.5, with no unit or thousands separator"
            )
        labels.append(SEPARATOR.join(map(repr, numbers)))
    return replace(catalog, labels=labels, task=REGRESSION, label_titles=titles)
