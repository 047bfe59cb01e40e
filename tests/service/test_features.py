"""A site that sends contexts, from its first request to who prefers what."""

import asyncio
import time
from functools import partial

from consumer.client import AsyncClient, Client
from consumer.settings import Settings
from consumer.store import Store
from tests.api.calling import FLAGS, PATIENT_S, Api, with_api
from tests.core.conftest import Adlever
from tests.faults.waiting import eventually
from tests.service.conftest import with_campaign

LIKED = {"phone": "red", "desktop": "blue"}
UNLISTED = {"email": "quince@example.com", "basket": [{"sku": 1}]}


def test_a_worker_learns_each_visitors_ad_and_serves_it_every_way(env, start_worker):
    env = with_campaign(env)
    adlever, settings = Adlever(env), Settings.load(env)
    adlever("init", "--partitions=1")
    adlever("campaigns", "set", "home", "--policy=adaptive", "--features=device", "--floor=0.05")
    worker = start_worker(with_api(env, ADLEVER_LOG_LEVEL="debug"))
    api, shown, clicks = Api.of(worker), [], []
    with Client(settings) as client:
        for number, device in enumerate([*LIKED] * 300):
            context = {"device": device} | UNLISTED
            chosen = client.select("home", context=context, timeout=PATIENT_S)
            shown.append({"id": chosen.id, "campaign": "home", "ad": chosen.ad, "context": context})
            if chosen.ad == LIKED[device] and number % 3:
                clicks.append({"id": chosen.id})
    api.post("/v1/events", {"impressions": shown, "clicks": clicks}, 200)
    eventually("the clicks", lambda: adlever.json("stats", "home")["clicks"] == len(clicks))

    async def awaited(context):
        async with AsyncClient(settings) as client:
            chosen = await client.select("home", context=context, timeout=PATIENT_S)
        return chosen.ad, chosen.probability

    def over_http(context):
        reply = api.post("/v1/select", {"campaign": "home", "context": context}, 200)
        return reply["selections"][0]["ad"], reply["selections"][0]["probability"]

    def as_a_flag(context):
        flag = api.post(f"{FLAGS}/home", {"context": context | {"targetingKey": "u"}}, 200)
        return flag["value"], flag["metadata"]["probability"]

    def from_the_shell(context):
        flags = "--context", '{"basket": [1]}', "--context", f"device={context['device']}"
        (chosen,) = adlever.json("select", "home", *flags, f"--timeout={PATIENT_S}")["selections"]
        return chosen["ad"], chosen["probability"]

    def serves(ask, device):
        ad, probability = ask({"device": device} | UNLISTED)
        return ad == LIKED[device] and probability > 0.85

    for ask in (
        lambda context: asyncio.run(awaited(context)),
        over_http,
        as_a_flag,
        from_the_shell,
    ):
        for device in LIKED:
            eventually(f"the ad that a {device} likes", partial(serves, ask, device))

    values = adlever.json("stats", "home", "--by=device")["values"]
    assert {each["value"]: (each["impressions"], each["ads"][0]["ad"]) for each in values} == {
        device: (300, ad) for device, ad in LIKED.items()
    }
    requested = Store(settings).requested
    eventually("a summary", lambda: requested.lately(time.time()))
    assert requested.lately(time.time())["home"].features["device"].values.keys() == LIKED.keys()
    assert "quince" not in worker.log()
    misspelt = adlever("select", "home", "--context", "devise=phone").stderr
    assert "skipped 'devise': campaign 'home' has the features device" in misspelt
    assert "takes names" in adlever("campaigns", "set", "home", "--features=a=b", code=2).stderr
    assert "KEY=VALUE" in adlever("select", "home", "--context=phone", code=2).stderr
