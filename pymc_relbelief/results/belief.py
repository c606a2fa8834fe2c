"""The layout of the `relative_belief` group."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

import numpy as np
import xarray as xr

from pymc_relbelief.core.belief import Belief, Evidence, Inferences, Question, Region
from pymc_relbelief.core.laws import Array
from pymc_relbelief.results.containers import Container, get_group, require_version

GROUP = "relative_belief"
FORMAT_VERSION = 1
CURVE_VARIABLES = {
    "grid": "grid",
    "log_rb": "curve_log_rb",
    "log_rb_mcse": "curve_log_rb_mcse",
    "prior": "prior_density",
    "posterior": "posterior_density",
    "discrete": "curve_discrete",
}
STORED_WITH_LOG = ("rb", "bf", "rb_max", "prior_prob", "posterior_prob")
# The padding of the variables that cannot hold NaN.
FILL_VALUES = {"curve_discrete": False, "region_pieces": 0}


@dataclass(frozen=True)
class Row:
    """One quantity, ready to store."""

    label: str
    belief: Belief
    question: Question
    kind: Literal["continuous", "discrete", "boolean", "distance"]
    predictive: bool = False
    note: str = ""  # the cause and the cure of the status, or a remark
    # What a labeller needs for an element of an array: the array's name, and
    # (dimension, coordinate, position) for each of its dimensions.
    var_name: str = ""
    selection: tuple[tuple[str, str, int], ...] = ()


def to_dataset(rows: Sequence[Row]) -> xr.Dataset:
    """Lay the rows out as one flat Dataset."""
    labels = [row.label for row in rows]
    if len(set(labels)) < len(labels):
        repeated = next(label for label in labels if labels.count(label) > 1)
        raise ValueError(f"Two quantities have the label {repeated!r}. Make the labels unique.")
    ci_probs = sorted({prob for row in rows for prob in row.question.ci_probs})
    variables: dict[str, Any] = {name: ("quantity", data) for name, data in _scalars(rows).items()}
    for field, name in CURVE_VARIABLES.items():
        curves = [getattr(row.belief.curve, field) for row in rows]
        variables[name] = (("quantity", "point"), _padded(curves, FILL_VALUES.get(name, np.nan)))
    texts = {
        "quantity": labels,
        "status": [row.belief.status for row in rows],
        "lrse_status": [row.belief.lrse_status for row in rows],
        "method": [row.belief.method for row in rows],
        "kind": [row.kind for row in rows],
        "note": [row.note for row in rows],
        "var_name": [row.var_name or _stem(row.label) for row in rows],
        "selection": [json.dumps(row.selection, default=int) for row in rows],
    }
    coords = {name: ("quantity", np.array(text, dtype=object)) for name, text in texts.items()}
    return xr.Dataset(
        variables | _regions(rows, ci_probs),
        coords | {"ci_prob": np.array(ci_probs, float), "end": np.array(["low", "high"], object)},
        attrs={"format_version": FORMAT_VERSION},
    )


def merge(old: xr.Dataset | None, new: xr.Dataset) -> xr.Dataset:
    """Add the rows of `new` to those of `old`. A row with the same label is replaced in place."""
    if old is None:
        return new
    _check_format(old)
    # A reloaded group remembers string widths and chunk shapes that no longer fit.
    parts = [old.compute().drop_encoding(), new]
    ci_probs = np.union1d(old["ci_prob"], new["ci_prob"])
    for index, part in enumerate(parts):
        for dim in ("point", "piece"):
            size = max(old.sizes[dim], new.sizes[dim])
            part = part.assign_coords({dim: np.arange(part.sizes[dim])})
            part = part.reindex({dim: np.arange(size)}, fill_value=FILL_VALUES).drop_vars(dim)
        parts[index] = part.reindex(ci_prob=ci_probs, fill_value=FILL_VALUES)
    both = xr.concat(parts, "quantity", data_vars="all", coords="minimal", join="exact")
    last = {label: index for index, label in enumerate(both["quantity"].values.tolist())}
    merged = both.isel(quantity=list(last.values()))
    texts = {
        name: (coord.dims, np.array(coord.values.tolist(), dtype=object))
        for name, coord in merged.coords.items()
        if name != "ci_prob"
    }
    return merged.assign_coords(texts)


def read(source: Container | xr.Dataset) -> xr.Dataset:
    """Return the group in memory, from a container or from the group itself."""
    if isinstance(source, xr.DataTree) and "quantity" in source.dims:
        source = source.to_dataset()
    if not isinstance(source, xr.Dataset):
        source = get_group(source, GROUP, "Call relative_belief or concentration first.")
    _check_format(source)
    # Selecting one label drops the dimension.
    if "quantity" not in source.dims:
        per_row = [name for name in source.coords if name not in source.dims and name != "quantity"]
        source = source.reset_coords(per_row).expand_dims("quantity").set_coords(per_row)
    return source.compute()


def pieces(region: Array, count: int) -> tuple[tuple[float, float], ...]:
    """Return the intervals of a stored region without their padding."""
    return tuple((low, high) for low, high in region[:count].tolist())


def _check_format(group: xr.Dataset) -> None:
    if "curve_log_rb" not in group or "format_version" not in group.attrs:
        raise ValueError("This is not a relative_belief group as relative_belief stores it.")
    require_version(group, FORMAT_VERSION, "The relative_belief group")


def _stem(label: str) -> str:
    return (label.partition("[")[0] if label.endswith("]") else "") or label


def _scalars(rows: Sequence[Row]) -> dict[str, Array]:
    columns = {}
    for record, part in ((Evidence, "evidence"), (Inferences, "inferences")):
        records = [getattr(row.belief, part) for row in rows]
        for field in fields(record):
            columns[field.name] = np.array([getattr(one, field.name) for one in records], float)
    with np.errstate(over="ignore", under="ignore"):
        columns = {name: np.exp(columns[f"log_{name}"]) for name in STORED_WITH_LOG} | columns
    hypotheses = [row.question.hypothesis for row in rows]
    return columns | {
        "ref_low": np.array([one.low if one else np.nan for one in hypotheses], float),
        "ref_high": np.array([one.high if one else np.nan for one in hypotheses], float),
        "delta": np.array([row.question.delta for row in rows], float),
        "predictive": np.array([row.predictive for row in rows], bool),
    }


def _regions(rows: Sequence[Row], ci_probs: list[float]) -> dict[str, tuple]:
    absent = Region()
    regions = []
    for row in rows:
        # A belief whose regions are withheld may hold none.
        asked = dict(zip(row.question.ci_probs, row.belief.regions, strict=False))
        regions += [asked.get(prob, absent) for prob in ci_probs] + [row.belief.plausible]
    shape = (len(rows), len(ci_probs) + 1)
    ends = _padded([np.ravel(region.pieces) for region in regions], np.nan, 2)
    ends = ends.reshape(*shape, -1, 2)
    # An unresolved end is NaN, as the padding is, so the number of pieces is stored too.
    counts = np.array([len(region.pieces) for region in regions]).reshape(shape)
    contents = np.array([region.content for region in regions], float).reshape(shape)
    return {
        "region": (("quantity", "ci_prob", "piece", "end"), ends[:, :-1]),
        "region_pieces": (("quantity", "ci_prob"), counts[:, :-1]),
        "region_prob": (("quantity", "ci_prob"), contents[:, :-1]),
        "plausible_region": (("quantity", "piece", "end"), ends[:, -1]),
        "plausible_pieces": ("quantity", counts[:, -1]),
    }


def _padded(vectors: Sequence[Array], fill: float, least: int = 1) -> Array:
    """Stack vectors of unequal length. netCDF has no dimensions of length zero."""
    lengths = np.array([len(vector) for vector in vectors])
    table = np.full((len(vectors), max(lengths.max(), least)), fill)
    table[np.arange(table.shape[1]) < lengths[:, None]] = np.concatenate(vectors)
    return table
