"""Reads a launched kernel's arguments, without the bytes that its caller never set."""

import ctypes
import re
import struct
from pathlib import Path

import deepspeed

SOURCES = Path(deepspeed.__file__).with_name("ops") / "csrc"
SIZES = dict.fromkeys(("float", "int", "unsigned int", "int32_t", "accum_t", "adamMode_t"), 4)
SIZES |= dict.fromkeys(("long", "unsigned long", "int64_t", "unsigned long long"), 8)
SIZES |= {"bool": 1, "int8_t": 1, "std::pair<unsigned long, unsigned long>": 16}


def read(kernel, addresses, blocks):
    """`kernel` is its demangled name."""
    kinds, depth = [""], 0
    for character in kernel[kernel.rindex("(") + 1 : -1]:
        depth += {"<": 1, ">": -1}.get(character, 0)
        if character == "," and not depth:
            kinds.append("")
        else:
            kinds[-1] += character
    return [_one(kernel, kind.strip(), addresses[at], blocks) for at, kind in enumerate(kinds)]


def _one(kernel, kind, address, blocks):
    if lists := re.fullmatch(r"TensorListMetadata<(\d)>", kind):
        return _tensor_lists(address, int(lists[1]), blocks)
    if kind.endswith("::Params"):
        return _evoformer_parameters(address, "backward" in kernel)
    return None if "Functor<" in kind else ctypes.string_at(address, _size(kind)).hex()


def _size(kind):
    return 8 if kind.endswith("*") else SIZES[kind]


def _tensor_lists(address, depth, blocks):
    most = (110, 64, 48, 36, 30)[depth - 1]
    header = SOURCES / ("adam" if depth == 4 else "lion") / "multi_tensor_apply.cuh"
    is_wide = "int64_t sizes[" in header.read_text()
    layout = f"{depth * most}Q{most}{'q' if is_wide else 'i'}320B320ii"
    values = struct.unpack(layout, ctypes.string_at(address, struct.calcsize(layout)))
    rows, tensors, chunks = values[:-641], values[-641:-321][:blocks], values[-321:-1][:blocks]
    return [[rows[index::most] for index in sorted(set(tensors))], tensors, chunks, values[-1]]


def _evoformer_parameters(address, is_backward):
    """The struct's members are read from its header, and those that are set from its caller."""
    folder = SOURCES / "deepspeed4science/evoformer_attn"
    header = (folder / f"kernel_{'backward' if is_backward else 'forward'}.h").read_text()
    caller = (folder / f"attention_{'back' if is_backward else 'cu'}.cu").read_text()
    body = re.sub("//.*", "", re.search(r"(?s)struct Params \{(.*?)\n    \};", header)[1])
    body = re.sub(r"(?s)union \{\s*(.*?;).*?\};", r"\1", body)
    members = re.findall(r"(?m)^ {8}(\w[\w ]*?\*?)\s+(\w+)(?: = [^;(]*)?;", body)
    found, offset = {}, 0
    for kind, name in members:
        offset += -offset % _size(kind)
        found[name] = ctypes.string_at(address + offset, _size(kind)).hex()
        offset += _size(kind)
    return {name: found[name] for name in re.findall(r"\bp\.(\w+) =", caller)}
