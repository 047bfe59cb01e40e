"""What each ad earns of the goal, by who the visitor is.

Orders are to clicks as clicks are to impressions, so the features' model is fitted to both. Prices
and the sizes of orders are the same in every context.
"""

import numpy as np

from consumer.policies.beta import FloatArray, Shapes
from consumer.policies.contest import Indices
from consumer.policies.factors import Cells, Factors, fit
from consumer.policies.worth import PerClick


class ByContext:
    """Has the methods of `Factors`, for the goal. Without `per_click` they are those of `clicks`.

    `orders` has `per_click`'s trials for impressions. `last` is as for `factors.fit`.
    """

    def __init__(
        self,
        clicks: Factors,
        per_click: PerClick | None,
        orders: Cells | None = None,
        last: "ByContext | None" = None,
    ) -> None:
        self._clicks, self._per_click = clicks, per_click
        self._orders: Factors | None = None
        if per_click and orders and orders.clicks.any():
            ads, start = len(per_click.prior[0]) - 1, last._orders if last else None
            orders = orders._replace(clicks=np.minimum(orders.clicks, orders.impressions / 2))
            self._orders = fit(orders, ads, start, per_click.prior)

    def contrasts(self, values: Indices) -> Shapes:
        clicks, per_click = self._clicks.contrasts(values), self._in_context(values)
        return per_click.contrasts(clicks) if per_click else clicks

    def earnings(self, values: Indices) -> FloatArray:
        """Return what an impression is believed to earn. `contrasts` are on no fixed scale."""
        (alpha, beta), per_click = self._clicks.contrasts(values), self._in_context(values)
        return alpha / (alpha + beta) * (per_click.mean if per_click else 1)

    def draws(self, values: Indices) -> Shapes:
        clicks, per_click = self._clicks.draws(values), self._in_context(values)
        return per_click.sharpened(clicks) if per_click else clicks

    def _in_context(self, values: Indices) -> PerClick | None:
        if self._per_click and self._orders:
            return self._per_click.with_rates(self._orders.contrasts(values))
        return self._per_click
