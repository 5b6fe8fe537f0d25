"""The arithmetic and the memory traffic of each instruction in XLA's text of a program."""

import math
import re
from typing import NamedTuple

_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%(\S+) = (.*?) ([a-z][a-z-]*)\((.*?)\)(?:, (.*))?$")
_HEADING = re.compile(r"(?:ENTRY )?%(\S+) \(.*\{$")
_ARRAY = re.compile(r"\b([a-z]+)(\d*)\w*\[([\d,]*)\]")
_READS_A_PART = {"slice", "dynamic-slice", "gather"}
_WRITES_A_PART = {"dynamic-update-slice": 1, "scatter": 2}  # and the operand that it writes
_MOVES = {
    *("bitcast", "broadcast", "concatenate", "constant", "copy", "get-tuple-element", "iota"),
    *("pad", "parameter", "reshape", "reverse", "transpose", "tuple"),
    *(*_READS_A_PART, *_WRITES_A_PART),
}


class Instruction(NamedTuple):
    name: str
    arrays: list[tuple[int, list[int]]]  # the bytes in an element and the shape of each result
    opcode: str
    operands: list["Instruction"]
    attributes: str
    fused: list["Instruction"]

    @property
    def elements(self) -> int:
        return math.prod(self.arrays[0][1]) if self.arrays else 0

    @property
    def size(self) -> int:
        return sum(itemsize * math.prod(shape) for itemsize, shape in self.arrays)


def instructions(text: str) -> dict[str, Instruction]:
    found: dict[str, Instruction] = {}
    computations: dict[str, list[Instruction]] = {}
    for line in text.splitlines():
        if heading := _HEADING.match(line):
            current = computations[heading[1]] = []
        elif match := _INSTRUCTION.match(line):
            name, types, opcode, operands, attributes = match.groups("")
            arrays = [
                (max(int(bits or 8) // 8, 1), [int(n) for n in shape.split(",") if n])
                for _, bits, shape in _ARRAY.findall(types)
            ]
            calls = re.search(r"calls=%([\w.-]+)", attributes)
            read = [found[x] for x in re.findall(r"%([\w.-]+)", operands)]
            fused = computations[calls[1]] if calls else []
            found[name] = Instruction(name, arrays, opcode, read, attributes, fused)
            current.append(found[name])
    return found


def flops(x: Instruction) -> int:
    if x.fused:
        return sum(map(flops, x.fused))
    if axes := re.search(r"lhs_contracting_dim\w+\W+([\d,\"]*)", x.attributes):
        shape = x.operands[0].arrays[0][1]
        return 2 * x.elements * math.prod(shape[int(i)] for i in re.findall(r"\d+", axes[1]))
    if x.opcode in ("reduce", "reduce-window"):
        return x.operands[0].elements
    return 0 if x.opcode in _MOVES else x.elements


def traffic(x: Instruction) -> int:
    """The bytes that a kernel reads and writes, if nothing is in cache and nothing read twice."""
    inner = x.fused or [x]
    sources = [y for y in x.fused if y.opcode == "parameter"] if x.fused else x.operands
    in_place = [y for y in inner if y.opcode in _WRITES_A_PART]
    spared = sum(y.size - y.operands[_WRITES_A_PART[y.opcode]].size for y in in_place)
    # The second result of a library call is its workspace.
    result = x._replace(arrays=x.arrays[:1]) if x.opcode == "custom-call" else x
    return sum(_read(y, inner) for y in sources) + max(result.size - spared, 0)


def _read(source: Instruction, kernel: list[Instruction]) -> int:
    def part(user: Instruction) -> int:
        if user.operands[0] is not source:
            return source.size
        if user.opcode == "bitcast" and user is not kernel[-1]:
            return _read(user, kernel)
        if user.opcode in _WRITES_A_PART:
            return 0
        return user.size if user.opcode in _READS_A_PART else source.size

    users = [y for y in kernel if any(operand is source for operand in y.operands)]
    return min(sum(map(part, users)), source.size)
