"""How often `cite` flags a sentence as unsupported. All texts are model-written and model-labelled.

python -m benchmarks.studies.citation_support
"""

import apportion as ap

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
KINDS = "close to a source", "paraphrased", "unrelated to the sources", "a detail changed"
# A source, a question, and two sentences of each kind.
CASES = [
    (
        "The Kestrel 4 kettle holds 1.7 litres. It switches off when it boils dry. Descale it "
        "monthly with citric acid. The warranty lasts three years.",
        "What should I know about this product?",
        ("The kettle holds 1.7 litres.", "Its warranty lasts three years."),
        ("Use citric acid once a month to remove limescale.", "You are covered for three years."),
        ("It comes in red and black.", "Delivery takes about a week."),
        ("The kettle holds 2.5 litres.", "Descale it weekly with vinegar."),
    ),
    (
        "Harlow Rovers beat Lorne United 3-1 on Sunday. Ines Duarte scored twice. The match drew "
        "8,200 spectators. Lorne's keeper was sent off after an hour.",
        "What happened in the match?",
        ("Harlow Rovers beat Lorne United 3-1.", "Ines Duarte scored twice for them."),
        ("Two of the goals came from Duarte.", "A crowd of 8,200 was watching."),
        ("It rained throughout the afternoon.", "The coach has since resigned."),
        ("Lorne United beat Harlow Rovers 2-0.", "The match drew 15,000 spectators."),
    ),
    (
        "The outage began at 02:14 UTC. An expired certificate on the billing gateway caused it. "
        "About 6% of payments failed. Priya Nair restored service in 50 minutes.",
        "Summarise the incident.",
        ("It began at 02:14 UTC.", "An expired certificate caused the outage."),
        ("Roughly 6% of transactions did not go through.", "Nair had it fixed within the hour."),
        ("No customer data was stolen.", "The team will meet again on Friday."),
        ("About 40% of payments failed.", "A full disk on the billing gateway caused it."),
    ),
    (
        "Tenants pay 950 euros on the first of each month. The deposit is two months' rent. Pets "
        "need the landlord's written consent. Either side may give 90 days' notice.",
        "What does the lease say?",
        ("The deposit is two months' rent.", "Pets need written consent."),
        ("The monthly rent is 950 euros.", "You can leave by giving notice 90 days ahead."),
        ("Smoking is forbidden in the building.", "A parking space is included."),
        ("Tenants pay 1,200 euros each month.", "Either side may give 30 days' notice."),
    ),
]


def main() -> None:
    model, flags = ap.LocalModel(MODEL), {kind: [] for kind in KINDS}
    for source, question, *groups in CASES:
        for kind, sentences in zip(KINDS, groups, strict=True):
            for sentence in sentences:
                result = ap.cite(model, source, question, response=sentence, players="sources")
                flags[kind].append(bool(result.unsupported))
    for kind, own in flags.items():
        print(f"{kind}: {sum(own)} of {len(own)} flagged")


if __name__ == "__main__":
    main()
