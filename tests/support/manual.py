"""The code blocks of the README and the manual."""

import re

from harness import SOURCE

PAGES = [page for page in [SOURCE / "README.md", *sorted(SOURCE.glob("share/docs/*.md"))]
         if page.exists()]

# These are typed in a checkout, not on a cluster.
CHECKOUT_COMMAND = re.compile(r"^\s*(cmake|cpack|ctest|git) |(?<![\w/])(share/scripts|tests|\.ci)/",
                              re.MULTILINE)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def cluster_blocks(page):
    return [block for block in blocks(page, "sh") if not CHECKOUT_COMMAND.search(block)]


def checkout_blocks(page):
    return [block for block in blocks(page, "sh") if CHECKOUT_COMMAND.search(block)]
