"""Bounds the work on a schema, since grammars are built on the thread that runs every reply."""

CHARACTERS_PER_STEP = 16


class SchemaTooLarge(Exception):
    pass


class StepBudget:
    """A step is a subschema, a property or a listed value, each time that it is merged or written.

    Steps are counted rather than seconds, so that a schema fares the same on every machine.
    """

    def __init__(self, limit: int) -> None:
        self.limit, self.spent = limit, 0

    def spend(self, steps: int = 1, text: str = "") -> None:
        self.spent += steps + len(text) // CHARACTERS_PER_STEP
        if self.spent > self.limit:
            raise SchemaTooLarge
