import csv
import json
from collections import Counter

import numpy as np
import pytest

from consumer.campaigns import Rules
from consumer.errors import InputError
from consumer.ledger.names import ad_and_group, tally_name, values_in
from consumer.views.reader import Reader
from consumer.views.sums import Sums
from consumer.wire.fields import Fields
from producer_sim.publisher.records import Records
from producer_sim.readers import Values
from producer_sim.replay.cells import CellTally

DEVICES = {"phone": "phone", "<b>{tv}'\\": "<b>{tv}'\\", "": None}
TIERS = {"3": "3", "3.0": "3", "True": "true", "": None}
"""Each cell, and the value that it is counted under."""


def by_context(shell, campaign, *features):
    sums, counts = Reader(shell.store).counts(campaign).sums, Counter()
    for name, shown, clicked in zip(sums.names, *sums.counts.tolist(), strict=True):
        cell = ad_and_group(name)[0], *map(values_in(name).get, features)
        counts.update({(*cell, 0): shown - clicked, (*cell, 1): clicked})
    return +counts


def test_counts_by_context_equal_the_files_and_a_rerun_sets_the_rules(shell, start_worker):
    shell.env["ADLEVER_FIELDS"] = "context=who,context.tier=account.tier"
    start_worker(shell.env)
    rows = [
        (f"ad{n % 7}", [*DEVICES][n % 3], [*TIERS][n % 4], int(n % 5 == 0)) for n in range(5000)
    ]
    log = shell.write("may.csv", "ad,Device,tier,click", rows)

    shell.replay(log)
    assert shell.store.catalog.campaign("replay-may").rules == Rules(policy="thompson")

    flags = "--features", "device,tier", "--duplicates", 0.2
    printed = shell.run("producer_sim", "replay", log, *flags).stdout
    assert by_context(shell, "replay-may", "device", "tier") == Counter(
        (ad, DEVICES[device], TIERS[tier], click) for ad, device, tier, click in rows
    )
    assert "The counts by device, tier equal the file's, in all 63 cells." in printed
    rules = shell.store.catalog.campaign("replay-may").rules
    assert rules == Rules(policy="adaptive", features=("device", "tier"))

    shell.adlever("campaigns", "set", "replay-may", "--features", "device")
    assert "do not include 'tier'" in shell.refusal(log, *flags)
    assert shell.store.catalog.campaign("replay-may").rules.features == ("device",)
    assert shell.impressions("replay-may") == 5000


def test_a_public_log_is_counted_by_context(shell, worker, public_data):
    path, features = public_data / "obd_men_thompson.csv", ["position", "user_feature_2"]
    campaign = shell.replay(path, "--features", ",".join(features))["campaign"]
    with path.open() as file:
        rows = csv.DictReader(file)
        logged = Counter((r["item_id"], *map(r.get, features), int(r["click"])) for r in rows)
    assert by_context(shell, campaign, *features) == logged


@pytest.mark.quick
def test_an_impression_has_its_context_and_null_for_a_blank():
    records = Records(Fields.parse("id=id"), [("home", "a")], False, ["os", "a.b"])
    values = [Values(["", "iOS"], np.array([1, 0])), Values(['"x"'], np.array([0, 0]))]
    sent = records.impressions("12", np.array([0, 0]), None, values)
    assert [json.loads(each)["context"] for each in sent] == [
        {"os": "iOS", "a.b": '"x"'},
        {"os": None, "a.b": '"x"'},
    ]


@pytest.mark.quick
@pytest.mark.parametrize(
    "mapping", ["context.os=campaign", "ad=context.os.ad", "ignore=context.os"]
)
def test_a_feature_never_overwrites_another_field(mapping):
    with pytest.raises(InputError, match="would both be written"):
        Records(Fields.parse(mapping), [("home", "a")], False, ["os"])


@pytest.mark.quick
def test_impressions_that_the_worker_counted_in_other_cells_are_reported():
    tally = CellTally([("home", "a")], ["os"])
    values = Values(["iOS", "Tizen"], np.array([0, 1, 1]))
    tally.add(np.zeros(3, int), [values], np.array([False, True, False]))
    names = [tally_name("home", "a", "", [("os", os)]) for os in ("iOS", "")]
    told = tally.compared_with([Sums(names, np.array([[1.0, 2], [0, 1]]))])
    assert "2 impressions and 1 clicks are in other cells" in told
