"""A fitted feature model, laid out so that any context's effects are a few look-ups away.

Each term has a row for each of its segments, and a row lists only the ads that were shown there.
More rows stand for contexts that lack a feature: they average over its values by their traffic.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumer.policies.beta import FloatArray
from consumer.policies.contest import Indices
from consumer.policies.factors_design import AD, LEVEL, Keys, Term, find, keys_of, multipliers, sums
from consumer.policies.factors_solver import Solver
from consumer.policies.factors_variances import exception_chance

ANY = 1
"""The code of a feature that is to be averaged over."""

# A segment is expected to have this many times its traffic so far still to come.
_HORIZON = 3.0
# An ad is retried for a value, in case it is an exception there, once the chance of that times the
# clicks at stake passes this. The variance that draws add is the log of the excess, up to a limit.
_WORTH_A_TRIAL, _MOST_EXCESS = 6.0, 50.0
# That variance falls by a factor of e with every so many clicks that the ad should have had there.
_TRIAL_CLICKS = 1.5
_ENTRIES_AT_ONCE = 1_000_000


class _Rows(NamedTuple):
    """A sparse matrix. The first five fields are by row, and the rest by entry, row after row."""

    keys: Keys
    lengths: Indices
    unseen: FloatArray
    """The variance that a row adds for an ad that it does not list."""
    learnable: FloatArray
    """The share of a row's variance that is worth exploring, and that its traffic can resolve."""
    retry: FloatArray
    """The variance that draws add for an ad that is not listed, in case it is an exception."""
    columns: NDArray[np.integer]
    """Each ad has a column, and the last is for what all ads share."""
    effects: NDArray[np.floating]
    variances: NDArray[np.floating]
    """Less those of an ad that is not listed."""
    retried: NDArray[np.floating]
    """The part of the row's `retry` that the ad's counts have made needless."""

    def packed(self) -> "_Rows":
        """Halve the memory of the entries."""
        return self._replace(
            columns=self.columns.astype(np.int32),
            effects=self.effects.astype(np.float32),
            variances=self.variances.astype(np.float32),
            retried=self.retried.astype(np.float32),
        )


class Table:
    """`columns` counts the ads, the one never seen, and what they all share."""

    def __init__(self, solver: Solver, codes: Indices, columns: int) -> None:
        terms = [term for term in solver.design if term.features]
        builder = _Builder(solver, codes, columns)
        parts = [rows.packed() for term in terms for rows in builder.rows(term)]
        self.spread = builder.spread
        """The variance of an ad's log-odds between segments, as far as traffic can resolve it."""
        none, empty = np.zeros(0, np.intp), np.zeros(0)
        parts.append(
            _Rows(np.zeros(0, np.uint64), none, empty, empty, empty, none, empty, empty, empty)
        )
        rows = _Rows(*map(np.concatenate, zip(*parts, strict=True)))
        order = rows.keys.argsort()
        # Index -1 finds an empty row, for a segment that was never seen.
        self._starts = np.append((rows.lengths.cumsum() - rows.lengths)[order], 0)
        self._rows = rows._replace(
            keys=rows.keys[order],
            lengths=np.append(rows.lengths[order], 0),
            unseen=np.append(rows.unseen[order], 0),
            retry=np.append(rows.retry[order], 0),
            learnable=np.append(rows.learnable[order], 0),
        )

        features = codes.shape[1]
        weights = [multipliers(features, term.features) for term in terms]
        self._weights = np.array(weights, np.uint64).reshape(len(terms), features).T
        self._by_ad = np.array([term.by_ad for term in terms], np.uint64)
        self._whole = np.array([len(term.features) > 2 for term in terms], bool)
        self._prior = np.array([solver.variances[term] for term in terms])
        self._confounding = np.array([builder.confounding[term] for term in terms]).reshape(
            -1, columns
        )
        self._covers = (np.arange(columns) < columns - 1) == self._by_ad[:, None]

    def look_up(self, codes: Indices, *, exploring: bool) -> tuple[FloatArray, FloatArray]:
        """Return the sum of the effects by [context, column], and the variance that they add.

        With `exploring`, the variance is the doubt that is worth spending traffic on.
        """
        size = max(1, _ENTRIES_AT_ONCE // max(self._confounding.size, 1))
        if len(codes) <= size:
            return self._look_up(codes, exploring)
        parts = [
            self._look_up(codes[at : at + size], exploring) for at in range(0, len(codes), size)
        ]
        effects, variances = map(np.concatenate, zip(*parts, strict=True))
        return effects, variances

    def _look_up(self, codes: Indices, exploring: bool) -> tuple[FloatArray, FloatArray]:
        keys = keys_of(codes, self._weights)
        # A whole context that lacks any value has just one row, that with `ANY` for them all.
        if (partial := (codes == ANY).any(axis=1, keepdims=True)).any():
            keys = np.where(partial & self._whole, self._weights.sum(axis=0), keys)
        rows, shape = self._rows, (len(codes), self._confounding.shape[1])
        found = find(rows.keys, keys + self._by_ad)
        weights = rows.learnable.take(found) if exploring else np.ones(found.shape)
        unseen = np.where(found < 0, self._prior, rows.unseen.take(found))

        # Every ad counts as not listed, and the entries of the rows found then correct that.
        lengths = rows.lengths.take(found).ravel()
        entries = (self._starts.take(found).ravel() - lengths.cumsum() + lengths).repeat(lengths)
        entries += np.arange(len(entries))
        places = (np.arange(shape[0]) * shape[1]).repeat(found.shape[1]).repeat(lengths)
        places += rows.columns.take(entries)
        effects = sums(places, rows.effects.take(entries), shape[0] * shape[1])
        listed, unseen = rows.variances.take(entries), unseen * weights
        if exploring:
            listed = listed * weights.ravel().repeat(lengths) - rows.retried.take(entries)
            unseen += rows.retry.take(found)
        variances = weights @ self._confounding + unseen @ self._covers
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
        self.confounding: dict[Term, FloatArray] = {}
        """By column: how much less is known of an ad's level, once the term may explain it."""
        self.spread = 0.0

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
        groups = self._solver.design[term]
        precision = sums(groups.of_cell, self._precision, len(groups))
        added, level = self._variances(term, precision)
        yield self._exact(term, precision, added)
        if len(term.features) == 2:
            for feature in term.features:
                yield self._averaged(term, (feature,), precision, level)
        yield self._averaged(term, (), precision, level)

    def _variances(self, term: Term, precision: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return what each group adds, and by column the variance of the level beside this term."""
        solver, groups, columns = self._solver, self._solver.design[term], self._columns_of(term)
        unexplained = 1 / (1 + solver.priors[term] * precision)
        prior_precision = 1 / solver.variances[AD if term.by_ad else LEVEL]
        alone = 1 / (prior_precision + sums(columns, precision, self._columns))
        level = 1 / (prior_precision + sums(columns, precision * unexplained, self._columns))
        added = unexplained * (unexplained * level.take(columns) + solver.priors[term])
        added -= alone.take(columns)
        for parent in groups.parents:
            if parent.features and parent.by_ad == term.by_ad:
                within = groups.within(solver.design[parent])
                added -= (1 - unexplained) * self._added[parent].take(within)
        self._added[term], self.confounding[term] = np.maximum(added, 0), level - alone
        return self._added[term], level

    def _exact(self, term: Term, precision: FloatArray, added: FloatArray) -> _Rows:
        """Return a row for each segment."""
        solver, groups, columns = self._solver, self._solver.design[term], self._columns_of(term)
        prior, evidence = solver.variances[term], sums(groups.segments, precision)
        learnable, shares = _learnable(prior, evidence), evidence / max(evidence.sum(), 1e-300)
        if term.by_ad:
            self.spread += prior * float(learnable @ shares)
        # For a value that has most of the traffic, `adaptive` retries the ads already.
        at_stake = evidence * (1 - shares)
        chance = exception_chance(term, solver.design, self._codes.shape[1])
        retry = np.log(np.clip(chance * at_stake / _WORTH_A_TRIAL, 1, _MOST_EXCESS))
        return _Rows(
            keys=groups.keys + np.uint64(term.by_ad),
            lengths=np.bincount(groups.segments),
            unseen=np.full(len(evidence), prior),
            learnable=learnable,
            retry=retry,
            columns=columns,
            effects=solver.effects[term],
            variances=added - self.confounding[term].take(columns) - prior,
            retried=retry.take(groups.segments) * -np.expm1(-precision / _TRIAL_CLICKS),
        )

    def _columns_of(self, term: Term) -> Indices:
        groups = self._solver.design[term]
        return groups.ads if term.by_ad else np.full(len(groups), self._columns - 1)

    def _averaged(
        self, term: Term, kept: tuple[int, ...], precision: FloatArray, level: FloatArray
    ) -> _Rows:
        """Return the rows for contexts that have, of the term's features, only those kept."""
        solver, groups, parent = self._solver, self._solver.design[term], Term(kept, term.by_ad)
        target = solver.design[parent]
        within = groups.within(target)
        prior, columns = solver.variances[term], self._columns_of(parent)
        rows = np.empty(len(groups.keys), np.intp)
        rows[groups.segments] = target.segments.take(within)
        traffic = sums(groups.segments.take(groups.of_cell), self._traffic[term.by_ad])
        shares = traffic / sums(rows, traffic).take(rows)
        share = shares.take(groups.segments)

        explained = share - share / (1 + solver.priors[term] * precision)
        settled = 1 - (1 - sums(within, explained)) ** 2
        # Large effects saturate the rate, so their mean is tilted less.
        tilt = self._tilt / max(1, prior**0.5)
        growth = sums(within, share * np.expm1(tilt * solver.effects[term]))
        return _Rows(
            keys=self._averaged_keys(term, parent),
            lengths=np.bincount(target.segments),
            unseen=prior * sums(rows, shares * shares),
            learnable=_learnable(prior, sums(rows, sums(groups.segments, precision))),
            retry=np.zeros(len(target.keys)),
            columns=columns,
            effects=np.log1p(np.maximum(growth, 1e-12 - 1)) / tilt,
            variances=-settled * level.take(columns) - prior * sums(within, share * explained),
            retried=np.zeros(len(target)),
        )

    def _averaged_keys(self, term: Term, parent: Term) -> Keys:
        target, features = self._solver.design[parent], self._codes.shape[1]
        codes = np.full((len(target.keys), features), ANY)
        for feature in parent.features:
            codes[target.segments, feature] = self._codes[target.cells, feature]
        return keys_of(codes, multipliers(features, term.features)) + np.uint64(term.by_ad)


def _learnable(prior: float, precision: FloatArray) -> FloatArray:
    """Return the share of a prior variance that the traffic still to come can resolve."""
    resolved = _HORIZON * prior * precision
    return resolved / (1 + resolved)
