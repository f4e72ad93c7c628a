"""Newer releases of Debian, each with a build of its own."""

from cluster import require_sandbox
from harness import SOURCE, run

BUILD = "/var/build"


def run_in(suite, *command):
    return run(SOURCE / "tests/support/in-debian", suite, f"RANKSCOPE_TEST_BUILD={BUILD}", *command,
               timeout=2400)


def build_in(suite):
    """Builds the whole tree there, and gives the system's root."""
    require_sandbox()
    run_in(suite, "cmake", "-S.", "-B", BUILD, "-GNinja", "-DRANKSCOPE_WERROR=ON")
    run_in(suite, "cmake", "--build", BUILD)
    return SOURCE / ".deps" / f"debian-{suite}"
