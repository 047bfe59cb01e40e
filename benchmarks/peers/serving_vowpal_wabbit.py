"""Vowpal Wabbit's contextual bandit in memory, behind redis-py, replies pipelined.

Arguments: the channel, and the ads as JSON. It parses each ad and each context only once, and it
never learns, which costs a prediction the same as if it had.
"""

import os
import sys
from functools import cache
from random import choices

import orjson
from redis import Redis
from vowpalwabbit import Example, Workspace

REPLIES_A_PIPELINE = 128


def main(channel: str, names: str) -> None:
    model = Workspace("--cb_explore_adf --quiet -q UA --squarecb --gamma_scale 30 --coin")
    ads = orjson.loads(names)
    actions, places = [Example(model, f"|A ad={ad}") for ad in ads], range(len(ads))

    @cache
    def examples(*context: tuple[str, str]) -> list[Example]:
        return [Example(model, "shared |U " + " ".join(map("=".join, context))), *actions]

    redis = Redis.from_url(os.environ["ADLEVER_REDIS_URL"])
    requests, replies = redis.pubsub(ignore_subscribe_messages=True), redis.pipeline(False)
    requests.subscribe(channel)
    while True:
        message = requests.get_message(timeout=0 if len(replies) else None)
        if message:
            request = orjson.loads(message["data"])
            chances = model.predict(examples(*request["context"].items()))
            (won,) = choices(places, chances)
            selection = {"id": os.urandom(12).hex(), "ad": ads[won], "probability": chances[won]}
            reply = {
                "request_id": request["request_id"],
                "campaign": request["campaign"],
                "selections": [selection],
            }
            replies.publish(request["reply_to"], orjson.dumps(reply))
        if not message or len(replies) == REPLIES_A_PIPELINE:
            replies.execute()


if __name__ == "__main__":
    main(*sys.argv[1:])
