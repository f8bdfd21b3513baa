"""Replacing text in a file, which leaves every other byte as it was."""

import errno
import fcntl
import os
import re
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

FILE_BYTES = 64 * 1024 * 1024
DIFF_LINES = 40
LINE_CHARS = 200

_CONTEXT_LINES = 2
_LISTED_MATCHES = 10
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_LINE_END = re.compile(r"\r\n|\n|\r")


def replace(path: Path, old: str, new: str, every: bool) -> str:
    """Returns the diff."""
    real = Path(os.path.realpath(path))
    with _locked(real) as data:
        codec = _codec(data)
        try:
            text = data.decode(*codec)
        except UnicodeDecodeError:
            raise ValueError(f"{path} is not the UTF-16 that its byte-order mark says") from None
        if "\0" in text:
            raise ValueError(f"{path} is not text in UTF-8 or UTF-16: it has NUL characters")
        mark = "\ufeff" if text.startswith("\ufeff") else ""
        text, old, new = (each.removeprefix(mark) for each in (text, old, new))
        spans = _matches(path, text, old, every)
        edited = _replaced(text, spans, old, new)
        if edited == text:
            raise ValueError(f"new_str is the same as old_str, so {path} is unchanged")
        _write(real, (mark + edited).encode(*codec))
    lines = [_diff(path, text, edited)]
    if every:
        lines.append(f"[matches replaced: {len(spans)}]")
    if not new.isascii() and _STRAY_BYTE.search(text):
        lines.append(f"[{path} has bytes that are not UTF-8. They are unchanged, and new_str is in UTF-8]")
    return "\n".join(lines)


def _codec(data: bytes) -> tuple[str, str]:
    """UTF-8, unless a byte-order mark says UTF-16. The error handlers make any bytes round-trip."""
    marked = [name for name in ("utf-16-le", "utf-16-be") if data.startswith("\ufeff".encode(name))]
    return (marked[0], "surrogatepass") if marked else ("utf-8", "surrogateescape")


@contextmanager
def _locked(path: Path) -> Iterator[bytes]:
    """Locks the file and yields its contents, so that concurrent edits by other agents are not lost."""
    while True:
        found = path.stat()
        if not stat.S_ISREG(found.st_mode):
            raise ValueError(f"{path} is not a regular file")
        if found.st_size > FILE_BYTES:
            raise ValueError(f"{path} is past the limit of {FILE_BYTES >> 20} MiB. Edit it as a stream")
        if not os.access(path, os.W_OK):
            raise PermissionError(errno.EACCES, "The file is read-only", str(path))
        with path.open("rb") as file:
            # Some network file systems have no locks.
            with suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_EX)
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                yield file.read()
                return


def _matches(path: Path, text: str, old: str, every: bool) -> list[tuple[int, int]]:
    if not old:
        raise ValueError("old_str is empty. Give the text to replace; to create a file, write it")
    # "\n" stands for any line end, and never for half of one.
    pattern = r"(?:\r\n|(?<!\r)\n|\r(?!\n))".join(map(re.escape, old.replace("\r\n", "\n").split("\n")))
    if every:
        spans = [found.span() for found in re.finditer(pattern, text)]
    else:
        # As a look-ahead, it also finds matches that overlap.
        spans = [
            found.span(1) for found in islice(re.finditer(f"(?=({pattern}))", text), _LISTED_MATCHES + 1)
        ]
    if len(spans) == 1 or (every and spans):
        return spans
    if spans:
        count = f"over {_LISTED_MATCHES}" if len(spans) > _LISTED_MATCHES else len(spans)
        lines = ", ".join(str(_line_number(text, start)) for start, _ in spans[:_LISTED_MATCHES])
        raise ValueError(
            f"old_str occurs {count} times in {path} (lines {lines}), which is unchanged. "
            "Add the text around the one that you mean, or pass replace_all=True"
        )
    hint = "Read the file again and copy the text exactly"
    if old.split() and (near := re.search(r"\s+".join(map(re.escape, old.split())), text)):
        hint = f"Line {_line_number(text, near.start())} has it with other spacing"
    elif not old.isascii() and _STRAY_BYTE.search(text):
        hint = "The file has bytes that are not UTF-8: match only ASCII text, or edit it as bytes"
    raise ValueError(f"old_str was not found in {path}, which is unchanged. {hint}")


def _line_number(text: str, place: int) -> int:
    return len(_LINE_END.findall(text, 0, place)) + 1


def _replaced(text: str, spans: list[tuple[int, int]], old: str, new: str) -> str:
    parts: list[str] = []
    position = 0
    first = nearest = _LINE_END.search(text)
    for start, end in spans:
        # Reuse the search for all matches on a line, or a long line would take quadratic time.
        if nearest and nearest.start() < (after := end - old.endswith("\n")):
            nearest = _LINE_END.search(text, after)
        parts += (text[position:start], _with_line_ends(new, old, text[start:end], nearest or first))
        position = end
    return "".join([*parts, text[position:]])


def _with_line_ends(new: str, old: str, matched: str, nearest: re.Match[str] | None) -> str:
    """Gives `new` the matched text's line ends in order, and after those the surrounding line's."""
    if not nearest or old.endswith("\r"):
        return new
    ends = iter(_LINE_END.findall(matched))
    following = "\r\n" if nearest.string.startswith("\r\n", nearest.start() - 1) else nearest[0]
    return re.sub(r"\r?\n", lambda _: next(ends, following), new)


def _write(path: Path, data: bytes) -> None:
    before = path.stat()
    descriptor, temporary = tempfile.mkstemp(prefix=".edit-", dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            # The owner first, since a change of owner clears the set-id bits.
            for owner in ((-1, before.st_gid), (before.st_uid, -1)):
                with suppress(OSError):
                    os.fchown(descriptor, *owner)
            os.fchmod(descriptor, stat.S_IMODE(before.st_mode))
            os.fsync(descriptor)
        os.replace(temporary, path)
    except BaseException:
        Path(temporary).unlink(missing_ok=True)
        raise


def _diff(path: Path, before: str, after: str) -> str:
    """One hunk, from the first line that differs to the last."""
    old, new = _lines(before), _lines(after)
    head = _common(old, new)
    tail = _common(old[head:][::-1], new[head:][::-1])
    first, dropped = max(head - _CONTEXT_LINES, 0), max(tail - _CONTEXT_LINES, 0)
    old, new = old[first : len(old) - dropped], new[first : len(new) - dropped]
    # Only what can be shown is compared, which keeps a huge edit quick.
    import difflib

    matcher = difflib.SequenceMatcher(None, old[: 10 * DIFF_LINES], new[: 10 * DIFF_LINES], autojunk=False)
    rows: list[str] = []
    for kind, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        rows += ((" " if kind == "equal" else "-") + line for line in old[old_start:old_end])
        if kind != "equal":
            rows += ("+" + line for line in new[new_start:new_end])
    shown = [row if len(row) <= LINE_CHARS else row[:LINE_CHARS] + " [...]" for row in rows[:DIFF_LINES]]
    old_count, new_count = (sum(not row.startswith(other) for row in shown) for other in "+-")
    heading = f"@@ -{first + bool(old_count)},{old_count} +{first + bool(new_count)},{new_count} @@"
    rest = ["[the rest of the diff is left out]"] if len(rows) > DIFF_LINES else []
    return "\n".join([f"--- {path}", f"+++ {path}", heading, *shown, *rest])


def _lines(text: str) -> list[str]:
    lines = _LINE_END.split(text)
    return lines if lines[-1] else lines[:-1]


def _common(one: list[str], other: list[str]) -> int:
    differing = (place for place, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))
