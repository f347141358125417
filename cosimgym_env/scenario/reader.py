"""YAML to plain data, with the line of every key.

PyYAML's own loaders follow YAML 1.1, where 5e6 is text, 12:30 is 750, `on` is true and a repeated key
silently wins. So only its parser is used, and plain scalars are read by the rules of YAML 1.2.
"""

import re
from pathlib import Path
from typing import Any, NoReturn

import yaml

from cosimgym_env import limits
from cosimgym_env.scenario.problems import Place, Problems

_WORDS = {
    spelling: value
    for word, value in {"": None, "~": None, "null": None, "true": True, "false": False}.items()
    for spelling in (word, word.title(), word.upper())
}
_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_INTEGER = re.compile(rf"[-+]?(?=.{{1,100}}$){_DIGITS}")
_FLOAT = re.compile(rf"[-+]?(?:{_DIGITS}\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(?:inf|nan)", re.IGNORECASE)


def read_yaml(path: Path, problems: Problems) -> Any:
    if (size := path.stat().st_size) > limits.FILE_BYTES:
        problems.add(
            (),
            f"the file has {size:,} bytes, and the limit is {limits.FILE_BYTES:,}. "
            "Keep data in a table file, and repeat a federate with n_instances.",
        )
        raise problems.error()
    return parse_yaml(path.read_bytes(), problems)


def parse_yaml(content: bytes, problems: Problems) -> Any:
    try:
        return _Reader(content, problems).document()
    except yaml.MarkedYAMLError as error:
        problems.lines = {(): error.problem_mark.line + 1} if error.problem_mark else {}
        began = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
        fix = "Indent with spaces, close every bracket, and quote text that holds ': ' or begins with '*'."
        if "\N{NO-BREAK SPACE}".encode() in content:  # as in text that was pasted from a web page
            fix = "The file holds no-break spaces (U+00A0); replace them with plain ones. " + fix
        problems.add((), f"not valid YAML: {error.problem}{began}. {fix}")
    except yaml.reader.ReaderError as error:
        problems.add((), f"not text at byte {error.position}: {error.reason}. Save the file as UTF-8.")
    raise problems.error()


def plain_scalar(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        return float(text)
    return float(text.replace(".", "")) if _NOT_FINITE.fullmatch(text) else text


class _Reader:
    def __init__(self, content: bytes, problems: Problems) -> None:
        self._events = yaml.parse(content, yaml.CSafeLoader)
        self._problems = problems
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._count = 0

    def document(self) -> Any:
        documents = []
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (document := self._value(event, ())) is not None:
                documents.append(document)
                if len(documents) > 1:
                    self._refuse(event, "a second YAML document begins here; keep one scenario in a file")
        return documents[0] if documents else None

    def _value(self, event: Any, place: Place) -> Any:
        self._problems.lines.setdefault(place, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if len(place) > limits.YAML_DEPTH:
            self._refuse(event, f"nested deeper than the limit of {limits.YAML_DEPTH} levels")
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            self._refuse(event, f"the YAML tag {event.tag} is not supported; write a plain value")
        before = self._count
        self._count += 1
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = plain_scalar(event.value) if event.implicit[0] else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, (*place, index)) for index, item in enumerate(self._children())]
        else:
            value = self._mapping(place)
        if event.anchor:
            self._anchors[event.anchor] = value, self._count - before
        return value

    def _children(self) -> Any:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _mapping(self, place: Place) -> dict[Any, Any]:
        own: dict[Any, Any] = {}
        for event in self._children():
            line = event.start_mark.line + 1
            if not isinstance(event, yaml.ScalarEvent):
                self._refuse(event, "a key must be plain text; quote text that begins with '{' or '['")
            key = plain_scalar(event.value) if event.implicit[0] else event.value
            first_line = self._problems.lines.get((*place, key))
            self._problems.lines[(*place, key)] = line
            if key in own:
                self._problems.add(
                    (*place, key), f"duplicate key, first on line {first_line}; keep one of them"
                )
            own[key] = self._value(next(self._events), (*place, key))
        merged = own.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            if isinstance(other, dict):
                own = other | own
            else:
                self._problems.add((*place, "<<"), "only mappings can be merged")
        return own

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            self._refuse(
                event, f"no complete &{event.anchor} comes before *{event.anchor}; define or quote it"
            )
        value, size = self._anchors[event.anchor]
        self._count += size
        if self._count > limits.YAML_VALUES:
            self._refuse(event, f"aliases expand the file past the limit of {limits.YAML_VALUES:,} values")
        return value

    def _refuse(self, event: Any, message: str) -> NoReturn:
        self._problems.lines[()] = event.start_mark.line + 1
        self._problems.add((), message)
        raise self._problems.error()
