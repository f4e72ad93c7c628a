"""Random programs, and an exact scheduler that shares nothing with the product's replay."""

import random
from collections import Counter, namedtuple

from synthetic import MS, US, Synthetic

PHASES = ["read", "solve", "pack", "write"]
# A time, and how much of it each (rank, phase, name) took on the longest way there.
Time = namedtuple("Time", "ns path")


def generate(seed):
    """The number of ranks, and steps in an order that cannot deadlock."""
    chance = random.Random(seed)
    ranks, steps = chance.randint(2, 6), []
    for _ in range(chance.randint(40, 400)):
        kind = chance.choice(["work"] * 5 + ["send", "send", "receive", "receive", "group",
                                             "bcast", "kernel", "kernel", "synchronize"])
        members = chance.sample(range(ranks), chance.randint(2, ranks))
        length = chance.randrange(MS, 9 * MS) if kind in ("work", "kernel") else 0
        steps.append((kind, members, chance.choice(PHASES), length, chance.randrange(US, 5 * US)))
    return ranks, steps


class Schedule:
    """`factor(rank, phase)` scales the hosts' work. `planted` is the profile of the run."""

    def __init__(self, ranks, steps, factor=lambda rank, phase: 1):
        self.planted = Synthetic(ranks, gpus_per_node=ranks)
        self.factor, self.sequence = factor, 0
        self.hosts = [Time(0, Counter())] * ranks
        self.streams = [None] * ranks
        self.in_flight = []
        for kind, *arguments in steps:
            getattr(self, kind)(*arguments)
        while self.in_flight:
            self.receive([], "", 0, US)
        for rank in range(ranks):
            self.synchronize([rank], "", 0, US)
        self.group(list(range(ranks)), "", 0, US, same_cost=True)
        self.end = self.hosts[0]

    @staticmethod
    def after(time, key, length):
        return Time(time.ns + length, time.path + Counter({key: length}))

    def call(self, rank, name, cost, *awaited, category="mpi", **columns):
        start = self.hosts[rank]
        ready = max([start, *awaited], key=lambda time: time.ns)
        self.hosts[rank] = self.after(ready, (rank, "", name), cost)
        length = self.hosts[rank].ns - start.ns
        self.planted.event(rank, name, category, start.ns, length, **columns)
        return start

    def work(self, members, phase, length, _):
        rank = members[0]
        length = round(length * self.factor(rank, phase))
        self.planted.range(rank, phase, self.hosts[rank].ns, length)
        self.hosts[rank] = self.after(self.hosts[rank], (rank, phase, ""), length)

    def send(self, members, _phase, _length, cost):
        self.in_flight.append((*members[:2], self.call(members[0], "MPI_Bsend", cost)))

    def receive(self, _members, _phase, _length, cost):
        if not self.in_flight:
            return
        source, dest, sent = self.in_flight.pop(0)
        posted = self.call(dest, "MPI_Recv", cost, sent)
        self.planted.add("messages", source=source, dest=dest, send_ns=sent.ns, post_ns=posted.ns,
                         recv_ns=self.hosts[dest].ns, send_track=source, recv_track=dest)

    def group(self, members, _phase, _length, cost, same_cost=False):
        comm, arrivals = self.planted.comm("group", members), [self.hosts[rank] for rank in members]
        for place, rank in enumerate(members):
            self.call(rank, "MPI_Allreduce", cost + (0 if same_cost else 101 * place), *arrivals,
                      comm=comm, sequence=0)

    def bcast(self, members, _phase, _length, cost):
        comm, root = self.planted.comm("group", members), self.hosts[members[0]]
        for place, rank in enumerate(members):
            self.call(rank, "MPI_Bcast", 3 + place, root, comm=comm, sequence=0, peer=members[0])

    def kernel(self, members, _phase, length, cost):
        rank = members[0]
        self.sequence += 1
        launch = self.call(rank, "cudaLaunchKernel", cost, category="cuda_api",
                           correlation=self.sequence)
        start = max([launch, self.streams[rank] or launch], key=lambda time: time.ns)
        start = self.after(start, (rank, "", ""), cost // 2)
        self.streams[rank] = self.after(start, (rank, "", "gemm"), length)
        self.planted.event(rank, "gemm", "kernel", start.ns, length, correlation=self.sequence,
                           track=self.planted.stream(rank))

    def synchronize(self, members, _phase, _length, cost):
        if stream := self.streams[members[0]]:
            self.call(members[0], "cudaDeviceSynchronize", cost, stream, category="cuda_api")
