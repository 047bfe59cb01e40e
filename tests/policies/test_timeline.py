import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from consumer.campaigns import Rules
from consumer.ledger.periods import LENGTHS_S
from consumer.policies import Allocator, interval
from consumer.policies.adaptive import Timing
from consumer.policies.delays import bucket_of
from consumer.policies.timeline import DELAY_BUCKETS, Timeline, period_starts_s, weigh

HOUR, DAY = 3600, 86_400
NOW = 20_000 * DAY + 13 * HOUR + 777


def timeline(days, traffic, rates, lags=None, seed=0, step_s=600):
    """`traffic` gives impressions an hour, and `rates` their rates, by [ad, time] from the ages."""
    rng, first_s = np.random.default_rng(seed), NOW - round(days * DAY)
    starts_s = period_starts_s(first_s, NOW)
    times_s = np.union1d(np.arange(first_s, NOW, step_s), starts_s[1:])
    lengths_s = np.diff(times_s, append=NOW)
    ages_s = NOW - times_s - lengths_s / 2
    shown = rng.poisson(by_ad(traffic, ages_s) * lengths_s / HOUR)
    earned = rng.binomial(shown, by_ad(rates, ages_s))
    period = starts_s.searchsorted(times_s, "right") - 1
    impressions, clicks = np.zeros((2, len(shown), len(starts_s)))
    np.add.at(impressions, (slice(None), period), shown)
    ad, step = np.divmod(np.arange(earned.size).repeat(earned.ravel()), len(times_s))
    lag_s = lags(rng, len(ad)) if lags else np.zeros(len(ad))
    seen = lag_s <= ages_s[step]
    np.add.at(clicks, (ad[seen], period[step[seen]]), 1)
    delays = np.bincount(bucket_of(lag_s[seen]), minlength=DELAY_BUCKETS).astype(float)
    return Timeline(starts_s, impressions, clicks, delays, 0, NOW)


def by_ad(values, ages_s):
    each = values(ages_s) if callable(values) else values
    return np.array([np.broadcast_to(value, ages_s.shape) for value in each])


def evidence(past):
    weights = weigh(past)
    return np.vecdot(past.impressions, weights.impressions), np.vecdot(past.clicks, weights.clicks)


def rates_of(past):
    impressions, clicks = evidence(past)
    return clicks / impressions


def allocator_of(past, policy="adaptive"):
    weights = weigh(past)
    pending = past.impressions @ (1 - weights.arrived)
    timing = Timing(past.impressions.sum(axis=1), pending, weights.suspects)
    return Allocator(Rules(policy=policy), *evidence(past), timing=timing)


def three_days(rng, count):
    return rng.triangular(0, 0, 3 * DAY, count)


def two_humps(rng, count):
    return np.where(
        rng.random(count) < 0.5, rng.exponential(20, count), rng.normal(DAY, HOUR, count)
    )


times = st.integers(1_700_000_000, 2_000_000_000)
spans = st.floats(0, 9.2).map(lambda digits: int(10**digits) - 1)


@given(times, spans, spans)
def test_periods_cover_the_past_are_few_and_only_merge(now_s, age_s, later_s):
    starts_s = period_starts_s(now_s - age_s, now_s)
    assert starts_s[0] <= now_s - age_s
    assert starts_s[-1] <= now_s
    assert (np.diff(starts_s) > 0).all()
    assert len(starts_s) <= 150
    later = period_starts_s(now_s - age_s, now_s + later_s)[1:]
    assert set(later[later <= now_s]) <= set(starts_s)
    kept = np.searchsorted([300, 6 * HOUR, 15 * DAY, 1100 * DAY], now_s - starts_s)
    assert not (starts_s % LENGTHS_S[kept]).any()


@pytest.mark.parametrize("hourly", [5, 2000, 200_000])
@pytest.mark.parametrize("rate", [0.02, 0.5])
def test_steady_ads_keep_their_evidence_and_report_no_change(hourly, rate):
    for seed in range(2 if hourly > 2000 else 10):
        traffic, rates = hourly * np.array([0.8, 0.15, 0.05]), rate * np.array([1, 0.8, 0.6])
        past = timeline(min(20, 50_000 / hourly), traffic, rates, seed=seed)
        assert np.isnan(weigh(past).changed_s).all()
        assert rates_of(past) == pytest.approx(past.clicks.sum(1) / past.impressions.sum(1), 0.1)
        assert evidence(past)[1].sum() > 0.5 * past.clicks.sum()


@pytest.mark.parametrize("lags", [three_days, two_humps])
def test_a_young_ad_is_judged_by_the_rewards_that_are_due(lags):
    covered = 0
    for seed in range(10):
        traffic = lambda age: [1500, 500, 2000 * (age < 5 * HOUR)]  # noqa: E731
        allocator = allocator_of(timeline(12, traffic, [0.012, 0.008, 0.024], lags, seed))
        low, high = interval(allocator.alpha, allocator.beta)
        covered += low[2] < 0.024 < high[2]
        assert allocator.alpha[2] / allocator.beta[2] > 0.012
    assert covered >= 7


def test_delays_too_long_to_have_been_seen_are_allowed_for():
    past = timeline(6, [20_000], [0.02], three_days)
    ages_s = NOW - past.starts_s - np.diff(past.starts_s, append=NOW) / 2
    truth = 1 - (1 - np.minimum(ages_s / (3 * DAY), 1)) ** 2
    assert weigh(past).arrived == pytest.approx(truth, abs=0.1)


def test_a_campaign_younger_than_its_delays_ranks_ads_of_any_age_and_expects_more():
    past = timeline(
        0.5, lambda age: [500_000, 500_000 * (age < 2 * HOUR)], [0.01, 0.02], three_days
    )
    old, young = rates_of(past)
    assert young / old == pytest.approx(2, rel=0.25)
    assert weigh(past).arrived.max() < 0.7


def test_a_fall_of_one_ad_is_dated_and_its_past_forgotten():
    past = timeline(10, [1800, 200], lambda age: [np.where(age < 10 * HOUR, 0.008, 0.03), 0.02])
    changed_s = weigh(past).changed_s
    assert changed_s[0] == pytest.approx(NOW - 10 * HOUR, abs=HOUR)
    assert np.isnan(changed_s[1])
    assert rates_of(past) == pytest.approx([0.008, 0.02], rel=0.2)


@pytest.mark.parametrize("seed", range(3))
def test_among_a_thousand_ads_only_the_one_that_fell_has_changed(seed):
    def rates(age):
        return [np.where(age < 5 * DAY, 0.01, 0.02), *[0.02] * 999]

    past = timeline(60, [300] * 1000, rates, seed=seed, step_s=6 * HOUR)
    assert np.flatnonzero(np.isfinite(weigh(past).changed_s)).tolist() == [0]
    assert np.count_nonzero(evidence(past)[0] < 0.9 * past.impressions.sum(axis=1)) <= 2


def test_a_rise_of_a_poor_ad_is_not_blamed_on_the_leader():
    past = timeline(10, [1800, 200], lambda age: [0.03, np.where(age < 15 * HOUR, 0.05, 0.01)])
    assert np.isnan(weigh(past).changed_s).tolist() == [True, False]
    assert rates_of(past) == pytest.approx([0.03, 0.05], rel=0.2)


def test_each_of_several_changes_of_one_ad_replaces_the_last():
    def rates(age):
        return [
            np.select([age < DAY, age < 4 * DAY, age < 8 * DAY], [0.04, 0.005, 0.03], 0.01),
            0.02,
        ]

    past = timeline(12, [1000, 1000], rates)
    assert weigh(past).changed_s[0] == pytest.approx(NOW - DAY, abs=3 * HOUR)
    assert rates_of(past) == pytest.approx([0.04, 0.02], rel=0.1)


@pytest.mark.parametrize("step", [0.3, 3])
def test_a_step_of_all_rates_is_no_change_and_moves_even_an_ad_no_longer_shown(step):
    past = timeline(
        10,
        lambda age: [1500, 500, 500 * (age > 5 * DAY)],
        lambda age: np.outer([0.03, 0.02, 0.01], np.where(age < 3 * DAY, step, 1)),
    )
    assert np.isnan(weigh(past).changed_s).all()
    assert rates_of(past) / step == pytest.approx([0.03, 0.02, 0.01], rel=0.15)


def test_an_ad_shown_only_at_night_is_compared_with_the_others_at_night():
    def level(age):
        return np.exp(0.5 * np.sin(2 * np.pi * (NOW - age) / DAY))

    past = timeline(
        1,
        lambda age: [20_000, 20_000 * (level(age) < 0.7)],
        lambda age: np.outer([0.02, 0.025], level(age)),
    )
    raw, weighed = past.clicks.sum(1) / past.impressions.sum(1), rates_of(past)
    assert raw[1] < raw[0]
    assert weighed[1] / weighed[0] == pytest.approx(1.25, rel=0.08)


def stalled(hours, others_hourly):
    """The leader has had 99.9% of the traffic since the first day."""

    def traffic(age):
        return [20_000, np.select([age > 9 * DAY, age < hours * HOUR], [2000, others_hourly], 20)]

    return timeline(10, traffic, lambda age: np.outer([0.012, 0.008], age > hours * HOUR))


@pytest.mark.parametrize("hours", [0.2, 3, 30])
@pytest.mark.parametrize("others_hourly", [20, 10_000])
def test_clicks_that_stop_are_pending_and_nothing_is_lost(hours, others_hourly):
    past = stalled(hours, others_hourly)
    weights = weigh(past)
    assert np.isnan(weights.changed_s).all()
    assert rates_of(past) == pytest.approx([0.012, 0.008], rel=0.1)
    assert (evidence(past)[1] > 0.5 * past.clicks.sum(axis=1)).all()
    assert weights.arrived[-1] == weights.fresh[0] == 0


def test_a_silent_leader_shares_its_traffic_until_the_others_are_silent_too():
    both = np.arange(2)
    assert allocator_of(stalled(3, 20)).among(both) == pytest.approx([0.5, 0.5])
    assert allocator_of(stalled(3, 500)).among(both)[0] > 0.99
    assert allocator_of(stalled(3, 20), "thompson").among(both)[0] > 0.99


def test_a_gap_in_the_clicks_is_no_change():
    def rates(age):
        return np.outer([0.012, 0.008], (age > 9 * HOUR) | (age < 2 * HOUR))

    past = timeline(10, [20_000, 200], rates)
    assert np.isnan(weigh(past).changed_s).all()
    leader, other = rates_of(past)
    assert leader / other == pytest.approx(1.5, rel=0.15)


def test_runs_are_weighed_as_each_would_be_alone():
    def rates(to, swing):
        def of(age):
            level = np.exp(swing * np.sin(2 * np.pi * age / DAY))
            return [np.where(age < DAY, to, 0.03) * level, 0.02 * level]

        return of

    runs = [timeline(4, [1500, 500], rates(*how)) for how in [(0.03, 0), (0.01, 0), (0.01, 0.5)]]
    stacked = [np.array([run[field] for run in runs]) for field in (1, 2, 3)]
    together = weigh(Timeline(runs[0].starts_s, *stacked, 0, NOW))
    for number, run in enumerate(runs):
        for mine, joint in zip(weigh(run), together, strict=True):
            np.testing.assert_allclose(mine, joint[number], atol=1e-6)


@settings(max_examples=200, deadline=None)
@given(st.integers(0, 2**32), st.integers(0, 6), spans, st.integers(0, 12), st.integers(-99, 99))
def test_any_counts_get_finite_weights(seed, ads, age_s, digits, lag_s):
    rng, starts_s = np.random.default_rng(seed), period_starts_s(NOW - age_s, NOW)
    shape = ads, len(starts_s)
    impressions = np.floor(10 ** rng.uniform(0, digits, shape)) * (rng.random(shape) < rng.random())
    clicks = np.round(impressions * rng.random(shape) ** rng.choice([0, 1, 30, 1e6]))
    delays = rng.integers(1000, size=DELAY_BUCKETS) * (rng.random(DELAY_BUCKETS) < rng.random())
    past = Timeline(
        starts_s, impressions, clicks, delays, NOW - rng.integers(2 * age_s + 1), NOW - lag_s
    )
    with np.errstate(all="raise", under="ignore"):
        weights = weigh(past)
    for each in weights.impressions, weights.fresh:
        assert ((each >= 0) & np.isfinite(each)).all()
    for each in weights.clicks, weights.arrived:
        assert ((each >= 0) & (each <= 1 + 1e-9)).all()
    assert weights.suspects.sum() <= 1


def kept_of_stale_ad(rates, seed):
    """Two ads run for 20 days, and the third only for the first two."""
    past = timeline(20, lambda age: [1000, 1000, 1000 * (age > 18 * DAY)], rates, seed=seed)
    return evidence(past)[1][2] / past.clicks[2].sum()


@pytest.mark.parametrize("seed", range(3))
def test_drift_of_the_ads_that_are_shown_discounts_one_that_is_not(seed):
    def apart(age):
        wave = np.exp(0.15 * np.sin(2 * np.pi * age / (9 * DAY)))
        return [0.02 * wave, 0.02 / wave, 0.015]

    assert kept_of_stale_ad(apart, seed) < 0.25
    assert kept_of_stale_ad([0.02, 0.02, 0.015], seed) > 0.9


@pytest.mark.parametrize(("z", "is_drift"), [(2.7, False), (3.5, False), (4, True)])
def test_a_reversal_between_two_ads_counts_once(z, is_drift):
    starts_s = period_starts_s(NOW - 20 * DAY, NOW)
    shown = np.tile(np.diff(starts_s, append=NOW) * 1000 / HOUR, (2, 1))
    due, late = 0.02 * shown, starts_s >= NOW - 10 * DAY
    step = z * np.sqrt(2 / due[0, late].sum() + 2 / due[0, ~late].sum())
    clicks = due * np.exp(np.outer([1, -1], np.where(late, step, -step) / 4))
    weights = weigh(Timeline(starts_s, shown, clicks, np.zeros(DELAY_BUCKETS), 0, NOW))
    assert (weights.clicks[:, 0] < 0.9).tolist() == [is_drift] * 2


@pytest.mark.parametrize("seed", range(3))
def test_a_leader_in_steady_decline_is_checked_only_if_it_also_collapses(seed):
    def is_suspect(left):
        def rates(age):
            level = np.exp2(age / (2 * DAY))
            return [0.012 * level * np.where(age < 3 * HOUR, left, 1), 0.011 * level]

        past = timeline(3, lambda age: [2000, 2000 * (age > 2.5 * DAY)], rates, seed=seed)
        return weigh(past).suspects[0]

    assert (is_suspect(1), is_suspect(0.2)) == (False, True)


def test_old_evidence_of_a_poor_ad_fades_but_that_of_a_close_rival_lasts():
    def traffic(age):
        return [4000, 4000 * (age > 178 * DAY), 20 * (age > 178 * DAY)]

    past = timeline(180, traffic, [0.02, 0.019, 0.01], step_s=6 * HOUR)
    _, rival, poor = evidence(past)[1] / past.clicks.sum(axis=1)
    assert rival > 0.8
    assert poor < 0.4


def test_clicks_that_trail_their_impressions_by_a_moment_have_not_stopped():
    past = timeline(0.01, [10**7] * 3, [0.03] * 3, step_s=1)
    assert NOW - past.starts_s[-1] == 2
    past.clicks[:, -1] = 0
    weights = weigh(past)
    assert not weights.silent.any()
    assert weights.clicks[:, -2].min() > 0
