"""The files of a study, a result and a model, and the rules for writing them."""
