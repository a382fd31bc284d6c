"""The stored records as one Markdown table."""

from benchmarks.timing.case import SIZES, Basis

LEAST_RATIO = 2
MOST_GROWTH = 1.2  # leaves room for the noise in two times
AGREEMENT = 1e-4  # some peers add up in single precision
MOST_CHARACTERS = 90

HEADER = "Case", "Size", "Python", "Best peer", "Ratio", "Command", "Peer's script", "Ratio"
HEADER += "Growth", "Compared at"
LEGEND = f"""
A ratio is the peer's time over ours, in bold where under {LEAST_RATIO}. Growth is the ratio of
our Python times at the two sizes over the ratio of their work, in bold where over {MOST_GROWTH}.
A peer marked ~ was timed on the share of the rows or calls in brackets, and scaled. A script marked
~ only started and read its files, and the peer's time in Python was added. Errors are relative,
ours first, and in bold where ours is larger.
Exact values agree to {AGREEMENT:g} unless the line says otherwise."""


def render(cases, results):
    lines = [row(HEADER), row(["---"] * len(HEADER))]
    for case in cases:
        records = results.get(case.name, {})
        lines += [line(case, size, records) for size in SIZES if size in records]
    return "\n".join([*lines, LEGEND])


def row(cells):
    return f"| {' | '.join(cells)} |"


def line(case, size, records):
    record = records[size]
    ours, command, script = (record.get(key) or {} for key in ("ours", "command", "script"))
    best = record.get("peers", {}).get(record.get("best"), {})
    return row(
        [
            case.name,
            f"{record['amount']:,} {case.unit}",
            duration(case, ours),
            f"{record['best']} {duration(case, best)}" if best else "-",
            ratio(case, best, ours),
            duration(case, command),
            f"{script['peer']} {duration(case, script)}" if script else "-",
            ratio(case, script, command),
            growth(case, records) if size == "large" else "",
            "; ".join(remarks(case, record, best)),
        ]
    )


def duration(case, cell):
    if "seconds" not in cell:
        return "**failed**" if cell else "-"
    seconds, share = cell["seconds"], cell.get("share", 1)
    text = f"{figure(1e3 * seconds)} ms" if seconds < 1 else f"{figure(seconds)} s"
    if share < 1:
        return f"~{text} ({figure(100 * share)}%)"
    if cell.get("is_sum"):
        return f"~{text}"
    return f"{text}, {cell['bytes'] / 1e9:.2f} GB" if case.weighs_memory else text


def figure(number):
    return f"{number:,.0f}" if number >= 10 else f"{number:.2g}"


def ratio(case, theirs, ours):
    if "seconds" not in theirs or "seconds" not in ours:
        return "-"
    gain = theirs["seconds"] / ours["seconds"]
    return bold(f"{figure(gain)}x", gain < LEAST_RATIO and case.basis is not Basis.OVERHEAD)


def growth(case, records):
    if case.basis is Basis.ERROR and len({each.get("best") for each in records.values()}) > 1:
        return "-"  # the two sizes ran to different tolerances
    try:
        small, large = (
            records[size]["ours"]["seconds"] / case.work(records[size]["amount"]) for size in SIZES
        )
    except KeyError:
        return "-"
    return bold(f"{large / small:.2f}", large / small > MOST_GROWTH)


def bold(text, is_loss):
    return f"**{text}**" if is_loss else text


def remarks(case, record, best):
    errors = [cell["error"] for cell in (record["ours"], best) if cell.get("error") is not None]
    if best:
        yield case.basis
    if errors:
        text = "error " + " against ".join(f"{error:.2g}" for error in errors)
        yield bold(text, errors[0] > errors[-1])
    cells = {key: record.get(key) or {} for key in ("ours", "command", "script")}
    for name, cell in (cells | record.get("peers", {})).items():
        if "failure" in cell:
            yield f"{name}: {' '.join(cell['failure'].replace('|', ' ').split())[:MOST_CHARACTERS]}"
        if not (cell.get("gap") or 0) <= AGREEMENT:
            yield f"**{name} differs by {cell['gap']:.2g}**"
    if case.note:
        yield case.note
