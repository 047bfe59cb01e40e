"""A report goes by the schedules as they were at the time."""

from consumer.changes import Entry, change_between
from consumer.report.events import events_of
from consumer.report.gain import running
from consumer.report.series import DAY_S
from consumer.times import format_s
from tests.report.campaigns import Site


class Edited(Site):
    """Two ads, for ten days."""

    def __init__(self):
        super().__init__(["a", "b"], 10)
        self.first_s, self.entries = self.now_s, {}

    def day(self, number):
        return format_s(self.first_s + number * DAY_S)

    def set(self, ad, **fields):
        before = self.record
        self.edit(lambda campaign: campaign.with_fields([ad], **fields))
        entry = Entry(self.now_s, "ads set", change_between(before, self.record))
        self.entries[len(self.entries) + 1] = entry

    def show(self, days, b):
        for _ in range(days):
            self.add([1000, 1000 * b], [50, 10 * b])

    def findings(self):
        found = super().findings()
        found.entries = self.entries
        return found

    def on_schedule(self):
        events = events_of(self.findings())
        return [(format_s(at_s), text) for at_s, text in events if "on schedule" in text]


def ended_and_brought_back():
    site = Edited()
    site.set("b", end=site.day(2))
    site.show(2, b=True)
    site.show(6, b=False)
    site.set("b", end=None)
    site.show(2, b=True)
    return site


def test_no_gain_is_claimed_over_an_ad_that_had_ended():
    it = ended_and_brought_back().findings()
    ran = running(it.series, it.counts.index, it.entries.values())
    assert ran[1].tolist() == [True] * 2 + [False] * 6 + [True] * 2


def test_an_end_that_was_cleared_later_stays_on_the_timeline():
    site = ended_and_brought_back()
    assert site.on_schedule() == [(site.day(2), "Ended “b” on schedule.")]


def test_a_start_that_changed_nothing_is_not_on_the_timeline():
    site = Edited()
    site.set("b", state="paused", start=site.day(2))
    site.show(5, b=False)
    site.set("a", start=site.day(1))
    site.show(5, b=False)
    assert site.on_schedule() == []
