"""The code blocks and the inline commands of the README and the manual."""

import re

from harness import SOURCE

DOCS = SOURCE / "share" / "docs"
PAGES = [SOURCE / "README.md", *sorted(DOCS.glob("*.md"))]
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)

# These are typed in a checkout, not on a cluster.
CHECKOUT_COMMAND = re.compile(
    r"^(cmake|cpack|pip|sudo) |(?<![\w/])(share/scripts|tests|\.ci)/", re.MULTILINE)


def blocks(page, language):
    return [text for marked, text in BLOCK.findall(page.read_text()) if marked == language]


def languages(page):
    return {language for language, _ in BLOCK.findall(page.read_text())}


def cluster_blocks(page):
    return [block for block in blocks(page, "sh") if not CHECKOUT_COMMAND.search(block)]


def checkout_blocks(page):
    return [block for block in blocks(page, "sh") if CHECKOUT_COMMAND.search(block)]


def prose(page):
    return BLOCK.sub("", page.read_text())


def inline_code(page):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]
