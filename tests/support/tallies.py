"""Holds the agents' tally of waits against the report's replay of the same run."""

from reporting import report

# A budget so small that the tally runs from the start, and so large that nothing is thinned.
BOTH = "200M"


def tallied_and_replayed(recorded):
    """Each rank's waiting by the two, and how many events the tally missed."""
    assert "max-size-reached" not in recorded.notes()
    waits = recorded.table("waits")
    tallied = waits.eval("total_ns + between_ns").groupby(waits["rank"]).sum()
    replayed = [rank["waited_ns"] for rank in report(recorded.path)["ranks"]]
    return ([tallied.get(rank, 0) for rank in range(len(replayed))], replayed,
            recorded.table("nodes")["waits_missed"].sum())
