"""Chat templates that treat reasoning as those of the named models do."""

TURNS = "{% for m in messages %}<{{ m.role }}>{% if m.role == 'assistant' %}SAID{% endif %}"
TURNS += "{{ m.content }}</>{% endfor %}{% if add_generation_prompt %}<assistant>ASKED{% endif %}"
SWITCH = (
    "{% if enable_thinking is false or '/no_think' in messages[-1].content %}"
    "<think>\n\n</think>\n\n{% endif %}"
)


def _template(said, asked):
    return TURNS.replace("SAID", said).replace("ASKED", asked)


# By name: the template, and what stands between "<assistant>" and an answer without reasoning.
THINKING = {
    "qwen3": (
        _template("<think>\n{{ m.reasoning_content }}\n</think>\n\n", SWITCH),
        "<think>\n\n</think>\n\n",
    ),
    "smollm3": (_template("", SWITCH), "<think>\n\n</think>\n\n"),
    "deepseek-r1": (_template("", "<think>\n"), "<think>\n\n</think>\n\n"),
    "glm": (
        _template(
            "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}{% endif %}</think>",
            "<think>",
        ),
        "<think></think>",
    ),
    "gpt-oss": (
        _template(
            "{% if m.thinking %}<|channel|>analysis<|message|>{{ m.thinking }}</><assistant>"
            "{% endif %}<|channel|>final<|message|>",
            "",
        ),
        "<|channel|>final<|message|>",
    ),
}
PLAIN = _template("", "")
