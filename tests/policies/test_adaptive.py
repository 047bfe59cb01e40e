import numpy as np
import pytest

from consumer.campaigns import Rules
from consumer.policies import Allocator
from producer_sim.evaluate.play import play_world
from producer_sim.worlds import WORLDS


def adaptive(impressions, clicks):
    return Allocator(
        Rules(policy="adaptive"), np.array(impressions, float), np.array(clicks, float)
    )


@pytest.mark.parametrize(
    ("world", "rounds", "delay", "runs", "most"),
    [
        ("course", 10_000, 100, 400, 0.85),
        ("typical", 100_000, 1000, 200, 0.85),
        ("pair", 20_000, 200, 1000, 0.9),
        ("anything", 10_000, 100, 400, 0.95),
        ("sparse", 200_000, 2000, 40, 0.6),
        ("outlier", 100_000, 1000, 40, 0.7),
        ("churn", 500_000, 5000, 40, 0.55),
    ],
)
def test_it_loses_fewer_clicks_than_thompson(world, rounds, delay, runs, most):
    ours, textbook = (
        play_world(policy, WORLDS[world], rounds=rounds, runs=runs, delay=delay, seed=0).regret
        for policy in ("adaptive", "thompson")
    )
    assert ours.mean() < most * textbook.mean()
    assert np.quantile(ours, 0.95) < 1.25 * np.quantile(textbook, 0.95)


def test_the_prior_follows_the_ads_and_how_much_they_differ():
    def prior(clicks):
        belief = adaptive([100_000] * len(clicks) + [0], [*clicks, 0])
        return belief.alpha[-1], belief.alpha[-1] + belief.beta[-1]

    (alike_clicks, alike_weight), (_, unlike_weight) = prior([400] * 20), prior([40, 760] * 10)
    assert alike_clicks / alike_weight == pytest.approx(0.004, rel=0.05)
    assert unlike_weight < alike_weight / 4


def test_beliefs_are_never_sharpened():
    belief = adaptive([5000, 0], [100, 0])
    assert belief.alpha[0] - belief.alpha[1] == pytest.approx(100)
    assert belief.beta[0] - belief.beta[1] == pytest.approx(4900)


def test_a_new_ad_gets_a_fair_share_rather_than_all():
    assert 0.3 < adaptive([1e6, 0], [2e4, 0]).among(np.arange(2))[1] < 0.55


def test_an_ad_with_a_bad_start_is_tried_again_as_the_traffic_grows():
    def share(traffic):
        return adaptive([traffic, 1000], [traffic * 0.02, 10]).among(np.arange(2))[1]

    assert share(1e4) < share(1e6) < share(1e8)
    assert share(1e6) * 1e6 > 1000
