"""Reads back what `hf_xet` wrote to a `local://` store.

Such a store admits one process at a time, so each upload gets its own, and is read here without `hf_xet`.
A shard lists files as ranges of chunks in xorbs, in 48-byte records. A xorb is a run of compressed chunks.
"""

import hashlib
import struct
import threading

RECORD = struct.Struct("<32s4I")
END_OF_FILES = b"\xff" * 32
HAS_VERIFICATION, HAS_SHA256 = 1 << 31, 1 << 30
PLAIN, LZ4, GROUPED_LZ4 = range(3)


class XetStores:
    def __init__(self, folder):
        self._folder = folder.absolute()
        self._lock = threading.Lock()
        self._count = 0
        self._chunks = set()
        # What a store shared by all uploads would have lacked.
        self.new_bytes = 0

    def new_url(self):
        with self._lock:
            self._count += 1
            store = self._folder / str(self._count)
        store.mkdir(parents=True)
        return f"local://{store}"

    def content(self, sha256):
        """The chunks of the newest upload that claimed this hash, or None."""
        for number in range(self._count, 0, -1):
            store = self._folder / str(number) / "xet/xorbs"
            for shard in store.glob("shards/*.mdb"):
                if ranges := _files(shard).get(sha256):
                    return self._counted(store, ranges)
        return None

    def _counted(self, store, ranges):
        for xorb, first, end in ranges:
            for chunk in _chunks(store / f"xorbs/default.{xorb}", first, end):
                key = hashlib.sha256(chunk).digest()
                with self._lock:
                    self.new_bytes += 0 if key in self._chunks else len(chunk)
                    self._chunks.add(key)
                yield chunk


def _hex(raw):
    return "".join(f"{word:016x}" for word in struct.unpack("<4Q", raw))


def _files(shard):
    data = shard.read_bytes()
    records = RECORD.iter_unpack(data[RECORD.size : len(data) - len(data) % RECORD.size])
    files = {}
    for file_hash, flags, count, _, _ in records:
        if file_hash == END_OF_FILES:
            break
        terms = [next(records) for _ in range(count * 2 if flags & HAS_VERIFICATION else count)][:count]
        if flags & HAS_SHA256:
            files[_hex(next(records)[0])] = [(_hex(xorb), first, end) for xorb, _, _, first, end in terms]
    return files


def _chunks(xorb, first, end):
    with xorb.open("rb") as file:
        for number in range(end):
            header = file.read(8)
            stored, size = int.from_bytes(header[1:4], "little"), int.from_bytes(header[5:8], "little")
            if number < first:
                file.seek(stored, 1)
            else:
                yield _unpack(file.read(stored), header[4], size)


def _unpack(stored, scheme, size):
    if scheme == PLAIN:
        return stored
    import pyarrow

    data = pyarrow.decompress(stored, size, "lz4", asbytes=True)
    if scheme == LZ4:
        return data
    chunk, start = bytearray(size), 0
    for lane in range(4):
        length = len(range(lane, size, 4))
        chunk[lane::4] = data[start : start + length]
        start += length
    return bytes(chunk)
