"""Array types, named for what they hold. Docstrings give shapes in brackets."""

import numpy as np
from numpy.typing import NDArray

TokenIds = NDArray[np.int64]
Units = NDArray[np.int64]  # 32-bit hashes of what tokens say
Contexts = NDArray[np.int64]  # 64-bit hashes of the units before a position
HashSet = NDArray[np.int64]
Indices = NDArray[np.int64]
Counts = NDArray[np.int64] | NDArray[np.int32]
Flags = NDArray[np.bool_]

Bits = NDArray[np.uint8]  # one zero or one in each entry
Words = NDArray[np.uint32]  # bit strings: bit j is bit j % 32 of word j // 32
Messages = NDArray[np.uint32]  # [messages, words]
CipherKey = NDArray[np.uint32]  # eight words for ChaCha20

Weights = NDArray[np.float32]  # how much each pair counts
Scores = NDArray[np.float64]  # agreement with pseudorandom bits, and logs of chances
Reals = NDArray[np.floating]  # probabilities and logits, in either precision
