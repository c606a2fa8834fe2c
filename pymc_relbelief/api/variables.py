"""A model's variables, for writing expressions."""

from typing import Any

from pymc_relbelief.adapter.view import reported_variables, unwrap


def variables(model: Any = None) -> dict[str, Any]:
    """Return a model's variables by name, each meaning what the posterior stores under that name.

    Use it to write expressions for a Bambi model. The PyMC model inside one has the centred
    intercept, while its posterior stores the uncentred one under the same name.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
        Defaults to the model in context.

    Returns
    -------
    dict of str to PyTensor expression
        The free variables and the deterministics, then the observed variables, which stand for
        new data.

    Examples
    --------
    >>> import bambi as bmb
    >>> import pandas as pd
    >>> import pymc as pm
    >>> import pymc_relbelief as rb
    >>> trial = pd.DataFrame({"treated": [0, 0, 1, 1], "event": [1, 0, 0, 1]})
    >>> v = rb.variables(bmb.Model("event ~ treated", trial, family="bernoulli"))
    >>> control_risk = pm.math.invlogit(v["Intercept"])
    >>> reduction = control_risk - pm.math.invlogit(v["Intercept"] + v["treated"])
    """
    return reported_variables(*unwrap(model))
