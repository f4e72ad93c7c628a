"""Reads exported traces back: Perfetto's protobuf directly, and OTF2 through otf2-print."""

import re
import struct
from collections import defaultdict
from types import SimpleNamespace

from harness import run


def _varint(data, at):
    value = shift = 0
    while True:
        value |= (data[at] & 127) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 128:
            return value, at


def _fields(data):
    """{field number: [values]} of one protobuf message."""
    fields, at = defaultdict(list), 0
    while at < len(data):
        key, at = _varint(data, at)
        if key & 7 == 0:
            value, at = _varint(data, at)
        else:
            length, at = _varint(data, at) if key & 7 == 2 else (8, at)
            value, at = data[at:at + length], at + length
        fields[key >> 3].append(value)
    assert at == len(data)
    return fields


class PerfettoTrace:
    """Slices, flows and counters, with events taken in time order as Perfetto takes them."""

    def __init__(self, path):
        self.tracks, self.slices, self.critical_path, self.ids = {}, [], [], []
        self.flows, self.counters = defaultdict(list), defaultdict(list)
        self._texts, self._open, self._processes = {}, defaultdict(list), {}
        events = []
        for packet in map(_fields, _fields(path.read_bytes())[1]):
            for interned in packet[12]:
                for kind, (entry,) in _fields(interned).items():
                    self._texts[kind, _fields(entry)[1][0]] = _fields(entry)[2][0].decode()
            for descriptor in packet[60]:
                self._add_track(_fields(descriptor))
            events += [(packet[8][0], _fields(event)) for event in packet[11]]
        for time, event in sorted(events, key=lambda pair: pair[0]):
            self._add_event(time, event)
        assert not any(self._open.values()), "slices were left open"

    def _add_track(self, fields):
        """A track is known by its parent's name and its own."""
        if fields[3]:
            process = _fields(fields[3][0])
            track = self._processes[process[1][0]] = (process[6][0].decode(),)
        elif fields[4]:
            thread = _fields(fields[4][0])
            track = (*self._processes[thread[1][0]], thread[5][0].decode())
            self.ids.append(thread[2][0])
        else:
            track = (*(self.tracks[fields[5][0]] if fields[5] else ()), fields[2][0].decode())
        self.tracks[fields[1][0]] = track

    def _add_event(self, time, event):
        (kind,), (uuid,) = event[9], event[11]
        stack = self._open[uuid]
        if kind == 4:
            self.counters[self.tracks[uuid]].append((time, *struct.unpack("<d", event[44][0])))
        elif kind == 2:
            stack.pop().end = time
        else:
            item = SimpleNamespace(
                track=self.tracks[uuid], name=self._texts[2, event[10][0]], start=time, end=time,
                category=self._texts[1, event[3][0]], parent=stack[-1].name if stack else None,
                args=dict(map(self._annotation, map(_fields, event[4]))))
            (self.critical_path if item.category == "critical_path" else self.slices).append(item)
            for flow in event[47]:
                self.flows[flow].append(item)
            if kind == 1:
                stack.append(item)

    def _annotation(self, fields):
        name = self._texts[3, fields[1][0]]
        if fields[17]:
            return name, self._texts[29, fields[17][0]]
        return name, fields[4][0] if fields[4] else struct.unpack("<d", fields[5][0])[0]


def otf2_events(anchor, strict=True):
    """(kind, location, time, details) of each event. `strict` refuses any warning."""
    result = run("otf2-print", *(["--warnings-as-errors"] if strict else []), anchor)
    assert not strict or not result.stderr
    found = re.findall(r"^([A-Z_]+) +(\d+) +(\d+) *(.*)$", result.stdout, re.MULTILINE)
    return [(kind, int(location), int(time), details) for kind, location, time, details in found]


def otf2_envelopes(events, *kinds):
    """(location, peer within the communicator, bytes) of sends or receives."""
    return [(location, int(re.match(r"\w+: (\d+)", details)[1]),
             int(re.search(r"Length: (\d+)", details)[1]))
            for kind, location, _, details in events if kind in kinds]
