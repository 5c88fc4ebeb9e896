#!/usr/bin/env python3
"""Prints encoding_table.inc: Python's text encodings, and where iconv's need correcting.

Stored runs depend on how their text was decoded, so the corrections must neither grow nor change.
They were made with Python 3.11 and glibc 2.36.
"""

import codecs
import ctypes
import encodings
import encodings.aliases
import functools
import importlib
import pkgutil
import textwrap

MULTI_BYTE = {
    "big5": "BIG5",
    "big5hkscs": "BIG5-HKSCS",
    "cp932": "CP932",
    "cp949": "CP949",
    "cp950": "CP950",
    "euc_jis_2004": "EUC-JISX0213",
    "euc_jisx0213": "EUC-JISX0213",
    "euc_jp": "EUC-JP",
    "euc_kr": "EUC-KR",
    "gb18030": "GB18030",
    "gb2312": "GB2312",
    "gbk": "GBK",
    "iso2022_jp": "ISO-2022-JP",
    "iso2022_jp_1": "ISO-2022-JP-2",
    "iso2022_jp_2": "ISO-2022-JP-2",
    "iso2022_jp_2004": "ISO-2022-JP-3",
    "iso2022_jp_3": "ISO-2022-JP-3",
    "iso2022_jp_ext": "ISO-2022-JP-2",
    "iso2022_kr": "ISO-2022-KR",
    "johab": "JOHAB",
    "shift_jis": "SHIFT_JIS",
    "shift_jis_2004": "SHIFT_JISX0213",
    "shift_jisx0213": "SHIFT_JISX0213",
    "utf_16": "UTF-16LE",
    "utf_16_be": "UTF-16BE",
    "utf_16_le": "UTF-16LE",
    "utf_32": "UTF-32LE",
    "utf_32_be": "UTF-32BE",
    "utf_32_le": "UTF-32LE",
    "utf_7": "UTF-7",
}
RENAMED = {
    "kz1048": "RK1048",
    "latin_1": "ISO-8859-1",
    "mac_iceland": "MAC-IS",
    "mac_latin2": "MAC-CENTRALEUROPE",
    "ptcp154": "PT154",
}
# iconv lacks these, so each is stated as its differences from a relative.
RELATIVES = {
    "cp1006": "ISO-8859-1",
    "cp720": "CP437",
    "palmos": "CP1252",
    "mac_arabic": "MACINTOSH",
    "mac_croatian": "MACINTOSH",
    "mac_farsi": "MACINTOSH",
    "mac_greek": "MACINTOSH",
    "mac_roman": "MACINTOSH",
    "mac_romanian": "MACINTOSH",
    "mac_turkish": "MACINTOSH",
}
# Spellings that later Pythons, editors and browsers add.
MORE_ALIASES = {
    "cp874": ["874", "ms874", "windows_874"],
    "cp932": ["windows_31j"],
    "utf_8": ["utf_8_sig", "utf8_sig"],
}
UNDEFINED = "\ufffd"

libc = ctypes.CDLL(None)
libc.iconv_open.restype = ctypes.c_void_p
libc.iconv.restype = ctypes.c_ssize_t


@functools.cache
def iconv_handle(name: str) -> ctypes.c_void_p:
    handle = ctypes.c_void_p(libc.iconv_open(b"UTF-32LE", name.encode()))
    if handle.value == ctypes.c_void_p(-1).value:
        raise LookupError(name)
    return handle


def iconv_decode(name: str, data: bytes) -> str:
    handle = iconv_handle(name)
    buffer = ctypes.create_string_buffer(64)
    room = ctypes.c_size_t(len(buffer))
    source = ctypes.byref(ctypes.c_char_p(data)), ctypes.byref(ctypes.c_size_t(len(data)))
    target = ctypes.byref(ctypes.c_void_p(ctypes.addressof(buffer))), ctypes.byref(room)
    failed = libc.iconv(handle, *source, *target) < 0
    libc.iconv(handle, None, None, *target)
    return UNDEFINED if failed else buffer.raw[: len(buffer) - room.value].decode("utf-32-le")


def byte_corrections(module: str, iconv_name: str) -> str:
    pairs = ""
    for value in range(256):
        right = bytes([value]).decode(module, "replace")
        if iconv_decode(iconv_name, bytes([value])) != right:
            pairs += chr(value) + right
    return pairs


def character_corrections(module: str, iconv_name: str) -> str:
    """iconv's characters that always stand for one other in Python, each followed by that one."""
    singles = [bytes([value]) for value in range(256)]
    meanings: dict[str, set[str]] = {}
    for data in singles + [lead + trail for lead in singles[128:] for trail in singles]:
        right = data.decode(module, "replace")
        if len(right) == 1 and right != UNDEFINED:
            meanings.setdefault(iconv_decode(iconv_name, data), set()).add(right)
    return "".join(
        found + min(rights)
        for found, rights in sorted(meanings.items())
        if len(found) == 1 and found != UNDEFINED and len(rights) == 1 and found not in rights
    )


def names_literal(names: str) -> str:
    return "\n ".join(f'"{line}"' for line in textwrap.wrap(names, 84, drop_whitespace=False))


def pairs_literal(pairs: str) -> str:
    """Lines break between characters, never inside the escape of one."""
    lines = (pairs[start : start + 14] for start in range(0, len(pairs), 14))
    escaped = ("".join(f"\\x{ord(c):04X}" for c in line) for line in lines)
    return "".join(f'\n U"{line}"' for line in escaped) + "sv"


def row(module: str) -> str | None:
    iconv_name, pairs = "", ""
    if module == "utf_8":
        kind = "utf8"
    elif module in MULTI_BYTE:
        kind, iconv_name = "multi_byte", MULTI_BYTE[module]
        if not module.startswith(("utf", "iso2022")):
            pairs = character_corrections(module, iconv_name)
    elif module in ("ascii", "latin_1") or is_table_codec(module):
        kind = "single_byte"
        iconv_name = (RENAMED | RELATIVES).get(module, module.upper().replace("_", "-"))
        pairs = byte_corrections(module, iconv_name)
    else:
        return None

    known = [alias for alias, target in encodings.aliases.aliases.items() if target == module]
    aliases = {name.lower().replace(".", "_") for name in known + MORE_ALIASES.get(module, [])}
    names = " ".join([module, *sorted(aliases - {module})])
    name = "latin-1" if module == "latin_1" else codecs.lookup(module).name
    fields = [f'"{name}"', names_literal(names), kind]
    if iconv_name:
        fields.append(f'"{iconv_name}"')
    if pairs:
        fields.append(pairs_literal(pairs))
    return "{" + ", ".join(fields).replace(" \n", "\n") + "},"


def is_table_codec(module: str) -> bool:
    # The first two exist only on Windows, and the last is latin_1 again.
    if module in ("mbcs", "oem", "iso8859_1"):
        return False
    return hasattr(importlib.import_module(f"encodings.{module}"), "decoding_table")


def main() -> None:
    print("// Generated by make_encoding_table.py.")
    for module in sorted(info.name for info in pkgutil.iter_modules(encodings.__path__)):
        if line := row(module):
            print(line)


if __name__ == "__main__":
    main()
