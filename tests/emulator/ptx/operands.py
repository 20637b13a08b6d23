"""A parsed PTX instruction, and its operands as C expressions."""

import re

FLOATS = {"f64", "f32", "tf32", "f16", "bf16", "e4m3", "e5m2"}
TYPE = re.compile(rf"pred|([bsu](8|16|32|64)|{'|'.join(FLOATS)})(x2)?")
SPECIAL = {"%tid.x": "(u64)thread", "%laneid": "(u64)LANE", "global_smem": "SHARED_START"}
for number, axis in enumerate("xyz"):
    SPECIAL |= {f"%ctaid.{axis}": f"block_id[{number}]", f"%nctaid.{axis}": f"grid[{number}]"}


class Instruction:
    """`mul.wide.s32 d, a, b` has the name mul, the modifier wide, the type s32 and 3 operands."""

    def __init__(self, opcode, operands):
        self.name, *suffixes = opcode.split(".")
        self.types = [each for each in suffixes if TYPE.fullmatch(each)]
        self.modifiers = [each for each in suffixes if each not in self.types]
        self.type = self.types[-1] if self.types else None
        self.operands = [each.strip() for each in re.findall(r"\s*(\{.*?\}|[^,]+)", operands)]

    def has(self, *modifiers):
        """The first of these modifiers that it has, or None."""
        return next((each for each in modifiers if each in self.modifiers), None)

    def read(self, position, kind=None):
        return decode(bits(self.operands[position]), kind or self.type)

    def write(self, value, kind=None):
        return f"{bits(self.operands[0])} = {encode(value, kind or self.type)};"

    def vector(self, position):
        """The parts of `{a, b}`, or a lone operand."""
        return [bits(each) for each in self.operands[position].strip("{}").split(",")]

    def address(self, position):
        return " + ".join(map(bits, self.operands[position].strip("[]").split("+")))


def bits(operand):
    """An operand as a u64."""
    operand = operand.strip()
    if operand in SPECIAL:
        return SPECIAL[operand]
    if operand.startswith("!"):
        return f"!{bits(operand[1:])}"
    if re.fullmatch(r"0[fFdD][0-9A-Fa-f]+", operand):
        return f"0x{operand[2:]}ull"
    if re.fullmatch(r"-?(0x[0-9A-Fa-f]+|\d+)U?", operand):
        return f"({operand.rstrip('U')}ull)"
    if re.fullmatch(r"%[a-z]+\d+|\w+", operand):
        return f"r_{operand.lstrip('%')}"
    raise NotImplementedError(f"the operand {operand}")


def width(kind):
    if kind.endswith("x2"):
        return 2 * width(kind[:-2])
    return 8 if kind in ("e4m3", "e5m2") else int(kind.lstrip("bsutf"))


def c_integer(kind):
    """The C type that holds a value of this type in memory."""
    return f"{'s' if kind[0] == 's' else 'u'}{width(kind)}"


def decode(word, kind):
    """The number in a word's low bits. Integers are widened to 64 bits."""
    if kind in FLOATS:
        return f"from_{kind}({word})"
    if kind == "pred":
        return f"({word} & 1)"
    return f"(({c_integer(kind)[0]}64)({c_integer(kind)})({word}))"


def encode(value, kind):
    if kind in FLOATS:
        return f"to_{kind}({value})"
    return f"({value}) & 1" if kind == "pred" else f"({c_integer(kind)})({value})"
