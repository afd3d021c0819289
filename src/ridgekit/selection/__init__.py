"""The selection of k. `rules.RULES` lists the rules, and `driver` applies them."""
