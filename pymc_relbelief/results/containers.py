"""Read and write groups. `InferenceData` and `DataTree` differ only here."""

from typing import Any

import xarray as xr

from pymc_relbelief.adapter.fit import APPROXIMATIONS

type Container = Any  # arviz.InferenceData before ArviZ 1, xarray.DataTree since


def require_version(group: xr.Dataset, version: int, subject: str) -> None:
    """Refuse a group in a format that this release cannot read."""
    if (found := group.attrs.get("format_version")) != version:
        raise ValueError(
            f"{subject} has format version {found}, and this release reads version {version}. "
            "Upgrade pymc-relbelief, or compute it again."
        )


def find_group(idata: Container, name: str) -> xr.Dataset | None:
    """Return a group, or None if there is none of that name."""
    if isinstance(idata, xr.DataTree):
        return idata[name].to_dataset() if name in idata.children else None
    if not hasattr(idata, "groups"):
        raise TypeError(
            "Expected the InferenceData or DataTree that pm.sample returns, "
            f"but got {type(idata).__name__}."
        )
    return idata[name] if name in idata.groups() else None


def get_group(idata: Container, name: str, cure: str) -> xr.Dataset:
    """Return a group, or raise an error that ends with the `cure`."""
    group = find_group(idata, name)
    if group is None:
        raise ValueError(f"idata has no {name!r} group. {cure}")
    return group


def set_group(idata: Container, name: str, dataset: xr.Dataset) -> None:
    """Add or replace one group."""
    if isinstance(idata, xr.DataTree):
        idata[name] = xr.DataTree(dataset)
        return
    setattr(idata, name, dataset)
    if name not in idata.groups():
        # add_groups warns about every group outside ArviZ's own schema.
        idata._groups.append(name)


def fit_groups(idata: Container) -> dict[str, xr.Dataset]:
    """Return the groups that record a fit and the data that it saw."""
    groups = {"posterior": get_group(idata, "posterior", "Run pm.sample first.")}
    for name in ("sample_stats", "observed_data", "constant_data", *APPROXIMATIONS):
        if (group := find_group(idata, name)) is not None:
            groups[name] = group
    return groups
