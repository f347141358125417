"""What the name of a column says about the times in it."""

import re

from cosimgym_env.datafiles.table import StampPosition

PARTS = {
    "year": "year|yr|yyyy|jahr|année|año|anno|jaar",
    "month": "month|mo|mm|monat|mois|mes|mese|maand",
    "day": "day|dy|dd|tag|jour|día|dia|giorno|dag",
    "hour": "hour|hr|hh|he|hourending|stunde|heure|hora|ora|uur",
    "minute": "minute|min|minuto|minuut",
    "second": "second|sec|sekunde",
}
_NOUNS = PARTS | {"interval": "interval|period|quarter|quarter hour|slot|viertelstunde|periodo|periode"}
_END = r"(?:hour|interval|period)?end(?:e|s|ing|time)?|he|to|until|stop|bis|fin|fine|einde?|tot"
_BEGIN = r"(?:hour|interval|period)?(?:begin(?:n|s|ning)?|start(?:s|ing|time)?)|hb|from|von|début|inicio|van"
_OF_A_MARKET = "delivery|settlement|trading|trade|operating|opr|market"
_QUALIFIER = re.compile(rf"{_END}|{_BEGIN}|{_OF_A_MARKET}|local|number|no|id|of|the")


def spaced(header: str) -> str:
    """GMTIntervalEnd and interval_end, with spaces between their words."""
    return re.sub(r"_|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", header)


def names_part(header: str, part: str) -> bool:
    """Whether the column is named as that part of a time, or as the number of an `interval`."""
    words = _words(re.sub(r"\(.*\)", "", header))
    if part in ("hour", "interval"):
        words = [word for word in words if re.fullmatch(_NOUNS[part], word) or not _QUALIFIER.fullmatch(word)]
        words = words[:-1] if words[1:] == ["day"] else words
    return bool(re.fullmatch(_NOUNS[part], " ".join(words)))


def stated_position(header: str) -> StampPosition | None:
    """A name with both, as that of a range, states neither."""
    words = _words(re.sub(r"(?i)(?<=.)\b(?:to|from) +\w[\w ]*", "", header))  # as in "time (to the minute)"
    begins, ends = (any(re.fullmatch(each, word) for word in words) for each in (_BEGIN, _END))
    return None if begins == ends else "end" if ends else "begin"


def _words(header: str) -> list[str]:
    text = re.sub(rf"\b({_OF_A_MARKET})(?=hour|interval|period)", r"\1 ", spaced(header).lower())
    return re.findall(r"[^\W_]+", text)
