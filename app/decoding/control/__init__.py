"""How many tokens to draft, and from which drafter. `policy` picks a run's controller."""
