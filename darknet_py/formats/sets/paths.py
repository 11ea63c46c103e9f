"""A picture's class by its path, as in the lists of Darknet's classifiers."""

import os
import re
from collections.abc import Iterator, Sequence

from darknet_py.common.errors import Problems, some

WORDS = re.compile(r"[^\W_]+")


class _Finder:
    """Darknet takes a name anywhere in the path, so 'cat' is also in 'cattle' and in '/cats/'."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names, self.by_words = names, dict[tuple[str, ...], set[int]]()
        for number, name in enumerate(names):
            self.by_words.setdefault(tuple(WORDS.findall(name)), set()).add(number)
        self.lengths = sorted({len(words) for words in self.by_words} - {0}, reverse=True)

    def as_words(self, text: str) -> set[int]:
        words, found = WORDS.findall(text), set[int]()
        for length in self.lengths:  # 'hot dog' uses up its 'dog'
            for start in range(len(words) - length + 1):
                if numbers := self.by_words.get(tuple(words[start : start + length])):
                    found |= numbers
                    words[start : start + length] = [""] * length
        return found

    def anywhere(self, text: str) -> set[int]:
        inside = {number: name for number, name in enumerate(self.names) if name and name in text}
        return {n for n, a in inside.items() if not any(a in b != a for b in inside.values())}

    def clues(self, path: str) -> Iterator[set[int]]:
        """The best first."""
        folder, stem = os.path.split(os.path.splitext(path)[0])
        in_name, parent = self.as_words(stem), os.path.basename(folder)
        if parent in self.names and all(self.names[n].isdecimal() for n in in_name):
            yield {self.names.index(parent)}  # 7/3.png is the third picture of a 7
        yield in_name
        yield self.as_words(parent)
        if not in_name:
            yield self.anywhere(stem)
            yield self.as_words(folder)
            yield self.anywhere(parent)

    def candidates(self, path: str) -> set[int]:
        found = set[int]()
        for clue in self.clues(path):
            if len(found := found & clue or found or clue) == 1:
                break
        return found


def classes_in(paths: Sequence[str], names: Sequence[str]) -> list[int]:
    finder, classes, problems = _Finder(names), list[int](), []
    for path in paths:
        classes += (found := finder.candidates(path))
        if len(found) != 1:
            held = some([names[number] for number in sorted(found)] or names)
            problems.append(
                f"{path}: its path has {'several' if found else 'none'} of the class names "
                f"({held}); put it in a folder that is named for its class"
            )
    if problems:
        raise Problems(problems)
    return classes
