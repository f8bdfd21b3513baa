"""One replacement in a text file, which leaves every other byte as it was."""

import codecs
import difflib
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
# UTF-32 first, because its little-endian mark starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_DECLARATION = re.compile(rb"\A(?:.*\n)?.*?(?:coding|charset)[:=][ \t]*[\"']?([-\w.]+)")
_LINE_END = re.compile(r"\r\n|\n|\r")


def replace(path: Path, old: str, new: str) -> str:
    """Returns the diff."""
    real = Path(os.path.realpath(path))
    with _locked(real) as data:
        mark, encoding = _encoding(path, data)
        text = data[len(mark) :].decode(encoding)
        if mark:
            old, new = old.removeprefix("\ufeff"), new.removeprefix("\ufeff")
        start, end = _only_match(path, text, old)
        edited = text[:start] + _with_line_ends(new, old, text, start, end) + text[end:]
        if edited == text:
            raise ValueError(f"new_str is the same as old_str, so {path} is unchanged")
        try:
            _write(real, mark + edited.encode(encoding))
        except UnicodeEncodeError as error:
            raise ValueError(
                f"{path} is read as {encoding}, which lacks {error.object[error.start]!a}. It is unchanged"
            ) from None
    return _diff(path, text, edited)


@contextmanager
def _locked(path: Path) -> Iterator[bytes]:
    """Agents that edit one file at once take turns, so no edit is lost."""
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


def _encoding(path: Path, data: bytes) -> tuple[bytes, str]:
    """One under which the bytes come back exactly. Latin-1 is such for any."""
    mark = next((mark for mark in _MARKS if data.startswith(mark)), b"")
    if not mark and b"\0" in data:
        raise ValueError(f"{path} is not text: it has NUL bytes and no byte-order mark")
    declared = [found[1].decode()] if (found := _DECLARATION.match(data[:500])) else []
    body = data[len(mark) :]
    for encoding in [_MARKS[mark]] if mark else ["utf-8", *declared, "cp1252", "latin-1"]:
        with suppress(UnicodeError, LookupError):
            if body.decode(encoding).encode(encoding) == body:
                return mark, encoding
    raise ValueError(f"{path} is not the {_MARKS[mark]} that its byte-order mark says")


def _only_match(path: Path, text: str, old: str) -> tuple[int, int]:
    if not old:
        raise ValueError("old_str is empty. Give the text to replace; to create a file, write it")
    # "\n" stands for any line end, and never for half of one.
    pattern = r"(?:\r\n|(?<!\r)\n|\r(?!\n))".join(map(re.escape, old.replace("\r\n", "\n").split("\n")))
    # As a look-ahead, it also finds matches that overlap.
    spans = [found.span(1) for found in islice(re.finditer(f"(?=({pattern}))", text), _LISTED_MATCHES + 1)]
    if len(spans) == 1:
        return spans[0]
    if spans:
        count = f"over {_LISTED_MATCHES}" if len(spans) > _LISTED_MATCHES else len(spans)
        lines = ", ".join(str(_line_number(text, start)) for start, _ in spans[:_LISTED_MATCHES])
        raise ValueError(
            f"old_str occurs {count} times in {path} (lines {lines}), which is unchanged. "
            "Add the text around the one that you mean"
        )
    hint = "Read the file again and copy the text exactly"
    if old.split() and (near := re.search(r"\s+".join(map(re.escape, old.split())), text)):
        hint = f"Line {_line_number(text, near.start())} has it with other spacing"
    raise ValueError(f"old_str was not found in {path}, which is unchanged. {hint}")


def _line_number(text: str, place: int) -> int:
    return len(_LINE_END.findall(text, 0, place)) + 1


def _with_line_ends(new: str, old: str, text: str, start: int, end: int) -> str:
    """The replaced line ends in their order, and then that of the line where the match ends."""
    nearest = _LINE_END.search(text, end - old.endswith("\n")) or _LINE_END.search(text)
    if not nearest or old.endswith("\r"):
        return new
    ends = iter(_LINE_END.findall(text, start, end))
    following = "\r\n" if text.startswith("\r\n", nearest.start() - 1) else nearest[0]
    return re.sub(r"\r?\n", lambda _: next(ends, following), new)


def _write(path: Path, data: bytes) -> None:
    before = path.stat()
    descriptor, draft = tempfile.mkstemp(prefix=".edit-", dir=path.parent)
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
        os.replace(draft, path)
    except BaseException:
        Path(draft).unlink(missing_ok=True)
        raise


def _diff(path: Path, before: str, after: str) -> str:
    """One hunk, from the first line that differs to the last."""
    old, new = _lines(before), _lines(after)
    head = _common(old, new)
    tail = _common(old[head:][::-1], new[head:][::-1])
    first, dropped = max(head - _CONTEXT_LINES, 0), max(tail - _CONTEXT_LINES, 0)
    old, new = old[first : len(old) - dropped], new[first : len(new) - dropped]
    # Only what can be shown is compared, which keeps a huge edit quick.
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
