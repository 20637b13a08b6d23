"""Constants of the hashes that both back ends compute, to the same bits."""

MURMUR_MULTIPLIER = 0xC6A4A7935BD1E995
MURMUR_SHIFT = 47
MURMUR_PAIR_START = 16 * MURMUR_MULTIPLIER % 2**64
"""The state before any of a pair's 16 bytes, with seed 0."""

# SplitMix64 turns a call's key, a row and a layer into that draw's own key.
SPLITMIX_STEP = 0x9E3779B97F4A7C15
SPLITMIX_FIRST = 0xBF58476D1CE4E5B9
SPLITMIX_SECOND = 0x94D049BB133111EB

# The sampler's 32-bit round function multiplies by the round's key, and then by this.
ROUND_MULTIPLIER = 0x735A2D97
