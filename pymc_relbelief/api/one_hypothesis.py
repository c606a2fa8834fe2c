"""A single hypothesis about a single quantity, for questions that build on its evidence."""

from collections.abc import Mapping
from typing import Any

import xarray as xr

from pymc_relbelief.adapter.quantities import Quantity
from pymc_relbelief.adapter.view import ModelView
from pymc_relbelief.api.arguments import select_quantities


def one_quantity(view: ModelView, var_name: Any) -> Quantity:
    """Resolve a name, or a dict of one label to an expression."""
    quantities = select_quantities(view, var_name)
    if len(quantities) != 1:
        raise ValueError("var_name must be one name, or a dict of one label to an expression.")
    return quantities[0]


def one_row(group: xr.Dataset) -> Mapping[str, Any]:
    """Return the scalars of the only row of a `relative_belief` group."""
    if (count := group.sizes["quantity"]) != 1:
        raise ValueError(
            f"var_name has {count} elements. Select one with an expression, such as "
            "{'first': model['beta'][0]}."
        )
    row = group.isel(quantity=0)
    return {str(name): each.values.item() for name, each in row.variables.items() if not each.ndim}
