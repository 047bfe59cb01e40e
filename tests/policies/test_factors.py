import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from consumer.campaigns import Prior, Rules
from consumer.policies import Allocator, chance_of_best, interval
from consumer.policies.allocator import shapes_of
from consumer.policies.factors import Cells, fit
from consumer.policies.factors_design import Term
from producer_sim.feature_worlds import FEATURE_WORLDS


def grid(*sizes):
    return np.array(list(itertools.product(*map(range, sizes))))


def cells_of(values, impressions, rates, rng=None):
    """From tables by [context, ad]. Without `rng`, the clicks are exactly those expected."""
    impressions = np.broadcast_to(impressions, rates.shape)
    clicks = rng.binomial(impressions, rates) if rng else impressions * rates
    contexts, ads = rates.shape
    return Cells(
        values.repeat(ads, axis=0),
        np.tile(np.arange(ads), contexts),
        impressions.ravel().astype(float),
        clicks.ravel().astype(float),
    )


def world_cells(name, rounds, seed):
    """Each ad has less traffic than the one before."""
    rng = np.random.default_rng(seed)
    audience = FEATURE_WORLDS[name].audience(rng)
    split = 1 / np.arange(1, 11)
    impressions = rng.poisson(rounds * np.outer(audience.shares, split / split.sum()))
    return audience, cells_of(audience.values, impressions, audience.rates, rng)


def means(shapes):
    alpha, beta = shapes
    return alpha / (alpha + beta)


def rates_at(model, *values):
    return means(model.beliefs(np.array([values])))[0]


@pytest.mark.parametrize("prior", [None, Prior(2, 30)])
def test_with_no_features_it_is_adaptive(prior):
    impressions, clicks = np.array([[5000.0, 300, 0, 40], [100, 9, 0, 0]])
    own = shapes_of([None, Prior(30, 900), None, None])
    allocator = Allocator(Rules("adaptive", prior), impressions, clicks, own)
    priors = shapes_of([prior, Prior(30, 900), prior, prior, prior])
    model = fit(Cells(np.zeros((4, 0), int), np.arange(4), impressions, clicks), 4, None, priors)
    context = np.zeros((1, 0), int)
    assert np.array(model.draws(context))[:, 0] == pytest.approx(np.array(allocator.drawn_shapes))
    assert model.beliefs(context)[0][0, :-1] == pytest.approx(allocator.alpha)


@pytest.mark.parametrize("seed", range(3))
def test_features_that_say_nothing_leave_the_draws_close_to_adaptives(seed):
    rng, values = np.random.default_rng(seed), grid(3, 4)
    rates = np.tile([0.03, 0.027, 0.024, 0.015], (12, 1))
    cells = cells_of(values, [8000, 3000, 1000, 300], rates, rng)
    plain = Allocator(Rules("adaptive"), *(np.bincount(cells.ads, each) for each in cells[2:]))
    ratios = means(fit(cells, 4).draws(values)) / means(plain.drawn_shapes)
    assert np.abs(ratios / ratios[:, :1] - 1).mean() < 0.02


@pytest.mark.parametrize("features", [2, 3])
@pytest.mark.parametrize(("low", "high"), [(0.001, 0.003), (0.4, 0.6), (0.02, 0.98)])
def test_it_finds_a_best_ad_that_only_the_parity_of_the_values_gives(features, low, high):
    values = grid(*[2] * features)
    odd = values.sum(axis=1, keepdims=True) % 2
    rates = np.where(odd == np.arange(2), high, low)
    model = fit(cells_of(values, 400 / low, rates), 2)
    assert means(model.beliefs(values))[:, :2] == pytest.approx(rates, rel=0.05)
    assert (model.importance > 0.1).all()


def test_an_ad_is_not_credited_with_the_visitors_that_it_was_shown_to():
    values, rates = grid(2), np.array([[0.1, 0.12], [0.01, 0.012]])
    cells = cells_of(values, [[90_000, 10_000], [10_000, 90_000]], rates)
    assert rates_at(fit(cells, 2), -1)[:2] == pytest.approx([0.055, 0.066], rel=0.02)


@pytest.mark.parametrize("unknown", [-1, 2, 3, 10**9])
def test_a_missing_or_new_value_gets_the_average_over_the_traffic(unknown):
    values = np.array([[0, 0], [0, 1], [1, 0], [1, 1], [3, 0]])
    rates = np.array([[0.04, 0.02], [0.02, 0.03], [0.01, 0.05], [0.02, 0.01], [0, 0]])
    model = fit(cells_of(values, np.array([[8e5], [8e5], [2e5], [2e5], [0]]), rates), 2)
    assert rates_at(model, unknown, 0)[:2] == pytest.approx([0.034, 0.026], rel=0.1)
    assert rates_at(model, unknown, -1)[:2] == pytest.approx([0.027, 0.026], rel=0.1)


def test_visitors_with_a_missing_value_count_towards_everyone():
    rates = np.array([[0.02, 0.03], [0.04, 0.02]])
    model = fit(cells_of(np.array([[0], [-1]]), np.array([[1e5], [9e5]]), rates), 2)
    assert rates_at(model, -1)[:2] == pytest.approx([0.038, 0.021], rel=0.03)
    assert rates_at(model, 0)[:2] == pytest.approx(rates[0], rel=0.03)


def test_an_ad_never_seen_is_typical_of_its_context_and_in_doubt():
    rates = np.outer([0.01, 0.04], [0.8, 1, 1.2])
    alpha, beta = fit(cells_of(grid(2), 1e6, rates), 4).beliefs(grid(2))
    assert means((alpha, beta))[:, 3:] == pytest.approx(np.tile([[0.01], [0.04]], 2), rel=0.05)
    assert alpha[:, 3:].max() < 20 < alpha[:, :3].min()


def test_a_prior_is_of_the_rate_over_all_visitors_and_counts_outweigh_it():
    rates, priors = np.outer([0.01, 0.03], [1, 1]), shapes_of([Prior(40, 960), None] * 2)
    model = fit(cells_of(grid(2), 1e6, rates), 3, None, priors)
    assert means(model.beliefs(grid(2)))[:, 2] == pytest.approx([0.02, 0.06], rel=0.03)
    assert rates_at(model, -1)[[0, 2]] == pytest.approx([0.02, 0.04], rel=0.03)


def test_importance_is_the_share_of_clicks_that_the_feature_earns():
    values = grid(2, 3, 2)
    # Knowing the first feature earns 4%, against 3% without. The second shifts all ads alike.
    rates = np.where(values[:, :1] == np.arange(2), 0.04, 0.02) * (1 + values[:, 1:2])
    model = fit(cells_of(values, 50_000, rates, np.random.default_rng(0)), 2)
    assert model.importance == pytest.approx([0.25, 0, 0], abs=0.015)


def test_one_ad_that_suits_one_rare_value_is_not_shrunk_away_with_the_rest():
    rates, impressions = np.tile([0.03, 0.02, 0.02, 0.01], (20, 1)), np.full((20, 4), 50_000)
    rates[19, 3], impressions[19] = 0.06, 250
    model = fit(cells_of(grid(20), impressions, rates), 4)
    assert means(model.beliefs(grid(20)))[:, :4].argmax(axis=1).tolist() == [0] * 19 + [3]


def test_a_value_with_very_many_clicks_retries_an_ad_that_it_has_hardly_seen():
    rates, impressions = np.tile([0.03, 0.01], (6, 1)), np.tile([2_000_000, 5000], (6, 1))
    impressions[5, 1] = 10
    shares = chance_of_best(
        *np.array(fit(cells_of(grid(6), impressions, rates), 2).draws(grid(6)))[..., :2]
    )
    assert shares[:5, 1].max() < 0.01
    assert shares[5, 1] > 0.5


def test_the_value_with_most_of_the_traffic_is_retried_no_more_than_adaptive_would():
    rates, impressions = np.tile([0.03, 0.01], (2, 1)), np.array([[400_000, 150], [8000, 3]])
    cells = cells_of(grid(2), impressions, rates)
    plain = Allocator(Rules("adaptive"), *(np.bincount(cells.ads, each) for each in cells[2:]))
    drawn, expected = means(fit(cells, 2).draws(grid(2)))[0], means(plain.drawn_shapes)
    assert drawn[1] / drawn[0] == pytest.approx(expected[1] / expected[0], rel=0.2)


def test_a_features_variance_falls_much_slower_than_the_leaders_traffic_grows():
    rates, term = np.tile([0.03, *[0.02] * 9], (3, 1)), Term((0,), True)
    early, late = (
        fit(cells_of(grid(3), [leader, *[100] * 9], rates), 10).terms[term].variance
        for leader in (1000, 30_000)
    )
    assert late > early / 10


def test_one_feature_that_matters_makes_another_likelier_to():
    # The second feature's rare value has too few impressions to say anything itself.
    values, variances = grid(2, 2), []
    for other in (0.02, 0.04):
        rates = np.where(values[:, :1] == np.arange(2), 0.02, other)
        model = fit(cells_of(values, np.where(values[:, 1:], 1, 50_000), rates), 2)
        variances.append(model.terms[Term((1,), True)].variance)
    assert variances[1] > 2 * variances[0]


def test_a_user_id_changes_neither_the_choice_nor_the_exploring():
    rng, users = np.random.default_rng(0), np.arange(30_000)
    ads = rng.choice(3, len(users), p=[0.8, 0.15, 0.05])
    counts = (
        np.ones(len(users)),
        (rng.random(len(users)) < np.array([0.03, 0.02, 0.015])[ads]) * 1.0,
    )
    model = fit(Cells(users[:, None], ads, *counts), 3)
    alpha, beta = model.draws(users[:300, None])
    assert chance_of_best(alpha[:, :-1], beta[:, :-1])[:, 0].mean() > 0.97
    assert model.importance[0] < 0.005


@pytest.mark.parametrize("world", FEATURE_WORLDS)
def test_a_cold_fit_is_close_to_one_that_followed_the_counts(world):
    audience, cells = world_cells(world, 300_000, seed=1)
    rng, warm = np.random.default_rng(0), None
    shown, clicked = np.zeros((2, len(cells.ads)), int)
    for left in range(40, 0, -1):
        hits = rng.binomial(cells.clicks.astype(int) - clicked, 1 / left)
        misses = (cells.impressions - cells.clicks).astype(int) - (shown - clicked)
        shown, clicked = shown + hits + rng.binomial(misses, 1 / left), clicked + hits
        warm = fit(cells._replace(impressions=shown * 1.0, clicks=clicked * 1.0), 10, warm)
    cold = fit(cells, 10).beliefs(audience.values)
    errors = np.log(means(warm.beliefs(audience.values)) / means(cold)) * np.sqrt(cold[0])
    assert np.sqrt(np.mean(errors**2)) < 0.2


def test_a_warm_start_takes_new_ads_and_values_and_leaves_the_last_fit_alone():
    values = grid(3, 2)
    rates = 0.02 * np.exp(np.random.default_rng(0).normal(0, 0.4, (6, 3)))
    last = fit(cells_of(values[:4], 2e5, rates[:4, :2]), 2)
    before = [effects.values.copy() for effects in last.terms.values()]
    late = np.where((values[:, :1] == 2) | (np.arange(3) == 2), 5e4, 2e5)
    model = fit(cells_of(values, late, rates), 3, last)
    assert means(model.beliefs(values))[:, :3] == pytest.approx(rates, rel=0.03)
    assert all(map(np.array_equal, before, (effects.values for effects in last.terms.values())))


@pytest.mark.parametrize("rounds", [20_000, 2_000_000])
def test_intervals_and_chances_of_being_best_hold_as_often_as_they_say(rounds):
    covered, said, happened = [], [], []
    for seed, world in enumerate([*FEATURE_WORLDS] * 6):
        audience, cells = world_cells(world, rounds, seed)
        model, rates = fit(cells, 10), audience.rates[::7]
        low, high = interval(
            *(each[:, :-1].ravel() for each in model.beliefs(audience.values[::7]))
        )
        covered.append(np.mean((low < rates.ravel()) & (rates.ravel() < high)))
        chances = chance_of_best(*(each[:, :-1] for each in model.contrasts(audience.values[::7])))
        said.append(chances.max(axis=1).mean())
        happened.append(np.mean(chances.argmax(axis=1) == rates.argmax(axis=1)))
    assert 0.92 < np.mean(covered) < 0.985
    assert np.mean(happened) == pytest.approx(np.mean(said), abs=0.1)


def test_memory_goes_by_the_cells_and_not_by_ads_times_values():
    rng, count = np.random.default_rng(0), 5000
    values, ads = rng.integers(5000, size=(count, 3)), rng.integers(20_000, size=count)
    tracemalloc.start()
    model = fit(Cells(values, ads, np.full(count, 50.0), rng.binomial(50, 0.02, count)), 20_000)
    alpha, _ = model.draws(values[:2])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert alpha.shape == (2, 20_001)
    assert peak < 100e6


@st.composite
def any_cells(draw):
    features = draw(st.integers(0, 4))
    row = st.tuples(
        st.tuples(*[st.integers(-1, 3)] * features),
        st.integers(0, 3),
        st.sampled_from([0, 1e-300, 1e-6, 0.5, 1, 40, 1e4, 1e12]),
        st.sampled_from([0, 0.001, 0.3, 1, 1.0000001]),
    )
    rows = draw(st.lists(row, max_size=12))
    values = np.array([each[0] for each in rows], int).reshape(len(rows), features)
    ads, impressions, rates = (np.array([each[at] for each in rows], float) for at in (1, 2, 3))
    return Cells(values, ads.astype(int), impressions, impressions * rates)


@pytest.mark.filterwarnings("error")
@settings(max_examples=60, deadline=None, derandomize=True)
@given(any_cells(), any_cells())
def test_any_counts_after_any_others_give_betas_that_can_be_drawn_from(cells, earlier):
    model = fit(cells, 4, fit(earlier, 4))
    values = np.vstack([cells.values, np.full((2, cells.values.shape[1]), [[-1], [7]])])
    for shapes in (model.beliefs(values), model.contrasts(values), model.draws(values)):
        assert np.shape(shapes) == (2, len(values), 5)
        assert np.isfinite(shapes).all()
        assert np.min(shapes) > 0
        assert chance_of_best(*shapes).sum(axis=1) == pytest.approx(1)
    assert ((model.importance >= 0) & (model.importance <= 1)).all()


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 2**32))
def test_the_order_of_cells_and_the_numbers_of_values_and_ads_change_nothing(seed):
    audience, cells = world_cells("by-two", 100_000, seed)
    rng = np.random.default_rng(seed)
    order, names, ads = rng.permutation(len(cells.ads)), rng.permutation(12), rng.permutation(10)
    renamed = Cells(names[cells.values], ads[cells.ads], *cells[2:])
    other = fit(Cells(*(column[order] for column in renamed)), 10)
    expected = means(fit(cells, 10).beliefs(audience.values))[:, :-1]
    assert means(other.beliefs(names[audience.values]))[:, ads] == pytest.approx(expected, rel=0.01)


def test_a_context_gets_the_same_alone_as_among_very_many():
    audience, cells = world_cells("by-pair", 100_000, seed=0)
    model, values = fit(cells, 10), np.tile(audience.values, (50, 1))
    assert model.draws(values)[0][-1] == pytest.approx(model.draws(values[-1:])[0][0])
