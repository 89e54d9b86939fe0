"""A set-up in words, for Tune and Evaluate."""

from ...experiments.configuration import LOOKUP_MEANING, Configuration


def heading_of(title: str) -> str:
    """Begins a title with a capital, unless it begins with a file's name."""
    is_ours = title.startswith(("the target alone", "lookup alone", "no draft model"))
    return title[0].upper() + title[1:] if is_ours else title


def meaning_of(configuration: Configuration) -> str:
    if configuration.speculation == "off":
        return "Nothing guesses: the target writes one token at a time."
    if configuration.speculation == "lookup":
        return LOOKUP_MEANING
    drafter = "This draft model" if configuration.uses_draft else "The target's own head"
    if configuration.speculation == "auto":
        return f"{drafter} guesses, and so does lookup, which copies from earlier text."
    return f"{drafter} makes all the guesses."
