"""What the serving peers share: requests and replies through redis-py, replies pipelined."""

import os
from collections.abc import Callable
from typing import Any

import orjson
from redis import Redis

REPLIES_A_PIPELINE = 128


def serve(channel: str, choose: Callable[[dict[str, Any]], tuple[str, float | None]]) -> None:
    """`choose` returns a request's ad, and its probability."""
    redis = Redis.from_url(os.environ["ADLEVER_REDIS_URL"])
    requests, replies = redis.pubsub(ignore_subscribe_messages=True), redis.pipeline(False)
    requests.subscribe(channel)
    while True:
        message = requests.get_message(timeout=0 if len(replies) else None)
        if message:
            request = orjson.loads(message["data"])
            ad, probability = choose(request)
            reply = {
                "request_id": request["request_id"],
                "campaign": request["campaign"],
                "selections": [{"id": os.urandom(12).hex(), "ad": ad, "probability": probability}],
            }
            replies.publish(request["reply_to"], orjson.dumps(reply))
        if not message or len(replies) == REPLIES_A_PIPELINE:
            replies.execute()
