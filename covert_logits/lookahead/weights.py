"""How the rule weighs a predicted pair. Readers model it, so this loads without torch."""

MIN_PROBABILITY = 0.03
# Fitted on traces. An unsure continuation is a choice of its own, which gains more from its
# score than this step would, so weights fall a little faster than probabilities.
CONTINUATION_WEIGHT, PROBABILITY_POWER, WORTH_POWER = 0.8, 1.2, 0.75
# Along drafts: the tokens followed, and the choices at each, of which the first is its draft.
DRAFT_DEPTH, DRAFT_CHOICES = 7, 4
