#!/usr/bin/env python3
"""Prints delta_v1.json. It follows docs/protocol.md, and shares no code with the crate."""
import hashlib
import json

MASK = 2**64 - 1
SALT = b"0123456789abcdef"


def splitmix(number: int) -> int:
    value = number * 0x9E3779B97F4A7C15 & MASK
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 & MASK
    value = (value ^ value >> 27) * 0x94D049BB133111EB & MASK
    return value ^ value >> 31


GEAR = [splitmix(byte + 1) for byte in range(256)]


def chunks(data: bytes, log: int) -> list[bytes]:
    found, start, gear = [], 0, 0
    for end, byte in enumerate(data, 1):
        gear = (2 * gear + GEAR[byte]) & MASK
        if (end - start >= 2 ** (log - 1) and gear < 2 ** (65 - log)) or end - start == 4 * 2**log or end == len(data):
            found.append(data[start:end])
            start = end
    return found


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def runs(payload: bytes, origins: list[tuple[int, int] | None], start: int, end: int) -> bytes:
    out = b""
    while start < end:
        new = start
        while new < end and origins[new] is None:
            new += 1
        old, first = new, origins[new] if new < end else None
        while first and old < end and origins[old] == (first[0], first[1] + old - new):
            old += 1
        out += varint(new - start) + payload[start:new] + varint(old - new)
        out += varint(first[0]) + varint(first[1]) if first else b""
        start = old
    return out


def case(base: bytes, payload: bytes, log: int, size: int, piece: int) -> dict[str, object]:
    def sign(chunk: bytes) -> bytes:
        return hashlib.sha256(SALT + chunk).digest()[:size]

    signatures = [sign(chunk) for chunk in chunks(base, log)]
    origins: list[tuple[int, int] | None] = []  # For each byte: a chunk, and how far past its start.
    following, anchor, past = -1, 0, 0
    for chunk in chunks(payload, log):
        if following >= 0 and signatures[following : following + 1] == [sign(chunk)]:
            following += 1
        elif sign(chunk) in signatures:
            anchor, past = signatures.index(sign(chunk)), 0
            following = anchor + 1
        else:
            following = -1
        origins += [(anchor, past + offset) if following >= 0 else None for offset in range(len(chunk))]
        past += len(chunk)
    pieces = [runs(payload, origins, start, min(start + piece, len(payload))) for start in range(0, len(payload), piece)]
    return {
        "chunk_log": log,
        "signature_size": size,
        "piece_size": piece,
        "chunks": [len(chunk) for chunk in chunks(base, log)],
        "signatures": b"".join(signatures).hex(),
        "runs_sha256": [hashlib.sha256(piece).hexdigest() for piece in pieces],
    }


def hashes(seed: int, count: int) -> bytes:
    return b"".join(hashlib.sha256(bytes([seed]) + number.to_bytes(4, "big")).digest() for number in range(count))


BASE = hashes(0, 1000) + bytes(20_000) + hashes(1, 2000)
PAYLOAD = BASE[:10_000] + b"inserted" + BASE[10_000:70_000] + BASE[75_000:]
CASES = [case(BASE, PAYLOAD, *settings) for settings in [(11, 5, 16384), (12, 8, 1 << 20), (14, 4, 32768)]]
print(json.dumps({"inputs": "BASE, PAYLOAD and SALT of make_delta_v1.py", "cases": CASES}, indent=1))
