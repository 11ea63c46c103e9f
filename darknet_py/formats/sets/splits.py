"""What the parts of a data set are called."""

import re

SPLITS = ("train", "valid", "test")
WHOLE = ""  # the one part of a set that has no splits
WORD = re.compile(
    r"(?<![a-z])(?:(train(?:ing)?)|(val(?:id(?:ation)?)?)|(test(?:ing)?))"
    r"(?:set|data|images)?(?![a-z])"
)


def split_of(name: str) -> str:
    """The one split in a name such as 'val2017' or 'obj_Train_data', or else WHOLE."""
    found = {SPLITS[(match.lastindex or 0) - 1] for match in WORD.finditer(name.lower())}
    return found.pop() if len(found) == 1 else WHOLE


def split_named(key: str) -> str:
    """As `split_of`, for a name that says nothing more, apart from a year."""
    return split_of(key) if WORD.fullmatch(re.sub(r"\d{4}$", "", key.lower())) else WHOLE
