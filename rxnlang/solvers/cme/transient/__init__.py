"""The master equation in time, by finite state projection."""
