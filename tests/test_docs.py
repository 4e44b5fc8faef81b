"""Check that the commands, flags and links in the README and docs exist. No command is run."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import click
import pytest
from markdown_it import MarkdownIt

from shoal.cli import subcommands
from shoal.cli.main import cli
from shoal.cli.repl import slash

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MARKDOWN = MarkdownIt().enable("table")
KNOWN_PATHS = {"/etc", "/opt", "/proc", "/tmp", "/usr", "/healthz", "/metrics"}
SLASH_NAMES = {
    *slash.COMMANDS,
    *(name for names in slash.OTHER_NAMES.values() for name in names),
    *(file.stem for file in (ROOT / "cli/repl/shipped").glob("*.md")),
    *("fix", "commit"),  # the examples of a user's own commands
}

# `shoal` as a word of its own, up to the end of that shell command.
SHOAL_COMMAND = re.compile(r"(?:^|[|;&(]|\buv run|\b[A-Z_]+=\S*) *shoal(?= |$)([^|;&)#>\n]*)", re.MULTILINE)
SLASH_COMMAND = re.compile(r"(/[a-z]+)(?: (.*))?")
QUOTED = re.compile(r""""(?!\$\()[^"\n]*"|'[^'\n]*'""")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def tokens(markdown):
    for block in MARKDOWN.parse(markdown):
        yield block
        yield from block.children or ()


def code_samples(markdown):
    """Yield inline code and shell blocks, with continued lines joined and quoted arguments replaced by TEXT."""
    for token in tokens(markdown):
        if token.type == "code_inline" or (token.type == "fence" and token.info in ("sh", "bash")):
            yield QUOTED.sub("TEXT", token.content.replace("\\\n", " "))


def words_of(arguments):
    return re.findall(r"[^\s\[\],]+", arguments)


def unknown_words(command, words):
    """Return the subcommands and flags that `command` lacks. Words in capitals are placeholders."""
    while isinstance(command, click.Group) and words and words[0][0].islower():
        command = command.get_command(click.Context(command), words[0])
        if command is None:
            return words[:1]
        words = words[1:]
    parameters = command.params + subcommands.find("repl").params if command is cli else command.params
    known = {"-h", "--help", *(flag for parameter in parameters for flag in parameter.opts)}
    flags = [word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word)]
    return [flag for flag in flags if flag not in known]


def command_faults(markdown):
    faults = []
    for code in code_samples(markdown):
        for arguments in SHOAL_COMMAND.findall(code):
            faults += unknown_words(cli, words_of(arguments))
        if (found := SLASH_COMMAND.fullmatch(code)) and found[1] not in KNOWN_PATHS:
            name = found[1].removeprefix("/")
            if name not in SLASH_NAMES:
                faults.append(found[1])
            elif command := subcommands.find(name):
                faults += unknown_words(command, words_of(found[2] or ""))
    return faults


def anchors(page):
    """Return the anchors that GitHub gives to a page's headings."""
    blocks = MARKDOWN.parse(page.read_text())
    headings = [blocks[index + 1].content for index, block in enumerate(blocks) if block.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def relative_links(page):
    """Yield the file and the anchor of each link or image that points into the repository."""
    for token in tokens(page.read_text()):
        if address := token.attrGet("href") or token.attrGet("src"):
            url = urlsplit(address)
            if not url.scheme:
                yield (page.parent / unquote(url.path)).resolve() if url.path else page, url.fragment


def broken_links(page):
    return [
        f"{file.name}#{anchor}" if anchor else file.name
        for file, anchor in relative_links(page)
        if not file.exists() or (anchor and file.suffix == ".md" and anchor not in anchors(file))
    ]


@each_page
def test_commands_and_flags_exist(page):
    assert command_faults(page.read_text()) == []


@each_page
def test_links_resolve(page):
    assert broken_links(page) == []


def test_the_readme_links_to_every_page():
    readme, *pages = PAGES
    assert {page.resolve() for page in pages} <= {file for file, _ in relative_links(readme)}


@pytest.mark.parametrize(
    ("markdown", "faults"),
    [
        ("`shoal walk`", ["walk"]),
        ("`shoal cluster split`", ["split"]),
        ("`shoal -c`, `shoal --version` and `shoal --last`", ["--last"]),
        ("`shoal tree AGENT [--goto STEP] [--back]`", ["--back"]),
        ("`shoal down; uv tool upgrade --reinstall shoal`", []),
        ('```sh\ncat log | shoal run "Why; and how?" --gate "make -j2" \\\n  --fast  # not --this\n```', ["--fast"]),
        ('`eval "$(shoal complete bash)"`', ["complete"]),
        ("`/schedule`, `/fork --steps 2`, `/tmp` and `/v1/agents`", ["/schedule", "--steps"]),
    ],
)
def test_unknown_commands_and_flags_are_reported(markdown, faults):
    assert command_faults(markdown) == faults


def test_broken_links_are_reported(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# The `repo` object\n[a](#the-repo-object) [b](page.md#lost) ![c](lost.png) [d](https://a.test)")
    assert broken_links(page) == ["page.md#lost", "lost.png"]
