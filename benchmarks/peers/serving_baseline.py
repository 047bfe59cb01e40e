"""The serving baseline: River's Thompson sampler in memory, behind redis-py, replies pipelined.

Arguments: the channel, and each ad's impressions and clicks as JSON. It never refreshes them,
and it does not work out the probability of its choice.
"""

import sys

import orjson
from river import bandit, proba
from transport import serve


def main(channel: str, counts: str) -> None:
    policy = bandit.ThompsonSampling(reward_obj=proba.Beta(), seed=0)
    ads = []
    for ad, (impressions, clicks) in orjson.loads(counts).items():
        ads.append(ad)
        for number in range(impressions):
            policy.update(ad, number < clicks)
    serve(channel, lambda _: (policy.pull(ads), None))


if __name__ == "__main__":
    main(*sys.argv[1:])
