"""Does ADLEVER_FIELDS name the keys and kinds that the records really have?"""

from collections.abc import Iterator
from statistics import mode
from typing import Any, NamedTuple

from consumer.doctor import typos
from consumer.doctor.findings import Results
from consumer.doctor.readings import Reading
from consumer.doctor.typos import Guess
from consumer.wire import paths
from consumer.wire.fields import CLICK_FIELDS, Fields
from consumer.wire.paths import Path
from consumer.wire.shapes import REQUIRED

_FLAGS = (True, False, "true", "false", "1", "0", None)
_WITHOUT = {
    "campaign": "they count as `default`",
    "order": "an impression has one at most",
    "value": "they add no value",
}
_DEFAULTS = {"ts": "they get their records' timestamps", "campaign": "they get campaign `default`"}


class _Field(NamedTuple):
    """One of our fields, in the sampled events of one kind in one topic."""

    name: str
    path: Path
    kind: str
    reading: Reading
    documents: list[Any]

    @property
    def had(self) -> int:
        return sum(value is not None for value in map(paths.lookup(self.path), self.documents))

    @property
    def setting(self) -> str:
        own = self.kind != "impression" and self.name in CLICK_FIELDS
        return f"{self.kind}.{self.name}" if own else self.name

    def absence(self) -> str:
        share = f"{len(self.documents) - self.had:,} of {len(self.documents):,}"
        return f"{self.reading.topic}: {share} {self.kind}(s) have no `{'.'.join(self.path)}`"

    def guess(self) -> Guess | None:
        own = self.reading.decoder.shapes[self.reading.kinds[self.kind]]
        taken = {".".join(path) for path in own.fields.values() if path != self.path}
        if self.name == "ignore":
            candidates = typos.paths_holding(self.documents, _FLAGS.__contains__, self.path)
        else:
            taken.add(".".join(self.path))
            candidates = typos.paths_holding(self.documents, _is_given, self.path)
        return typos.closest_path(self.path, (each for each in candidates if each not in taken))


def check(fields: Fields, readings: list[Reading], *, counted: bool) -> Results:
    for reading in readings:
        if reading.decoder.shared and reading.documents:
            yield from _kinds(fields, reading, counted=counted)
    optional: dict[str, list[_Field]] = {}
    for field in _sampled_fields(readings):
        if field.name in REQUIRED:
            yield from _required(field)
        elif mapped := fields.mapped_as(
            field.name, click=field.kind == "click", conversion=field.kind == "conversion"
        ):
            optional.setdefault(mapped, []).append(field)
        elif field.name in _WITHOUT and not field.had and (guess := field.guess()):
            result = _WITHOUT[field.name]
            yield "warning", f"{field.absence()}, so {result}; {_mend(field.name, guess)}"
    for setting, uses in optional.items():
        yield from (_ignore if uses[0].name == "ignore" else _optional)(setting, uses)


def _sampled_fields(readings: list[Reading]) -> Iterator[_Field]:
    for reading in readings:
        for kind, value in reading.kinds.items():
            if documents := reading.documents.get(value):
                for name, path in reading.decoder.shapes[value].fields.items():
                    yield _Field(name, path, kind, reading, documents)


def _required(field: _Field) -> Results:
    if 2 * field.had >= len(field.documents):
        return
    remedy = _mend(field.setting, guess := field.guess())
    if not guess and not field.reading.decoder.shared:
        remedy += (
            ", or if the topic holds other events too, name it for both impressions and clicks"
        )
    yield "failed", f"{field.absence()}; {remedy}"


def _optional(setting: str, uses: list[_Field]) -> Results:
    """Where some topic or kind has the field, the others may be doing without it on purpose."""
    lacking = [field for field in uses if not field.had]
    for field in lacking:
        if len(lacking) == len(uses):
            yield "failed", f"{field.absence()}; {_mend(setting, field.guess())}"
        else:
            yield "warning", f"{field.absence()}, so {(_WITHOUT | _DEFAULTS)[field.name]}"


def _ignore(setting: str, uses: list[_Field]) -> Results:
    """A healthy site may send this only for the rare bot, so its absence alone is no fault."""
    if any(field.had for field in uses):
        return
    spelled = ".".join(uses[0].path)
    guess = max(filter(None, (field.guess() for field in uses)), default=None)
    if guess and guess.text == spelled:  # It is there, as null.
        return
    absence = f"no recent event has `{spelled}`"
    if guess and guess.likeness >= typos.ALL_BUT_CERTAIN:
        yield "failed", f"{absence}; {_mend(setting, guess)}"
    else:
        yield "warning", f"{absence}; unless only rare events have it, {_mend(setting, guess)}"


def _kinds(fields: Fields, reading: Reading, *, counted: bool) -> Results:
    """Clicks and conversions can be too rare for a sample, so their absence alone is no fault.

    Nor is that of impressions, once some have been `counted`.
    """
    ours = {f"kind.{kind}": value for kind, value in reading.kinds.items()}
    unseen = {setting: kind for setting, kind in ours.items() if kind not in reading.documents}
    others = [kind for kind in reading.documents if kind is not None and kind not in ours.values()]
    documents = [document for some in reading.documents.values() for document in some]
    none_has = f"{reading.topic}: no recent record has `{'.'.join(fields.kind)}`"
    if unseen == ours and not counted:
        holders = list(
            typos.paths_holding(documents, list(ours.values()).__contains__, fields.kind)
        )
        if holders:
            wanted = " or ".join(map(repr, ours.values()))
            yield "failed", f"{none_has} of {wanted}; {_mend('kind', Guess(1, mode(holders)))}"
            return
        if not others:
            keys = typos.paths_holding(documents, _is_given, fields.kind)
            yield "failed", f"{none_has}; {_mend('kind', typos.closest_path(fields.kind, keys))}"
            return
    for setting, kind in unseen.items():
        guess = typos.closest_value(kind, others)
        never_seen = "kind.impression" in unseen and not counted
        if never_seen or (guess and guess.likeness >= typos.ALL_BUT_CERTAIN):
            yield "failed", f"{none_has} of {kind!r}; {_mend(setting, guess)}"
        else:
            rare = f"unless {setting.removeprefix('kind.')}s are rare"
            yield "warning", f"{none_has} of {kind!r}; {rare}, {_mend(setting, guess)}"


def _mend(setting: str, guess: Guess | None) -> str:
    if guess:
        return f"try `{setting}={guess.text}` in ADLEVER_FIELDS"
    return f"check `{setting}` in ADLEVER_FIELDS"


def _is_given(value: Any) -> bool:
    return value is not None
