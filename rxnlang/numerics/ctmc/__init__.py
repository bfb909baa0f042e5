"""Methods for continuous-time Markov chains."""
