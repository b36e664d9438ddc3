"""Random commands, drawn from the syntax that the module itself gives in COMMAND DOCS."""

from tests.support import as_map, text


def module_commands(server):
    """The arguments of each of the module's commands, by name."""
    with server.connect() as connection:
        names = connection.call("COMMAND", "LIST", "FILTERBY", "MODULE", "cacheguard")
        docs = as_map(text(connection.call("COMMAND", "DOCS", *names)))
    return {name: as_map(docs[name]).get("arguments", []) for name in sorted(docs)}


def draw(rng, arguments, value):
    """Words that fit `arguments`, with shuffled options. `value(name, type)` fills the blanks."""
    required, options = [], []
    for argument in map(as_map, arguments):
        flags = argument.get("flags", [])
        if "optional" not in flags:
            required += draw_one(rng, argument, value)
        elif rng.random() < 0.35:
            options.append(draw_one(rng, argument, value))
        if "multiple" in flags:
            for _ in range(rng.randrange(4)):
                required += draw_one(rng, argument, value)
    rng.shuffle(options)
    return required + [word for option in options for word in option]


def draw_one(rng, argument, value):
    words = []
    if token := argument.get("token"):
        words.append(rng.choice([token, token.lower()]))
    match argument["type"]:
        case "oneof":
            words += draw_one(rng, as_map(rng.choice(argument["arguments"])), value)
        case "block":
            words += draw(rng, argument["arguments"], value)
        case kind if kind != "pure-token":
            words.append(value(argument["name"], kind))
    return words


def lasting_number(rng, name, kind):
    """A valid number that makes nothing wait, and nothing end while a test runs."""
    if kind == "double":
        return rng.choice([0.5, 0.01, 1e-6])
    if name == "wait-ms":
        return 0
    if name == "seconds":
        return rng.randint(1000, 2000)
    if name.endswith(("ms", "milliseconds")):
        return rng.randint(1_000_000, 2_000_000)
    return rng.randint(1, 5)
