"""Spends known times in known functions. The tests find lines by their comments."""

import gc
import hashlib
import sys
import threading
import time


def spin(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        sum(range(1000))  # spin


class Größe:
    def __init__(self):
        list(map(lambda seconds: spin(seconds), [0.4]))


def slowest():
    time.sleep(0.9)  # sleep


def native():
    hashlib.pbkdf2_hmac("sha256", b"a", b"b", 1_500_000)  # native


def collect():
    cycles = [[] for _ in range(300_000)]
    end = time.monotonic() + 0.4
    while cycles and time.monotonic() < end:
        gc.collect()


def contend():
    threads = [threading.Thread(target=spin, args=[0.6]) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def stay():
    print("ready", flush=True)
    yield sys.stdin.readline()


for scene in sys.argv[1:]:
    list(stay()) if scene == "stay" else globals()[scene]()  # scene
