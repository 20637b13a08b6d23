"""Turns a PTX kernel into the C function that each of its threads runs."""

import re
from pathlib import Path

from tests.emulator.ptx.instructions import to_c
from tests.emulator.ptx.operands import Instruction, bits

TEMPLATE = """\
#include "launch.h"
#include "tensor_cores.h"
{strings}
static void kernel(const u64 *arguments) {{
{declarations}
{body}
}}
"""
UNSET = "0xdeadbeefdeadbeef"


def translate(ptx):
    ptx = re.sub(r"//.*", "", ptx)
    header, body = re.search(r"\.entry(.*?)\n\{(.*)\$L__func_end", ptx, re.DOTALL).groups()
    files = dict(re.findall(r'\.file\s+(\d+)\s+"(.*?)"', ptx))
    code = "\n".join(_statements(body, files))

    # Every register is a u64. Parameters and the addresses of strings are registers too.
    strings = re.findall(r"\.global .*\.b8 (assert\w+)\[(\d+)\] = (\{.*\});", ptx)
    registers = dict.fromkeys(sorted(set(re.findall(r"\br_\w+", code))), UNSET)
    for number, name in enumerate(re.findall(r"\w+_param_\d+", header)):
        registers[bits(name)] = f"arguments[{number}]"
    registers |= {bits(name): f"(u64){name}" for name, _, _ in strings}
    return TEMPLATE.format(
        strings="\n".join(f"static char {name}[{size}] = {text};" for name, size, text in strings),
        declarations=" ".join(f"u64 {name} = {value};" for name, value in registers.items()),
        body=code,
    )


def _statements(body, files):
    place = unfinished = ""
    for line in map(str.strip, body.splitlines()):
        if location := re.match(r"\.loc\s+(\d+)\s+(\d+)", line):
            place = f"{Path(files[location[1]]).name}:{location[2]}"
        elif label := re.fullmatch(r"\$(\w+):", line):
            yield f"{label[1]}:;"
        else:
            *statements, unfinished = f"{unfinished} {line}".split(";")
            for statement in statements:
                statement = statement.lstrip("{} \t")  # braces here only scope names
                if statement and not statement.startswith((".reg", ".param", ".pragma")):
                    yield _statement(statement, place)


def _statement(text, place):
    guard, opcode, operands = re.fullmatch(r"(?:@(\S+)\s+)?([\w.:]+)\s*(.*)", text).groups()
    try:
        code = to_c(Instruction(opcode, operands))
    except NotImplementedError as error:
        raise NotImplementedError(f"the emulator lacks {error}, in `{text}` at {place}") from None
    if "[" in operands or opcode.startswith(("wgmma", "bra")):  # these can fault
        code = f'place = "{place}"; {code}'
    return f"if ({bits(guard)}) {{ {code} }}" if guard else f"{{ {code} }}"
