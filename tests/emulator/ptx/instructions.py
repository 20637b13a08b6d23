"""What each PTX instruction does, in C.

To add one, give it a formula below, or a function with `@instruction`. An instruction or a
modifier that is not listed raises, so nothing is silently run wrong.
"""

import re

from tests.emulator.ptx.operands import FLOATS, bits, c_integer, decode, encode, width

# The sources are a to d, and n is the type's width. A key may name modifiers.
INTEGER_FORMULAS = {
    "abs": "{a} < 0 ? -{a} : {a}",
    "add": "{a} + {b}",
    "and": "{a} & {b}",
    "bfe": "bit_field({a}, (u8){b}, (u8){c}, (typeof({a}))-1 < 0)",
    "bfi": "with_bit_field({b}, {a}, (u8){c}, (u8){d})",
    "brev": "reverse_bits({a}, {n})",
    "clz": "{a} ? __builtin_clzll({a}) - (64 - {n}) : {n}",
    "div": "{b} ? (s128){a} / {b} : -1",  # a GPU does not trap on division
    "mad.lo": "{a} * {b} + {c}",
    "max": "{a} > {b} ? {a} : {b}",
    "min": "{a} < {b} ? {a} : {b}",
    "mul.hi": "(s128){a} * {b} >> {n}",
    "mul.lo": "{a} * {b}",
    "neg": "-{a}",
    "not": "~{a}",
    "or": "{a} | {b}",
    "popc": "__builtin_popcountll({a})",
    "prmt": "permute_bytes({b} << 32 | {a}, {c})",
    "rem": "{b} ? (s128){a} % {b} : -1",
    "shf.l.wrap": "({b} << 32 | {a}) << ({c} & 31) >> 32",
    "shf.r.wrap": "({b} << 32 | {a}) >> ({c} & 31)",
    "shl": "(u32){b} < 64 ? {a} << (u32){b} : 0",
    "shr": "(u32){b} < 64 ? {a} >> (u32){b} : {a} >> 63 >> 1",
    "sub": "{a} - {b}",
    "xor": "{a} ^ {b}",
}
FLOAT_FORMULAS = {
    "abs": "fabs({a})",
    "add": "{a} + {b}",
    "copysign": "copysign({b}, {a})",
    "cos": "cos({a})",
    "div": "{a} / {b}",
    "ex2": "exp2({a})",
    "fma": "_Generic({a}, float: fmaf, double: fma)({a}, {b}, {c})",
    "lg2": "log2({a})",
    "max": "fmax({a}, {b})",
    "max.NaN": "isunordered({a}, {b}) ? NAN : fmax({a}, {b})",
    "min": "fmin({a}, {b})",
    "min.NaN": "isunordered({a}, {b}) ? NAN : fmin({a}, {b})",
    "mul": "{a} * {b}",
    "neg": "-{a}",
    "rcp": "1 / {a}",
    "rsqrt": "1 / sqrt({a})",
    "sin": "sin({a})",
    "sqrt": "sqrt({a})",
    "sub": "{a} - {b}",
}
COMPARISONS = {"eq": "{a} == {b}", "ne": "{a} < {b} || {a} > {b}", "lt": "{a} < {b}"}
COMPARISONS |= {"le": "{a} <= {b}", "gt": "{a} > {b}", "ge": "{a} >= {b}"}
COMPARISONS |= {f"{k}u": f"{v} || isunordered({{a}}, {{b}})" for k, v in COMPARISONS.items()}
COMPARISONS |= {"nan": "isunordered({a}, {b})", "num": "!isunordered({a}, {b})"}
ROUNDINGS = {"rn": "rint", "rz": "trunc", "rm": "floor", "rp": "ceil", "rna": "round"}

# Modifiers that change nothing here: one thread runs at a time, there are no caches, and
# approximate results are exact.
IGNORED = re.compile(
    r"sync|aligned|uni|relaxed|acquire|release|acq_rel|sc|volatile|cta|gpu|sys|gl"
    r"|nc|c[agsv]|w[bt]|L[12]::\w+|v[248]|rn|approx|full|ftz|noftz"
)
SPACES = "global|shared|shared::cta"
_HANDLERS = {}


def instruction(names, modifiers=""):
    """Registers a translation, with a pattern for the modifiers that it understands."""

    def register(handler):
        _HANDLERS.update(dict.fromkeys(names.split(), (handler, re.compile(modifiers))))
        return handler

    return register


def to_c(i):
    modifiers = [each for each in i.modifiers if not IGNORED.fullmatch(each)]
    key = ".".join([i.name, *modifiers])
    handler, known = _HANDLERS.get(key) or _HANDLERS.get(i.name) or (None, None)
    if not handler:
        return f"{bits(i.operands[0])} = {_apply(key, i.type, *map(bits, i.operands[1:]))};"
    if key not in _HANDLERS and not all(map(known.fullmatch, modifiers)):
        raise NotImplementedError(key)
    return handler(i)


def _apply(key, kind, *words):
    """The bits of a formula's result."""
    if kind and kind.endswith("x2"):
        low = _apply(key, kind[:-2], *words)
        high = _apply(key, kind[:-2], *(f"{word} >> 16" for word in words))
        return f"(u64){high} << 16 | (u16){low}"
    formulas = FLOAT_FORMULAS if kind in FLOATS else INTEGER_FORMULAS
    if key not in formulas:
        raise NotImplementedError(key)
    sources = dict(zip("abcd", (decode(word, kind) for word in words)))
    return encode(formulas[key].format(**sources, n=kind == "pred" or width(kind)), kind)


# Arithmetic that is no plain formula


@instruction("mul.wide mad.wide")
def widening_product(i):
    addend = bits(i.operands[3]) if i.name == "mad" else 0
    return i.write(f"{i.read(1)} * {i.read(2)} + {addend}", f"{i.type[0]}{2 * width(i.type)}")


@instruction("setp", "|".join(COMPARISONS))
def compare(i):
    def holds(a, b, kind):
        return COMPARISONS[i.modifiers[0]].format(a=decode(a, kind), b=decode(b, kind))

    kind, a, b = i.type.removesuffix("x2"), bits(i.operands[1]), bits(i.operands[2])
    if kind == i.type:
        return i.write(holds(a, b, kind), "pred")
    low, high = map(bits, i.operands[0].split("|"))
    return f"{low} = {holds(a, b, kind)}; {high} = {holds(f'{a} >> 16', f'{b} >> 16', kind)};"


@instruction("selp")
def select(i):
    result, a, b, condition = map(bits, i.operands)
    return f"{result} = {condition} ? {a} : {b};"


@instruction("mov cvta", "to|global")
def move(i):
    """Also packs a vector into a register, and unpacks one."""
    if i.type == "pred":
        return i.write(i.read(1))
    targets, sources = i.vector(0), i.vector(1)
    into, out_of = width(i.type) // len(targets), width(i.type) // len(sources)
    packed = " | ".join(f"(u64)(u{out_of}){each} << {n * out_of}" for n, each in enumerate(sources))
    parts = (f"{each} = (u{into})(packed >> {n * into});" for n, each in enumerate(targets))
    return f"u64 packed = {packed}; {' '.join(parts)}"


@instruction("cvt", "r[nzmp]i?|rna|satfinite")
def convert(i):
    target, source = (kind.removesuffix("x2") for kind in i.types)
    words = [bits(each) for each in i.operands[1:]]  # of a pair, the high half comes first
    if i.types[1].endswith("x2"):
        words = [f"{words[0]} >> {width(source)}", words[0]]
    results = [_converted(i, decode(word, source), source, target) for word in words]
    return f"{bits(i.operands[0])} = {f' << {width(target)} | '.join(results)};"


def _converted(i, value, source, target):
    if to_integer := i.has("rni", "rzi", "rmi", "rpi"):
        value = f"{ROUNDINGS[to_integer[:2]]}({value})"
    if source in FLOATS and target not in FLOATS:
        value = f"saturate({value}, {width(target)}, {int(target[0] == 's')})"
    if i.has("rz", "rm", "rp", "rna", "satfinite"):
        rounding, finite = ROUNDINGS[i.has(*ROUNDINGS)], int(bool(i.has("satfinite")))
        padding = 13 if target == "tf32" else 0
        return f"pack({value}, {target.upper()}, {rounding}, {finite}) << {padding}"
    return encode(value, target)


# Control


@instruction("ret exit")
def leave(i):
    return "return;"


@instruction("bra")
def branch(i):
    return f"count_branch(); goto {i.operands[0].lstrip('$')};"


@instruction("call")
def call(i):
    if i.operands[0] != "__assertfail":
        raise NotImplementedError(f"calls to {i.operands[0]}")
    return f'fail("assert %s", (char *){bits(i.operands[1].strip("( "))});'


@instruction("trap")
def trap(i):
    return 'fail("trap");'


@instruction("bar barrier", "warp")
def barrier(i):
    if len(i.operands) > 1:
        raise NotImplementedError("barriers for part of a block")
    return "pause_at(WARP_BARRIER);" if i.has("warp") else "pause_at(BLOCK_BARRIER);"


@instruction("fence membar createpolicy wgmma.fence wgmma.commit_group wgmma.wait_group", ".*")
def nothing(i):
    return ""


# Memory


def _pointer(i, position, count, access):
    """Declares `p`, a checked pointer to `count` elements."""
    space = "global" if i.has("global") else "shared" if i.has("shared", "shared::cta") else None
    if not space:
        raise NotImplementedError("generic addresses")
    size = count * width(i.type) // 8
    return f"{c_integer(i.type)} *p = {space}_memory({i.address(position)}, {size}, {access});"


@instruction("ld.param")
def load_parameter(i):
    return f"{bits(i.operands[0])} = ({c_integer(i.type)}){bits(i.operands[1].strip('[]'))};"


@instruction("st.param")
def store_parameter(i):
    return f"{bits(i.operands[0].strip('[]').removesuffix('+0'))} = {bits(i.operands[1])};"


@instruction("ld", SPACES)
def load(i):
    loads = [f"{each} = p[{n}];" for n, each in enumerate(i.vector(0))]
    return _pointer(i, 1, len(loads), "LOAD") + " ".join(loads)


@instruction("st", SPACES)
def store(i):
    stores = [f"p[{n}] = {each};" for n, each in enumerate(i.vector(1))]
    return _pointer(i, 0, len(stores), "STORE") + " ".join(stores)


@instruction("atom red", f"{SPACES}|add|min|max|and|or|xor|exch|cas")
def atomic(i):
    if i.name == "red":  # the same, with no result
        i.operands.insert(0, ",".join("_" for _ in i.vector(1)))
    code = _pointer(i, 1, len(i.vector(2)), "ATOMIC") + "u64 old;"
    for n, (result, value) in enumerate(zip(i.vector(0), i.vector(2), strict=True)):
        if i.has("cas"):
            new = f"old == {i.read(2)} ? {i.read(3)} : old"
        elif i.has("exch"):
            new = value
        else:
            new = _apply(i.has("add", "min", "max", "and", "or", "xor"), i.type, "old", value)
        code += f" old = p[{n}]; p[{n}] = {new}; {result} = old;"
    return code


@instruction("cp", f"async|{SPACES}|commit_group|wait_group")
def copy_async(i):
    if i.has("commit_group"):
        return "commit_copies();"
    if i.has("wait_group"):
        return f"await_copies({i.operands[0]});"
    size, present = bits(i.operands[2]), bits(i.operands[:4][-1])
    return f"start_copy({i.address(0)}, {i.address(1)}, {size}, {present});"


# Instructions that a warp executes together. `share` fills `lanes` with a word from each thread.


def _collective(word, members, code):
    return f"share({word}, {members}); {code} pause_at(WARP_BARRIER);"


@instruction("shfl", "bfly|idx|up|down")
def shuffle(i):
    if i.operands[3] != ("0" if i.has("up") else "31"):
        raise NotImplementedError("shuffles within part of a warp")
    source = {"bfly": "LANE ^ b", "idx": "b", "up": "LANE - b", "down": "LANE + b"}
    code = f"u32 b = {i.read(2)} & 31, from = {source[i.has(*source)]};"
    return _collective(i.read(1), i.read(4), code + i.write("lanes[from < 32 ? from : LANE]"))


@instruction("redux", "add|min|max|and|or|xor")
def reduce(i):
    combined = _apply(i.modifiers[-1], i.type, "total", "lanes[n]")
    code = f"u64 total = lanes[0]; for (int n = 1; n < 32; n++) total = {combined};"
    return _collective(i.read(1), i.read(2), code + i.write("total"))


@instruction("vote", "ballot|any|all")
def vote(i):
    result = {"ballot": "votes", "any": "votes != 0", "all": "votes == ~0u"}[i.modifiers[-1]]
    code = "u32 votes = 0; for (int n = 0; n < 32; n++) votes |= lanes[n] << n;"
    return _collective(i.read(1, "pred"), i.read(2, "u32"), code + i.write(result))


@instruction("ldmatrix stmatrix", f"m8n8|x[124]|trans|{SPACES}")
def move_matrices(i):
    loading, transposed = i.name == "ldmatrix", int(bool(i.has("trans")))
    each = "{0} = load_matrix({1}, {2});" if loading else "store_matrix({1}, {2}, {0});"
    registers = i.vector(0 if loading else 1)
    code = " ".join(each.format(register, n, transposed) for n, register in enumerate(registers))
    return _collective(i.address(1 if loading else 0), "~0u", code)


@instruction("mma wgmma", r"mma_async|m\d+n\d+k\d+|row|col")
def multiply_matrices(i):
    def array(position):
        return f"(u64[]){{{', '.join(i.vector(position))}}}, {len(i.vector(position))}"

    if i.types[0] not in ("f32", "f64") or i.types[1] != i.types[2]:
        raise NotImplementedError(f"products of {i.types}")
    columns, depth = re.search(r"n(\d+)k(\d+)", ".".join(i.modifiers)).groups()
    results, element = i.vector(0), f"(Element){{from_{i.types[1]}, {width(i.types[1])}}}"
    a_in_registers = i.operands[1].startswith("{")
    code = f"Element e = {element};"
    if i.name == "mma":
        code += f"a_from_registers(e, {array(1)}); b_from_registers(e, {array(2)});"
        addends = i.vector(3)
    else:
        if i.operands[4:6] != ["1", "1"]:
            raise NotImplementedError("negated operands")
        transpose_a, transpose_b = ["0", "0", *i.operands[6:]][-2:]
        if a_in_registers:
            code += f"a_from_registers(e, {array(1)});"
        else:
            code += f"a_from_shared(e, {bits(i.operands[1])}, {transpose_a}, {depth});"
        code += f"b_from_shared(e, {bits(i.operands[2])}, {transpose_b}, {depth}, {columns});"
        addends = [f"{bits(i.operands[3])} ? {each} : 0" for each in results]
    code += f"u64 d[] = {{{', '.join(addends)}}};"
    code += f"accumulate(d, {len(results)}, {depth}, {int(i.types[0] == 'f64')});"
    return code + " ".join(f"{each} = d[{n}];" for n, each in enumerate(results))
