"""What the demo's agents compute. Their scripted cells import it in real kernels."""

from __future__ import annotations

import ast
import heapq
import os
import warnings
from collections import Counter
from pathlib import Path

from pydantic import BaseModel

from shoal.runtime.text import clean, decode

MAX_FILES = 100_000
MAX_FILE_BYTES = 16 * 2**20
MAX_SHARDS = 32
FILES_PER_SHARD = 8
SHOWN = 5
_SKIPPED_FOLDERS = frozenset({"__pycache__", "node_modules"})


class Survey(BaseModel):
    text_files: int = 0
    other_files: int = 0
    lines_by_suffix: dict[str, int] = {}
    functions: int = 0
    classes: int = 0
    longest_files: list[tuple[int, str]] = []
    longest_functions: list[tuple[int, str]] = []


def shards(root: str) -> list[list[str]]:
    """The regular files under `root`, less hidden ones, dealt out so that each shard has a like amount to read."""
    files: list[tuple[int, str]] = []
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if not name.startswith(".") and name not in _SKIPPED_FOLDERS]
        paths = (Path(folder, name) for name in names if not name.startswith("."))
        files += [(path.stat().st_size, str(path)) for path in paths if path.is_file() and not path.is_symlink()]
        if len(files) > MAX_FILES:
            raise ValueError(f"there are over {MAX_FILES:,} files; run the demo on a smaller folder")
    count = min(MAX_SHARDS, -(-len(files) // FILES_PER_SHARD))
    by_size = [path for _, path in sorted(files)]
    return [by_size[first::count] for first in range(count)]


def survey(paths: list[str]) -> Survey:
    return combine([_survey_file(Path(path)) for path in paths])


def _survey_file(path: Path) -> Survey:
    try:
        text = decode(path.read_bytes()) if path.stat().st_size <= MAX_FILE_BYTES else None
    except OSError:
        text = None
    if text is None:
        return Survey(other_files=1)
    name, lines = clean(str(path)), text.count("\n") + (not text.endswith("\n") and text != "")
    nodes = _python_nodes(text) if path.suffix == ".py" else []
    functions = [node for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    lengths = (((node.end_lineno or 0) - node.lineno + 1, f"{name}:{node.lineno} {node.name}") for node in functions)
    return Survey(
        text_files=1,
        lines_by_suffix={clean(path.suffix) or "(none)": lines},
        functions=len(functions),
        classes=sum(isinstance(node, ast.ClassDef) for node in nodes),
        longest_files=[(lines, name)],
        longest_functions=heapq.nlargest(SHOWN, lengths),
    )


def _python_nodes(source: str) -> list[ast.AST]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return list(ast.walk(ast.parse(source)))
        except (SyntaxError, ValueError, RecursionError):
            return []


def combine(parts: list[Survey]) -> Survey:
    lines: Counter[str] = Counter()
    for part in parts:
        lines.update(part.lines_by_suffix)
    return Survey(
        text_files=sum(part.text_files for part in parts),
        other_files=sum(part.other_files for part in parts),
        lines_by_suffix=dict(lines.most_common()),
        functions=sum(part.functions for part in parts),
        classes=sum(part.classes for part in parts),
        longest_files=heapq.nlargest(SHOWN, (file for part in parts for file in part.longest_files)),
        longest_functions=heapq.nlargest(SHOWN, (found for part in parts for found in part.longest_functions)),
    )


def report(results: list[Survey | Exception]) -> str:
    """Raises the first failure, since a total that lacks a shard would not be true."""
    for result in results:
        if isinstance(result, Exception):
            raise result
    total = combine([result for result in results if isinstance(result, Survey)])
    sections = {
        "Lines by suffix": [(lines, suffix) for suffix, lines in total.lines_by_suffix.items()][:SHOWN],
        "Longest files": total.longest_files,
        "Longest Python functions": total.longest_functions,
    }
    lines = [
        f"Survey of {clean(os.getcwd())}, by {len(results)} child agents with a scripted model",
        "",
        f"{total.text_files:,} text files with {sum(total.lines_by_suffix.values()):,} lines; "
        f"{total.other_files:,} binary, unreadable or over {MAX_FILE_BYTES >> 20} MB; hidden files left out",
        f"{total.functions:,} Python functions and {total.classes:,} classes",
    ]
    for title, rows in sections.items():
        if rows:
            lines += ["", title, *(f"{count:>10,}  {name}" for count, name in rows)]
    return "\n".join(lines)
