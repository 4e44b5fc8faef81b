"""Draws a terminal's screen as a picture, to look at and for the docs. It needs the DejaVu fonts."""

import functools

from PIL import Image, ImageDraw, ImageFont
from rich.cells import cell_len
from rich.color import blend_rgb, parse_rgb_hex
from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

SIZE, WIDTH, HEIGHT, MARGIN = 15, 9, 19, 14
_NORMAL = ("282c34", "e06c75", "98c379", "e5c07b", "61afef", "c678dd", "56b6c2", "d7dae0")
_BRIGHT = ("7f848e", "ef8790", "b0d894", "f0d197", "82c4ff", "d898ea", "79cfd9", "ffffff")
THEME = TerminalTheme(
    parse_rgb_hex("1b1e24"), parse_rgb_hex("d7dae0"), [*map(parse_rgb_hex, _NORMAL)], [*map(parse_rgb_hex, _BRIGHT)]
)


@functools.cache
def _font(bold, italic, character):
    if "\u2800" <= character <= "\u28ff":  # Braille, which spinners use and the monospaced face lacks
        return ImageFont.truetype("DejaVuSans.ttf", SIZE)
    face = "Bold" * bold + "Oblique" * italic
    return ImageFont.truetype(f"DejaVuSansMono{'-' * bool(face)}{face}.ttf", SIZE)


def _colours(style):
    ink = style.color.get_truecolor(THEME) if style.color else THEME.foreground_color
    paper = style.bgcolor.get_truecolor(THEME, foreground=False) if style.bgcolor else THEME.background_color
    ink, paper = (paper, ink) if style.reverse else (ink, paper)
    return tuple(blend_rgb(ink, paper, 0.42) if style.dim else ink), tuple(paper)


def draw(screen, columns, cursor=None):
    """`screen` has SGR escape sequences, and `cursor` is a column and a row."""
    lines, console = Text.from_ansi(screen.removesuffix("\n")).split(allow_blank=True), Console()
    image = Image.new("RGB", (columns * WIDTH + 2 * MARGIN, len(lines) * HEIGHT + 2 * MARGIN), THEME.background_color)
    pen = ImageDraw.Draw(image)
    for row, line in enumerate(lines):
        x, y = MARGIN, MARGIN + row * HEIGHT
        for index, character in enumerate(line.plain):
            style, width = line.get_style_at_offset(console, index), WIDTH * cell_len(character)
            ink, paper = _colours(style)
            if width:
                pen.rectangle((x, y, x + width - 1, y + HEIGHT - 1), paper)
            pen.text((x, y), character, ink, _font(bool(style.bold), bool(style.italic), character))
            if style.underline:
                pen.line((x, y + HEIGHT - 3, x + width, y + HEIGHT - 3), ink)
            x += width
    if cursor:
        x, y = MARGIN + cursor[0] * WIDTH, MARGIN + cursor[1] * HEIGHT
        pen.rectangle((x, y + 1, x + 1, y + HEIGHT - 2), tuple(THEME.foreground_color))
    return image.quantize(128, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
