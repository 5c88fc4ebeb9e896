#!/usr/bin/env python3
"""Writes all that Python can read in some encodings, for encoding_test.cpp.

usage: repertoires.py FOLDER ENCODING...

ENCODING.bytes has every code, and ENCODING.text is its text in UTF-8. Each line of ENCODING.rare is
a code that may be refused, a space, and its text if it has one, both in hex.
"""

import re
import sys
from pathlib import Path

JIS_X_0212 = "8f(a[2679ab]|[b-d].|e[0-9a-d]).."
# Codes that glibc's iconv refuses, as patterns of hex digits.
REFUSED = {
    "big5hkscs": "a15a|a1c3|a1c5|a1fe|a240|a2cc|a2ce",  # duplicates
    "cp932": "80|a0|fd|fe|ff",  # unassigned bytes
    "euc_jis_2004": JIS_X_0212,
    "euc_jisx0213": JIS_X_0212,
    "gb18030": "8235903[7-9]|8235913[0-4]|8431823[6-9]|8431833[0-5]",  # moved by the 2022 edition
    "johab": "84[45].",  # lone final consonants
}
# Codes that it reads in another way. docs/commands.md lists them.
DIFFERENT = {
    "euc_jisx0213": "8ffdbb",
    "euc_jp": "8fa2b7",  # a full-width tilde, not "~"
    "euc_kr": "a4d4.{12}",  # a syllable that is spelled out stays as its letters
    "iso2022_jp_2": "1b242841.*",  # ESC $ ( A, Python's own way to choose GB 2312
    "iso2022_jp_2004": "1b242851225[67].*",  # full-width white parentheses
    "iso2022_jp_3": "1b24284f225[67].*",
    "palmos": "9b",  # Python's versions disagree
}
SINGLES = [bytes([value]) for value in range(256)]
UNICODE = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x110000)]))
CJK_PLANES = UNICODE[: UNICODE.index("\U00030000")]


def text_of(code: bytes, encoding: str) -> str:
    try:
        return code.decode(encoding)
    except UnicodeError:
        return ""


def codes_of(encoding: str) -> list[bytes]:
    """What Python writes for each character, and the other codes that it reads."""
    if encoding.startswith("utf"):
        # UTF-16's byte-order mark and then U+0000 would be UTF-32's mark.
        return [("a" + UNICODE).encode(encoding)]
    if not "語한".encode(encoding, "ignore"):
        return SINGLES
    # These switch between character sets, and are not characters.
    shifts = "\x0e\x0f\x1b" if encoding.startswith("iso2022") else ""
    codes = {c.encode(encoding, "ignore") for c in CJK_PLANES if c not in shifts}
    codes.add(UNICODE[len(CJK_PLANES) :].encode(encoding, "ignore"))
    if not shifts:
        leads = [byte for byte in SINGLES if not text_of(byte, encoding)]
        codes |= {*SINGLES, *(lead + trail for lead in leads for trail in SINGLES)}
    if encoding.startswith("euc_j"):
        codes |= {b"\x8f" + row + cell for row in SINGLES[0xA1:] for cell in SINGLES[0xA1:]}
    return sorted(code for code in codes if text_of(code, encoding))


def write(folder: Path, encoding: str) -> None:
    refused, different = (re.compile(table.get(encoding, "")) for table in (REFUSED, DIFFERENT))
    codes, texts, rare = [], [], []
    for code in codes_of(encoding):
        digits, text = code[:16].hex(), text_of(code, encoding)
        if different.fullmatch(digits):
            continue
        if refused.fullmatch(digits) or not text:
            rare.append(f"{digits} {text.encode().hex()}\n")
        else:
            codes.append(code)
            texts.append(text)
    (folder / f"{encoding}.bytes").write_bytes(b"".join(codes))
    (folder / f"{encoding}.text").write_bytes("".join(texts).encode())
    (folder / f"{encoding}.rare").write_text("".join(rare))


if __name__ == "__main__":
    for name in sys.argv[2:]:
        write(Path(sys.argv[1]), name)
