"""Generators of almost valid specs, for the fuzz tests. Each takes a `random.Random`."""

from importlib.resources import files
from pathlib import Path

from qtlc.elaborate.registry import BUILTIN_STATEMENTS, BUILTIN_VALUES
from qtlc.syntax.tokens import KEYWORDS, tokenize

VALID_SPECS = [
    files("qtlc.specs").joinpath(f"{name}.qtl").read_text(encoding="utf-8")
    for name in ("quickstart", "circuits", "post_variational")
] + [Path(__file__).with_name("everything.qtl").read_text(encoding="utf-8")]

NUMBERS = ["0", "1", "2", "3", "-1", "0.5", "1e308", "10^9", "1e-320", "2^63", "12,000", "(-0.0)", "1025"]
STRINGS = ['""', '" "', '"X0 Z1"', '"zx"', '"stage[0]"', '"all"', '"a\0b"', '"."', '"²"', '"<b>"', '"test"']
SYMBOLS = [*'()[]{},;:=+-*/%^<>.#"\n\\\tπ−“\ufeff\u2028', "..", "**", "//", "==", "[]", "()", "{}"]
NAMES = [*BUILTIN_VALUES, *BUILTIN_STATEMENTS, *KEYWORDS]


def mutate_tokens(rng):
    """Return a valid spec with a few tokens dropped, repeated or replaced."""
    text = rng.choice(VALID_SPECS)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        tokens = list(tokenize(text))
        token = rng.choice(tokens)
        same_kind = [other.text for other in tokens if other.kind == token.kind]
        expression = generate_expression(rng)
        pools = [[""], [token.text * 2], NUMBERS, STRINGS, SYMBOLS, NAMES, same_kind, same_kind, [expression]]
        text = text[: token.start] + rng.choice(rng.choice(pools)) + text[token.end :]
    return text


def shuffle_lines(rng):
    """Return a valid spec with a few lines moved, dropped or repeated."""
    lines = rng.choice(VALID_SPECS).split("\n")
    for _ in range(rng.randint(1, 3)):
        index = rng.choice([index for index, line in enumerate(lines) if line.count("{") == line.count("}")])
        line = lines.pop(index) if rng.random() < 0.7 else lines[index]
        if rng.random() < 0.7:
            lines.insert(rng.randrange(len(lines)), line)
    return "\n".join(lines)


def generate_expression(rng, depth=2):
    """Return an expression that nests at most `depth` deep."""
    if depth == 0 or rng.random() < 0.35:
        local_names = [
            "w",
            "w[0]",
            "input[0]",
            "live",
            "su4",
            "net",
            "n",
            "hidden",
            "q",
            "output[0]",
            "target",
            "true",
            "none",
            "digits",
        ]
        return rng.choice(
            rng.choice([NUMBERS[:6], NUMBERS[:10], STRINGS, list(BUILTIN_VALUES), local_names, local_names])
        )
    left = generate_expression(rng, depth - 1)
    right = generate_expression(rng, depth - 1)
    operator = rng.choice(["+", "-", "*", "/", "//", "%", "^", "==", "<", "..", "and", "or"])
    callee = rng.choice(list(BUILTIN_VALUES.values()))
    call = f"{callee.name}({generate_arguments(rng, callee, depth - 1)})"
    forms = [
        f"[{left}, {right}]",
        f"[n: {left}]",
        f"({left} {operator} {right})",
        f"({left})[{right}]",
        f"[{left} for q in {right}]",
        f"-{left}",
    ]
    return rng.choice([*forms, f"net({left})", f"({left}).n", *[call] * 6])


def generate_arguments(rng, builtin, depth):
    """Return an argument list for `builtin`, with most of its required arguments and some optional ones."""
    parameters = [
        parameter for parameter in builtin.parameters if rng.random() < (0.25 if "=" in str(parameter) else 0.95)
    ]
    arguments = []
    for parameter in parameters:
        value = generate_typed_argument(rng, parameter, depth)
        arguments.append(f"{parameter.name}={value}" if "=" in str(parameter) else value)
    return ", ".join(arguments) if builtin.parameters or rng.random() < 0.5 else generate_expression(rng, depth)


def generate_typed_argument(rng, parameter, depth):
    """Return an argument that usually has the type of `parameter`, so that the built-in's function is reached."""
    description = parameter.argument_type.description
    builtins = [builtin for builtin in BUILTIN_VALUES.values() if builtin.value_type in description]
    if builtins and rng.random() < 0.7:
        builtin = rng.choice(builtins)
        if not builtin.parameters:
            return builtin.name
        return f"{builtin.name}({generate_arguments(rng, builtin, max(0, depth - 1))})"
    values_by_type = {
        "number": NUMBERS[:6],
        "integer": NUMBERS[:6],
        "qubit": ["0", "live"],
        "axis": ["n"],
        "label": ["1", "2"],
        "true": ["true"],
    }
    pool = [text for noun, texts in values_by_type.items() if noun in description for text in texts]
    return rng.choice(pool) if pool and rng.random() < 0.8 else generate_expression(rng, depth)


def generate_statement(rng):
    """Return a valid spec with one random statement added, in a context that may allow it."""
    verb = rng.choice(list(BUILTIN_STATEMENTS.values()))
    statement = f"{verb.name} {generate_arguments(rng, verb, 2)}"
    if verb.has_body:
        statement += " { apply ry }"
    context = rng.choice(verb.contexts)
    if rng.random() < 0.2:
        forms = ["let v = {}", "ry({}) 0", "h {}", "sweep k = [{}]", "for i in {} {{ }}", "f({}) 0"]
        statement = rng.choice(forms).format(generate_expression(rng, 3))
        context = rng.choice(["model", "block", "compute", "study"])
    slots = dict.fromkeys(["file", "block", "before", "circuit", "after", "compute", "study"], "")
    slots[rng.choice(["before", "circuit", "circuit", "after"]) if context == "model" else context] = statement
    return """{file}
        block f(q) {{ weights w[1]; rx(1 / w[0]) q\n{block}\n}}
        model net(n=1) {{
            {before}
            layer hidden {{ dense 3, tanh }}
            qubits 3; weights w[2]; encode angle
            {circuit}
            measure Z(live)
            {after}
            compute {{ weights b; output input[0] + b\n{compute}\n}}
            head linear
        }}
        study s {{ sweep n = [1, 2]; start net(n); train digits\n{study}\ntest digits }}""".format(**slots)
