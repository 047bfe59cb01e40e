"""What a worker makes of a young campaign whose clicks are late, with no Redis or Kafka."""

from dataclasses import replace

import numpy as np
import pytest

from consumer.campaigns import Campaign, Rules
from consumer.ledger import delays
from consumer.ledger.names import tally_name
from consumer.ledger.rows import Rows
from consumer.policies.delays import bucket_of
from consumer.records import Record
from consumer.views.counts import Counts
from consumer.views.past import Past
from consumer.views.sums import Lens

START_S = 20_000 * 86_400 + 7


class Site:
    """Traffic by the second. A cell is an ad, followed by the visitor's device if that is kept."""

    def __init__(self, seed):
        self.now_s, self._rng = 0, np.random.default_rng(seed)
        self._tallies, self._shown, self._clicks = {}, [], []

    def run(self, seconds, traffic, arrival=lambda rng, shown_s: shown_s):
        """`traffic` has each cell's impressions a second, and their rate."""
        times_s = np.arange(self.now_s, self.now_s + seconds)
        for cell, (shown, rate) in traffic.items():
            tally = self._tallies.setdefault(cell, len(self._tallies))
            self._shown.append(np.broadcast_arrays(tally, times_s, shown))
            shown_s = times_s.repeat(self._rng.binomial(shown, rate, seconds))
            self._clicks.append(np.broadcast_arrays(tally, shown_s, arrival(self._rng, shown_s)))
        self.now_s += seconds
        return self

    def counts(self, features=(), window_s=3600):
        cells = [cell.split() for cell in self._tallies]
        names = [tally_name("home", ad, "", [("device", d) for d in rest]) for ad, *rest in cells]
        campaign = Campaign(Rules("adaptive", features=features))
        record = Record(campaign.with_ads(sorted({cell[0] for cell in cells})))
        clicks, shown = np.hstack(self._clicks), np.hstack(self._shown)
        clicks = clicks[:, clicks[2] <= self.now_s]
        tally, times_s = np.hstack([shown[:2], clicks[:2].astype(int)])
        ones, is_click = np.ones(clicks.shape[1], int), np.arange(len(tally)) >= shown.shape[1]
        rows = Rows(tally, times_s + START_S, 0 * tally, np.r_[shown[2], 0 * ones], 1 * is_click)
        late = delays.by_day(0 * ones, bucket_of(clicks[2] - clicks[1]), START_S * ones, ones)
        lens, now_s = Lens.of(record, lift=False), START_S + self.now_s
        past = Past([(0, lens.dated(names, rows, now_s))], [late], now_s, window_s)
        return Counts(record, replace(lens.add_up(names, rows, now_s), past=past), now_s)


def rates_of(counts):
    impressions, clicks = counts.evidence()
    return clicks / impressions


def after(low_s, high_s):
    return lambda rng, shown_s: shown_s + rng.uniform(low_s, high_s, len(shown_s))


PLAIN = {"a": (270, 0.2), "b": (30, 0.1)}
seeds = pytest.mark.parametrize("seed", range(3))


@seeds
@pytest.mark.parametrize(("outage_s", "since_s"), [(20, 2), (20, 8), (300, 30), (300, 200)])
@pytest.mark.parametrize("usual_s", [0, 3])
def test_the_clicks_of_an_outage_are_not_the_usual_delay(seed, outage_s, since_s, usual_s):
    site = Site(seed).run(outage_s, PLAIN, after(0, usual_s))
    site.run(outage_s, PLAIN, lambda rng, shown_s: np.full(len(shown_s), 2 * outage_s + 1))
    counts = site.run(since_s, PLAIN, after(0, usual_s)).counts()
    assert rates_of(counts)[0] == pytest.approx(0.2, rel=0.08)
    assert counts.fit.pending.max() < 0.06


@seeds
@pytest.mark.parametrize("since_s", [2, 30, 150, 290])
@pytest.mark.parametrize("batches", [2, 6])
def test_clicks_that_always_come_in_batches_are_waited_for(seed, since_s, batches):
    def upload(rng, shown_s):
        return (shown_s // 300 + 1) * 300

    counts = Site(seed).run(300 * batches + since_s, PLAIN, upload).counts()
    assert rates_of(counts) == pytest.approx([0.2, 0.1], rel=0.1)
    assert counts.fit.pending == pytest.approx(since_s / (300 * batches + since_s), abs=0.07)
    assert np.isnan(counts.fit.changed_s).all()


@seeds
@pytest.mark.parametrize(("age_s", "error"), [(30, 0.25), (38, 0.15), (45, 0.12), (60, 0.1)])
def test_delays_of_seconds_are_learned_in_the_first_minute(seed, age_s, error):
    counts = Site(seed).run(age_s, PLAIN, after(8, 20)).counts()
    assert rates_of(counts)[0] == pytest.approx(0.2, rel=error)
    assert counts.fit.pending[0] == pytest.approx(14 / age_s, abs=error / 2)


@seeds
@pytest.mark.parametrize("age_s", [16, 20, 25])
def test_a_guess_at_delays_not_yet_seen_stays_within_bounds(seed, age_s):
    assert 0.1 < rates_of(Site(seed).run(age_s, PLAIN, after(8, 20)).counts())[0] < 0.5


@seeds
def test_no_click_is_expected_past_the_window(seed):
    counts = Site(seed).run(45, PLAIN, after(0, 40)).counts(window_s=40)
    assert rates_of(counts)[0] == pytest.approx(0.2, rel=0.08)
    assert counts.fit.pending[0] == pytest.approx(20 / 45, abs=0.03)


@seeds
def test_a_stall_whose_clicks_never_come_lowers_no_rate(seed):
    site = Site(seed).run(100, PLAIN).run(100, PLAIN, after(999, 999)).run(30, PLAIN)
    assert rates_of(site.counts()) == pytest.approx([0.2, 0.1], rel=0.15)


TRIAL = {"a phone": (50, 0.2), "a desk": (50, 0.02), "b phone": (50, 0.1), "b desk": (50, 0.15)}
CHOSEN = {cell: TRIAL[cell] for cell in ("a phone", "b desk")}


@seeds
@pytest.mark.parametrize("since_s", [0, 8])
def test_a_stall_says_nothing_of_who_likes_an_ad(seed, since_s):
    site = Site(seed).run(130, TRIAL).run(200, CHOSEN, after(999, 999)).run(since_s, CHOSEN)
    counts = site.counts(("device",))
    phone, desk = counts.fit.visitors.appeal.by_tally.reshape(2, 2)[1]
    assert desk / phone == pytest.approx(1.5, rel=0.25)
    alpha, beta = counts.segments().factors.beliefs(np.array([[0], [1]]))
    rates = (alpha / (alpha + beta))[:, :2]
    assert rates[:, 0] / rates[:, 1] == pytest.approx([2, 0.02 / 0.15], rel=0.35)
    assert np.isnan(counts.fit.changed_s).all()


@seeds
@pytest.mark.parametrize("since_s", [0, 20, 200])
@pytest.mark.parametrize("features", [(), ("country",)])
def test_dropping_a_feature_is_no_change_and_ads_are_judged_by_all_visitors(
    seed, since_s, features
):
    site = Site(seed).run(10, TRIAL).run(200, CHOSEN)
    counts = site.run(since_s, {"a": (50, 0.11), "b": (50, 0.125)}).counts(features)
    assert np.isnan(counts.fit.changed_s).all()
    first, second = rates_of(counts)
    assert first / second == pytest.approx(0.11 / 0.125, rel=0.17)
    assert second == pytest.approx(0.125, rel=0.15)
