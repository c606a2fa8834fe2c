"""Bambi models: the PyMC model behind one, and the variables that Bambi rewrites after sampling."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.basic import Variable

from pymc_relbelief.core.laws import Array


def is_bambi(model: Any) -> bool:
    """Whether this is a Bambi model, without importing Bambi."""
    return any(kind.__module__.startswith("bambi.") for kind in type(model).__mro__)


class BambiModel:
    """Bambi samples a centred intercept but stores the uncentred one under the same name."""

    def __init__(self, model: Any) -> None:
        if not model.built:
            model.build()
        self._model = model
        self.pymc = model.backend.model

    @property
    def scaled_from_response(self) -> bool:
        """Whether Bambi chose any prior's scale from the observed response."""
        model = self._model
        if not model.auto_scale or model.family.name not in ("gaussian", "t"):
            return False
        terms = [
            t
            for c in model.backend.distributional_components.values()
            for t in c.component.terms.values()
        ]
        parts = [*terms, *(c.component for c in model.backend.constant_components.values())]
        return any(getattr(getattr(part, "prior", None), "auto_scale", False) for part in parts)

    def _centring(self) -> Iterator[tuple[str, list[str], Array]]:
        """Yield each intercept's name, its coefficients' names and their predictors' means."""
        for built in self._model.backend.distributional_components.values():
            component = built.component
            if (
                component.intercept_term
                and component.common_terms
                and self._model.center_predictors
            ):
                intercept, *names = (
                    term.alias or term.name
                    for term in (component.intercept_term, *component.common_terms.values())
                )
                yield intercept, names, np.asarray(built.design_matrix_without_intercept).mean(0)

    def reported_variables(self) -> dict[str, Variable]:
        """Return the uncentred intercepts as expressions in the sampled variables."""
        expressions = {}
        for intercept, names, means in self._centring():
            centred = self.pymc[intercept]
            coefficients = [self.pymc[name].reshape((-1, centred.size)) for name in names]
            shift = pt.dot(means, pt.concatenate(coefficients))
            expressions[intercept] = centred - shift.reshape(centred.shape)
        return expressions

    def sampled_variables(self, posterior: xr.Dataset) -> xr.Dataset:
        """Undo Bambi's changes to a posterior: centre the intercepts and restore the offsets."""
        changed = {}
        for intercept, names, means in self._centring():
            if all(name in posterior for name in (intercept, *names)):
                stored, *terms = (self._in_model_order(posterior, n) for n in (intercept, *names))
                shape = (*stored.shape[:2], -1, stored[0, 0].size)
                coefficients = np.concatenate(
                    [term.values.reshape(shape) for term in terms], axis=2
                )
                changed[intercept] = stored + (means @ coefficients).reshape(stored.shape)
        for rv in self.pymc.free_RVs:
            effect = rv.name.removesuffix("_offset")
            if rv.name not in posterior and effect in posterior and f"{effect}_sigma" in posterior:
                changed[rv.name] = posterior[effect] / posterior[f"{effect}_sigma"]
        return posterior.assign(changed)

    def _in_model_order(self, posterior: xr.Dataset, name: str) -> xr.DataArray:
        dims = self.pymc.named_vars_to_dims.get(name) or ()
        return posterior[name].transpose("chain", "draw", *dims, ..., missing_dims="ignore")
