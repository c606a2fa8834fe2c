"""Bambi models: the PyMC model behind one, and the variables that Bambi rewrites after sampling."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_relbelief.core.laws import Array


def is_bambi(model: Any) -> bool:
    """Whether this is a Bambi model, without importing Bambi."""
    return any(kind.__module__.startswith("bambi.") for kind in type(model).__mro__)


def is_uncentred(variable: Variable) -> bool:
    """Whether this is an intercept as the posterior stores it."""
    return hasattr(variable.tag, "uncentred")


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

    def uncentred_intercepts(self) -> dict[str, Variable]:
        """Return the uncentred intercepts as expressions in the sampled variables."""
        expressions = {}
        for intercept, names, means in self._centring():
            centred = self.pymc[intercept]
            coefficients = [self.pymc[name].reshape((-1, centred.size)) for name in names]
            shift = pt.dot(means, pt.concatenate(coefficients))
            expressions[intercept] = uncentred = centred - shift.reshape(centred.shape)
            uncentred.name, uncentred.tag.uncentred = intercept, True
        return expressions

    def check_intercepts(self, label: str, expression: Variable) -> None:
        """Refuse an expression that takes a centred intercept for the one that Bambi reports."""
        # Bambi's own deterministics pair it with centred predictors.
        sound = {*self.pymc.deterministics} & {*ancestors(self.pymc.observed_RVs)}
        sound |= {*self.pymc.observed_RVs, *filter(is_uncentred, ancestors([expression]))}
        used = set(ancestors([expression], sound))
        for intercept, *_ in self._centring():
            if self.pymc[intercept] in used:
                raise ValueError(
                    f"{label!r} uses {intercept} of backend.model, which is the intercept at the "
                    "predictors' means and not the one in the posterior. Take the variables from "
                    f"rb.variables(model), as in rb.variables(model)[{intercept!r}]."
                )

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
            if rv.name not in posterior and effect in posterior:
                # The effect is the offset times a scale, which an alias may have renamed.
                others = set(self.pymc.named_vars.values()) - {self.pymc[effect]}
                (scale,) = others.intersection(ancestors([self.pymc[effect]], others)) - {rv}
                if scale.name in posterior:
                    changed[rv.name] = posterior[effect] / posterior[scale.name]
        return posterior.assign(changed)

    def _in_model_order(self, posterior: xr.Dataset, name: str) -> xr.DataArray:
        dims = self.pymc.named_vars_to_dims.get(name) or ()
        return posterior[name].transpose("chain", "draw", *dims, ..., missing_dims="ignore")
