import json

import pytest

from consumer.contexts import context_of
from producer_sim.readers import log as log_reader


def contexts(log):
    return [
        context
        for chunk in log.chunks()
        for context in zip(
            *([texts[c] for c in codes] for texts, codes in chunk.values), strict=True
        )
    ]


def test_columns_are_named_as_other_flags_name_them(load):
    log = load("Device Type,ad,click,Slot\nphone,a,1,2\n,b,0,1\n", features=("slot", "device_type"))
    assert contexts(log) == [("2", "phone"), ("1", "")]
    assert log.features == ("slot", "device_type")
    assert "position from 'Slot'; features from 'Slot', 'Device Type'" in log.description


@pytest.mark.parametrize(
    ("cell", "requested"),
    [
        *[(cell, 3) for cell in ("3", "3.0", "3,00", " 3 ")],
        *[(cell, True) for cell in ("true", "True", "TRUE")],
        *[(cell, None) for cell in ("", " ", "-", "NULL", "NaN")],
        *[(cell, cell) for cell in ("NA", "007", "3.10", "1,000", "x" * 200)],
        ("-1.0", -1.0),
        ("2.5", 2.5),
        ("Zu\N{COMBINING DIAERESIS}rich", "Zürich"),
    ],
)
def test_a_cell_has_the_value_of_a_request(load, cell, requested):
    log = load(f"ad;click;f\na;1;{cell}\n", features=("f",))
    assert contexts(log) == [context_of({"f": requested}, ["f"])]


def test_json_values_are_those_of_a_request(load):
    given = [3, 3.0, 2.5, True, None, "phone"]
    lines = [json.dumps({"ad": "a", "click": 0, "f": value}) for value in given]
    log = load("\n".join([*lines, '{"ad": "a", "click": 1}']), features=("f",))
    assert contexts(log) == [context_of({"f": value}, ["f"]) for value in [*given, None]]


def test_values_follow_their_rows_through_sorting_merging_and_chunks(load, monkeypatch):
    monkeypatch.setattr(log_reader, "CHUNK_ROWS", 2)
    rows = ["c,2024-01-03,a,tv", "a,2024-01-01,a,phone", "a,2024-01-01,a,", "b,2024-01-02,b,pc"]
    text = "\n".join(["imp id,time,ad,device", *rows])
    log = load(text, clicks="imp id\nb\n", features=("device",))
    assert contexts(log) == [("phone",), ("pc",), ("tv",)]


@pytest.mark.parametrize(
    ("text", "feature", "complaint"),
    [
        (
            "ad,click,os\na,1,x\n",
            "device",
            "--features 'device'. Its columns are 'ad', 'click', 'os'",
        ),
        (",ad,click\n0,a,1\n", "?", "no column for --features '?'"),
        ("ad,click,os,os\na,1,x,y\n", "os", "two columns named 'os'"),
        ("ad,clicked\na,1\n", "clicked", "'clicked' is the click column"),
        ("ad,click\na,1\n", "ad", "known before the ad is chosen"),
    ],
)
def test_a_feature_that_cannot_be_read_is_refused(refusal, text, feature, complaint):
    assert complaint in refusal(text, features=(feature,))
