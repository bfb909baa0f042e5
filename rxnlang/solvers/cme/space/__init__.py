"""A network as a Markov chain: its moves, its states and its generator."""
