"""Mark the actions of any discrete stochastic policy, and read the payload from trajectories.

With at most 8 payload and nonce bits, one episode can carry the payload: read it with `guess`.
A longer message is spread over episodes and certified like text: read it with `detect`.
"""

from .reader import Guess, Trajectory, detect, guess
from .sender import Sender

__all__ = ["Guess", "Sender", "Trajectory", "detect", "guess"]
