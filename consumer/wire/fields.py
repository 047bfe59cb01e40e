"""ADLEVER_FIELDS: where each of adlever's fields is in a user's own events."""

from dataclasses import dataclass
from typing import Self

from consumer.errors import InputError
from consumer.wire.paths import Path as Path
from consumer.wire.paths import parse as parse_path

IMPRESSION_FIELDS = ("id", "campaign", "ad", "ts", "ignore")
CLICK_FIELDS = ("id", "ts", "ignore")
CONVERSION_FIELDS = (*CLICK_FIELDS, "order", "value")

_KEYS = (
    *IMPRESSION_FIELDS,
    *(f"click.{name}" for name in CLICK_FIELDS),
    "order",
    "value",
    *(f"conversion.{name}" for name in CONVERSION_FIELDS),
    "kind",
    "kind.impression",
    "kind.click",
    "kind.conversion",
    "context",
)
_FEATURE = "context."


@dataclass(frozen=True)
class Fields:
    impression: dict[str, Path]
    """Where each of our fields is in their records."""
    click: dict[str, Path]
    conversion: dict[str, Path]
    kind: Path
    """The field that tells them apart in a topic that holds more than one kind."""
    impression_kind: str
    click_kind: str
    conversion_kind: str
    context: Path
    """The object that holds an impression's features. It may hold any of the fields above too."""
    features: dict[str, Path]
    """The features that are found elsewhere."""
    given: frozenset[str]
    """The names that the user mapped, such as `campaign` and `click.ts`."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `ours=theirs` pairs, such as `ad=creative.id,click.id=impression_id`."""
        theirs = {}
        for pair in text.split(","):
            key, _, value = map(str.strip, pair.partition("="))
            if not value or not (key in _KEYS or (key.startswith(_FEATURE) and key != _FEATURE)):
                names = f"{', '.join(_KEYS)}, {_FEATURE}FEATURE"
                raise InputError(f"{pair!r} is not NAME=value with a NAME of {names}")
            theirs[key] = value
        impression = {name: parse_path(theirs.get(name, name)) for name in IMPRESSION_FIELDS}
        click = _paths(theirs, "click", CLICK_FIELDS)
        conversion = _paths(theirs, "conversion", CONVERSION_FIELDS)
        for paths in (impression, click):
            _check_distinct(paths)
        kinds = [theirs.get(f"kind.{each}", each) for each in ("impression", "click", "conversion")]
        if kinds[0] == kinds[1]:
            raise InputError("kind.impression and kind.click must differ")
        kind = parse_path(theirs.get("kind", "type"))
        context = parse_path(theirs.get("context", "context"))
        features = {
            key.removeprefix(_FEATURE): parse_path(value)
            for key, value in theirs.items()
            if key.startswith(_FEATURE)
        }
        return cls(
            impression=impression,
            click=click,
            conversion=conversion,
            kind=kind,
            impression_kind=kinds[0],
            click_kind=kinds[1],
            conversion_kind=kinds[2],
            context=context,
            features=features,
            given=frozenset(theirs),
        )

    def check_conversions(self) -> None:
        """Raise InputError if conversions cannot be read. That is no fault while they are off."""
        try:
            _check_distinct(self.conversion)
        except InputError as error:
            raise InputError(f"ADLEVER_FIELDS: in a conversion, {error}") from None
        if self.conversion_kind in (self.impression_kind, self.click_kind):
            raise InputError("ADLEVER_FIELDS: kind.conversion must differ from the other kinds")

    def path_of(self, feature: str) -> Path:
        return self.features.get(feature) or (*self.context, feature)

    def pairs(self) -> dict[str, str]:
        """Every name's value, defaults included, so that two mappings can be compared."""
        paths = self.impression | {f"click.{name}": path for name, path in self.click.items()}
        kinds = {"kind.impression": self.impression_kind, "kind.click": self.click_kind}
        paths |= {f"conversion.{name}": path for name, path in self.conversion.items()}
        kinds["kind.conversion"] = self.conversion_kind
        paths |= {"kind": self.kind, "context": self.context}
        paths |= {_FEATURE + feature: path for feature, path in self.features.items()}
        return {name: ".".join(path) for name, path in paths.items()} | kinds

    def mapped_as(self, name: str, *, click: bool, conversion: bool = False) -> str | None:
        """The name under which the user mapped this field, or None if it has its default."""
        kind = "conversion." if conversion else "click." if click else ""
        names = kind + name, name
        return next((each for each in names if each in self.given), None)


def _paths(theirs: dict[str, str], kind: str, names: tuple[str, ...]) -> dict[str, Path]:
    return {
        name: parse_path(theirs.get(f"{kind}.{name}", theirs.get(name, name))) for name in names
    }


def _check_distinct(paths: dict[str, Path]) -> None:
    for name, path in paths.items():
        for other, longer in paths.items():
            if name != other and longer[: len(path)] == path:
                raise InputError(f"{name} and {other} would both be read from {'.'.join(path)!r}")
