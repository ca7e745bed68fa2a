"""A small set of everyday prompts, for users who bring none."""

from itertools import product

_TOPICS = (
    "the water cycle", "compound interest", "the Roman Empire", "sleep", "electric cars",
    "version control", "coral reefs", "jazz", "vaccination", "the printing press",
    "running a small bakery", "learning a language", "volcanoes", "public libraries", "chess",
    "relational databases", "gardening on a balcony", "the Moon", "city planning", "negotiation",
    "machine translation", "bird migration", "long-distance running", "international trade",
    "photography", "online privacy", "fermented food", "the Silk Road", "renting a first flat",
    "probability", "volunteering", "wind power", "raising a puppy", "film editing", "recycling",
    "voting systems", "the human heart", "team meetings", "detective novels", "train travel",
)  # fmt: skip
_FORMS = (
    "Explain {} to a beginner.",
    "What are some common mistakes that people make about {}, and why?",
    "Write a short story in which {} plays a part.",
    "How might {} change over the next fifty years?",
    "Give me five practical tips related to {}.",
    "Write an e-mail to a colleague that proposes a talk on {}.",
    "What are the benefits and drawbacks of {} for society?",
    "Imagine that you are an expert on {}. Describe your working day.",
)
# Stepping through both lists at once keeps any prefix varied.
PROMPTS = tuple(
    _FORMS[(topic + turn) % len(_FORMS)].format(_TOPICS[topic])
    for turn, topic in product(range(len(_FORMS)), range(len(_TOPICS)))
)
