"""BioNetGen's .net files: reaction networks that have been generated from rules."""

from rxnlang.formats.bionetgen.reader import read_net

__all__ = ["read_net"]
