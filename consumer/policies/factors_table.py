"""A fitted feature model, laid out so that any context's effects are a few look-ups away.

Each term has a row for each of its segments, and a row lists only the ads that were shown there.
More rows stand for contexts that lack a feature: they average over its values by their traffic.
"""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from consumer.policies.beta import FloatArray
from consumer.policies.contest import Indices
from consumer.policies.factors_design import AD, LEVEL, Keys, Term, find, keys_of, multipliers, sums
from consumer.policies.factors_solver import Solver

ANY = 1
"""The code of a feature that is to be averaged over."""

# A segment is expected to have this many times its traffic so far still to come.
_HORIZON = 3.0
_ENTRIES_AT_ONCE = 1_000_000


class _Rows(NamedTuple):
    keys: Keys
    lengths: Indices
    unseen: FloatArray
    """The variance that a row adds for an ad that it does not list."""
    learnable: FloatArray
    """The share of a row's variance that its traffic is enough to resolve."""
    columns: Indices
    """By entry, like the next two. Each ad has a column, and then what all ads share."""
    effects: FloatArray
    variances: FloatArray
    """Less those of an ad that is not listed."""


class Table:
    """`columns` counts the ads, the one never seen, and what they all share."""

    def __init__(self, solver: Solver, codes: Indices, columns: int) -> None:
        terms = [term for term in solver.design if term.features]
        builder = _Builder(solver, codes, columns)
        parts = [rows for term in terms for rows in builder.rows(term)]
        none, empty = np.zeros(0, np.intp), np.zeros(0)
        parts.append(_Rows(np.zeros(0, np.uint64), none, empty, empty, none, empty, empty))
        rows = _Rows(*map(np.concatenate, zip(*parts, strict=True)))
        order = rows.keys.argsort()
        # Index -1 finds an empty row, for a segment that was never seen.
        self._starts = np.append((rows.lengths.cumsum() - rows.lengths)[order], 0)
        self._rows = rows._replace(
            keys=rows.keys[order],
            lengths=np.append(rows.lengths[order], 0),
            unseen=np.append(rows.unseen[order], 0),
            learnable=np.append(rows.learnable[order], 0),
        )

        features = codes.shape[1]
        weights = [multipliers(features, term.features) for term in terms]
        self._weights = np.array(weights, np.uint64).reshape(len(terms), features).T
        self._by_ad = np.array([term.by_ad for term in terms], np.uint64)
        self._whole = np.array([len(term.features) > 2 for term in terms], bool)
        self._prior = np.array([solver.variances[term] for term in terms])
        self._blur = np.array([builder.blur[term] for term in terms]).reshape(-1, columns)
        self._covers = (np.arange(columns) < columns - 1) == self._by_ad[:, None]

    def look_up(self, codes: Indices, *, learnable: bool) -> tuple[FloatArray, FloatArray]:
        """Return the sum of the effects by [context, column], and the variance that they add.

        With `learnable`, count only the variance that more traffic could resolve.
        """
        size = max(1, _ENTRIES_AT_ONCE // max(self._blur.size, 1))
        if len(codes) <= size:
            return self._look_up(codes, learnable)
        parts = [
            self._look_up(codes[at : at + size], learnable) for at in range(0, len(codes), size)
        ]
        effects, variances = map(np.concatenate, zip(*parts, strict=True))
        return effects, variances

    def _look_up(self, codes: Indices, learnable: bool) -> tuple[FloatArray, FloatArray]:
        keys = keys_of(codes, self._weights)
        if (partial := (codes == ANY).any(axis=1, keepdims=True)).any():
            keys = np.where(partial & self._whole, self._weights.sum(axis=0), keys)
        rows, shape = self._rows, (len(codes), self._blur.shape[1])
        found = find(rows.keys, keys + self._by_ad)
        weights = rows.learnable.take(found) if learnable else np.ones(found.shape)
        unseen = np.where(found < 0, self._prior, rows.unseen.take(found))

        lengths = rows.lengths.take(found).ravel()
        entries = (self._starts.take(found).ravel() - lengths.cumsum() + lengths).repeat(lengths)
        entries += np.arange(len(entries))
        places = (np.arange(shape[0]) * shape[1]).repeat(found.shape[1]).repeat(lengths)
        places += rows.columns.take(entries)
        listed = rows.variances.take(entries) * weights.ravel().repeat(lengths)
        effects = sums(places, rows.effects.take(entries), shape[0] * shape[1])
        variances = weights @ self._blur + (weights * unseen) @ self._covers
        variances += sums(places, listed, variances.size).reshape(shape)
        return effects.reshape(shape), np.maximum(variances, 0)


class _Builder:
    """Works out each term's rows. A term must come after those that it refines.

    A term's variance is what it adds to that of the ad's own level, as if it were the only other
    term. As far as a group's own counts fix its rate, they stand in for its parents' variances.
    """

    def __init__(self, solver: Solver, codes: Indices, columns: int) -> None:
        self._solver, self._codes, self._columns = solver, codes, columns
        self._precision = solver.residuals()[1]
        self._added: dict[Term, FloatArray] = {}
        self.blur: dict[Term, FloatArray] = {}
        """By column: how much less is known of an ad's level, once the term may explain it."""

        # To the second order, a mean of rates is a mean of exp(tilt x log-odds).
        tilt = 1 - 2 * solver.clicks.sum() / max(solver.impressions.sum(), 1e-300)
        self._tilt = np.copysign(np.clip(abs(tilt), 0.01, 1), tilt)
        shared = np.zeros(len(codes))
        for term, groups in solver.design.items():
            if term.features and not term.by_ad:
                shared += solver.effects[term].take(groups.of_cell)
        self._traffic = (
            solver.impressions,
            solver.impressions * np.exp(self._tilt * np.clip(shared, -3, 3)),
        )

    def rows(self, term: Term) -> Iterator[_Rows]:
        solver, groups = self._solver, self._solver.design[term]
        prior, root = solver.variances[term], AD if term.by_ad else LEVEL
        precision = sums(groups.of_cell, self._precision, len(groups))
        unexplained = 1 / (1 + prior * precision)
        columns = groups.ads if term.by_ad else np.full(len(groups), self._columns - 1)
        alone, blurred = (
            1 / (1 / solver.variances[root] + sums(columns, each, self._columns))
            for each in (precision, precision * unexplained)
        )
        blur = self.blur[term] = blurred - alone
        level = blurred.take(columns)
        added = unexplained * (unexplained * level + prior) - alone.take(columns)
        for parent, within in groups.parents.items():
            if parent.features and parent.by_ad == term.by_ad:
                added -= (1 - unexplained) * self._added[parent].take(within)
        added = self._added[term] = np.maximum(added, 0)

        segments = len(groups.keys)
        evidence = sums(groups.segments, precision, segments)
        yield _Rows(
            groups.keys + np.uint64(term.by_ad),
            np.bincount(groups.segments, minlength=segments),
            np.full(segments, prior),
            _learnable(prior, evidence),
            columns,
            solver.effects[term],
            added - blur.take(columns) - prior,
        )
        for kept in [(), *combinations(term.features, 1)][: 3 if len(term.features) == 2 else 1]:
            yield self._averaged(term, kept, precision, blurred)

    def _averaged(
        self, term: Term, kept: tuple[int, ...], precision: FloatArray, level: FloatArray
    ) -> _Rows:
        """Return the rows for contexts that have, of the term's features, only those kept."""
        solver, groups = self._solver, self._solver.design[term]
        parent = Term(kept, term.by_ad)
        target, within, prior = (
            solver.design[parent],
            groups.parents[parent],
            solver.variances[term],
        )
        rows, row_of_group = len(target.keys), target.segments.take(within)
        of_group = sums(groups.of_cell, self._traffic[term.by_ad], len(groups))
        share = sums(groups.segments, of_group, len(groups.keys)).take(groups.segments)
        totals = sums(row_of_group, of_group, rows).take(row_of_group)
        share /= totals

        def mean(values: FloatArray) -> FloatArray:
            return sums(within, share * values, len(target))

        explained = prior * precision / (1 + prior * precision)
        columns = target.ads if term.by_ad else np.full(len(target), self._columns - 1)
        tilt = self._tilt / max(1, prior**0.5)
        growth = mean(np.expm1(tilt * solver.effects[term]))
        codes = np.full((rows, self._codes.shape[1]), ANY)
        for feature in kept:
            codes[target.segments, feature] = self._codes[target.cells, feature]
        return _Rows(
            keys_of(codes, multipliers(codes.shape[1], term.features)) + np.uint64(term.by_ad),
            np.bincount(target.segments, minlength=rows),
            prior * sums(row_of_group, share * of_group / totals, rows),
            _learnable(prior, sums(row_of_group, precision, rows)),
            columns,
            np.log1p(np.maximum(growth, 1e-12 - 1)) / tilt,
            ((1 - mean(explained)) ** 2 - 1) * level.take(columns)
            - prior * mean(share * explained),
        )


def _learnable(prior: float, precision: FloatArray) -> FloatArray:
    resolved = _HORIZON * prior * precision
    return resolved / (1 + resolved)
